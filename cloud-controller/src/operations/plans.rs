//! Plans. They read a snapshot, and play it through on another thread. Nothing is written.

mod trial;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use upkeep_api as api;
use upkeep_daemon::clock;
use upkeep_manager_core::Config;
use upkeep_model::{AgentId, App, AppId, Time};
use upkeep_plan::Snapshot;
use upkeep_protocol::{Query, Standing, ToAgent};
use upkeep_store::RosterState;

use self::trial::Trial;
use super::{Admin, Operations, User};
use crate::{
    error::{Error, Result},
    offload::{decode_all, offload},
};

const MAX_PUSHES: usize = 100;
const MAX_APPS: usize = 10_000;
const MAX_INSTANCES: u64 = 100_000;
const PLANS_AT_ONCE: usize = 2;
const TIME_ALLOWED: Duration = Duration::from_secs(10);
const QUESTIONS_AT_ONCE: usize = 16;
/// Rows are decoded on the thread that also places instances.
const APPS_PER_READ: usize = 200;

/// A plan takes a core, so the limit is the process's.
static TURNS: Semaphore = Semaphore::const_new(PLANS_AT_ONCE);

impl User {
    pub async fn plan_pushes(&self, pushes: api::Pushes) -> Result<api::PushPlan> {
        let (pushes, mut names) = (pushes.apps, BTreeSet::new());
        if !(1..=MAX_PUSHES).contains(&pushes.len()) {
            return Err(Error::BadRequest(format!("apps: a plan takes 1 to {MAX_PUSHES}")));
        }
        if let Some(twice) = pushes.iter().find(|it| !names.insert(&it.name)) {
            return Err(Error::BadRequest(format!("apps: {} is named twice", twice.name)));
        }
        let turn = take_turn()?;
        let (mut plans, mut accepted) = (Vec::new(), Vec::<Trial>::new());
        for push in pushes {
            let (plan, trial) = self.try_push(push, &accepted).await?;
            plans.push(plan);
            accepted.extend(trial);
        }
        let (before, after): (Vec<_>, Vec<_>) =
            accepted.into_iter().map(|it| (it.before, it.after)).unzip();
        require_few_instances(&after)?;
        let mut snapshot = self.operations.snapshot().await?;
        self.operations.add_apps(&mut snapshot, before.into_iter().flatten().collect()).await?;
        let turnovers = play(turn, |is_late| upkeep_plan::push(snapshot, after, is_late)).await?;
        for (plan, turnover) in plans.iter_mut().filter(|it| it.refusals.is_empty()).zip(turnovers)
        {
            plan.instances = Some(turnover);
        }
        Ok(api::PushPlan { outlook: upkeep_plan::outlook(&plans), apps: plans })
    }
}

impl Admin {
    pub async fn plan_loss(&self, loss: api::Loss) -> Result<api::LossPlan> {
        let (operations, turn) = (&self.operations, take_turn()?);
        let mut snapshot = operations.snapshot().await?;
        let lost = agents_named(loss, &snapshot)?;
        operations.add_apps(&mut snapshot, operations.apps_on(&lost).await?).await?;
        play(turn, |is_late| upkeep_plan::lose(snapshot, lost, is_late)).await
    }
}

fn take_turn() -> Result<SemaphorePermit<'static>> {
    let busy = |_| format!("{PLANS_AT_ONCE} plans are being made already; try again in a moment");
    TURNS.try_acquire().map_err(busy).map_err(Error::Unavailable)
}

/// The turn lasts as long as the work, even if the client has left.
async fn play<T: Send + 'static>(
    turn: SemaphorePermit<'static>,
    plan: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
) -> Result<T> {
    offload(move || {
        let (_turn, began) = (turn, Instant::now());
        Ok(plan(&|| began.elapsed() > TIME_ALLOWED))
    })
    .await
}

fn require_few_instances(apps: &[App]) -> Result<()> {
    match apps.iter().map(|app| u64::from(app.desired().wanted())).sum() {
        ..=MAX_INSTANCES => Ok(()),
        all => Err(Error::TooLarge(format!(
            "the apps concerned have {all} instances, and a plan takes {MAX_INSTANCES}"
        ))),
    }
}

