//! What runs where at the start.

use anyhow::{Context, anyhow, bail, ensure};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use upkeep_model::{Index, Revision};

use crate::{
    Args,
    agent::{Agent, Job, MAX_INSTANCES},
};

/// Evenly, and the same way each time.
pub fn scatter(args: &Args) -> anyhow::Result<Vec<Agent>> {
    let path = args.apps.display();
    let apps =
        std::fs::read_to_string(&args.apps).with_context(|| format!("cannot read {path}"))?;
    let mut jobs = Vec::new();
    for (number, line) in (1..).zip(apps.lines()) {
        jobs.extend(jobs_of(line).with_context(|| format!("line {number} of {path}"))?);
    }
    let each = jobs.len().div_ceil(args.agents as usize);
    ensure!(each <= MAX_INSTANCES as usize, "an agent holds {MAX_INSTANCES} instances, not {each}");
    jobs.shuffle(&mut StdRng::seed_from_u64(1));

    let cluster = (!args.baseline).then_some(&args.cluster);
    let zone = |number| args.zones.map(|zones| format!("zone-{}", number % zones));
    let agent = |number| Agent::new(number, cluster.cloned(), zone(number));
    let mut agents = Vec::from_iter((0..args.agents as usize).map(agent));
    for (job, number) in jobs.into_iter().zip((0..agents.len()).cycle()) {
        agents[number].adopt(job);
    }
    Ok(agents)
}

fn jobs_of(line: &str) -> anyhow::Result<impl Iterator<Item = Job>> {
    let [app, version, revision, instances] = line.split(' ').collect::<Vec<_>>()[..] else {
        bail!("expected ID VERSION REVISION INSTANCES");
    };
    let first = Job {
        app: app.parse().map_err(|why: String| anyhow!(why))?,
        version: version.parse().map_err(|why: String| anyhow!(why))?,
        revision: Some(Revision(revision.parse()?)),
        index: Index(0),
    };
    Ok((0..instances.parse()?).map(move |index| Job { index: Index(index), ..first.clone() }))
}