fn agents_named(loss: api::Loss, snapshot: &Snapshot) -> Result<BTreeSet<AgentId>> {
    let mut lost = BTreeSet::from_iter(loss.agents);
    if let Some(agent) = lost.difference(&snapshot.roster).next() {
        return Err(Error::Refused(match snapshot.offers.iter().any(|it| it.id == *agent) {
            true => format!("{agent} is a baseline DEA, whose loss cannot be planned"),
            false => format!("there is no live agent {agent}; `upkeep agents` lists them"),
        }));
    }
    let mut zones: BTreeMap<&str, Vec<&AgentId>> = BTreeMap::new();
    for offer in &snapshot.offers {
        let zone = offer.upkeep.as_ref().and_then(|it| it.zone.as_deref());
        zone.into_iter().for_each(|zone| zones.entry(zone).or_default().push(&offer.id));
    }
    for zone in &loss.zones {
        let unknown = || {
            let known = Vec::from_iter(zones.keys().copied().take(20)).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            Error::Refused(format!(
                "no live agent is in the zone {zone:.80}; the zones are: {known}"
            ))
        };
        lost.extend(zones.get(zone.as_str()).ok_or_else(unknown)?.iter().copied().cloned());
    }
    if lost.is_empty() {
        return Err(Error::BadRequest("name at least one of `agents` or `zones`".into()));
    }
    Ok(lost)
}

impl Operations {
    /// Of the fleet, with no apps yet.
    async fn snapshot(&self) -> Result<Snapshot> {
        let Operations { store, args, .. } = self;
        let standing: Standing = self.ask_manager(&args.partition, Query::Standing).await?;
        if standing.silence.is_some() {
            let why = "most agents are silent, so no plan would hold; see `upkeep status`";
            return Err(Error::Unavailable(why.into()));
        }
        let states = BTreeMap::from_iter(store.roster(&args.partition).await?);
        let (cluster, mut offers) = {
            let mut controller = self.controller();
            let offers = Vec::from_iter(controller.advertisements(clock::now()).cloned());
            (controller.cluster().clone(), offers)
        };
        // An advertisement outlives the manager's verdict by a few seconds.
        offers.retain(|it| states.get(&it.id).is_none_or(|state| *state == RosterState::Live));
        offers.retain(|it| !standing.foreign_agents.contains(&it.id));
        let live = states.into_iter().filter(|(_, state)| *state == RosterState::Live);
        let ours = offers.iter().filter(|it| it.upkeep.is_some()).map(|it| it.id.clone());
        Ok(Snapshot {
            config: Config {
                agent_timeout: standing.agent_timeout,
                mass_loss_wait: standing.mass_loss_wait,
                ..Config::new(cluster)
            },
            domain: args.domain.clone(),
            paused: standing.paused,
            roster: live.map(|(id, _)| id).chain(ours).collect(),
            offers,
            apps: Vec::new(),
            slots: Vec::new(),
            claims: Vec::new(),
        })
    }

    async fn add_apps(&self, snapshot: &mut Snapshot, apps: Vec<App>) -> Result<()> {
        require_few_instances(&apps)?;
        for partition in BTreeSet::from_iter(apps.iter().map(|app| app.partition.clone())) {
            snapshot.slots.extend(self.store.slots(&partition, Time(0)).await?);
            snapshot.claims.extend(self.store.claims(&partition).await?);
        }
        let views = self.views(&apps).await?;
        snapshot.apps = apps.into_iter().zip(views).collect();
        Ok(())
    }

    /// The agents know, and the manager would have to be asked about every app.
    async fn apps_on(&self, agents: &BTreeSet<AgentId>) -> Result<Vec<App>> {
        let asked = stream::iter(agents.clone())
            .map(|agent| async move { self.departures_of(&agent, ToAgent::Departures).await });
        let lists: Vec<_> = asked.buffer_unordered(QUESTIONS_AT_ONCE).try_collect().await?;
        let ids = lists.iter().flat_map(|it| &it.instances).map(|it| &it.droplet);
        let ids = Vec::from_iter(BTreeSet::from_iter(ids.filter_map(AppId::row)));
        if ids.len() > MAX_APPS {
            let all = ids.len();
            return Err(Error::TooLarge(format!(
                "those agents run {all} apps, and a plan takes {MAX_APPS}"
            )));
        }
        let mut apps = Vec::new();
        for ids in ids.chunks(APPS_PER_READ) {
            apps.extend(decode_all(self.store.apps_by_id(ids).await?).await?);
        }
        Ok(apps)
    }
}
