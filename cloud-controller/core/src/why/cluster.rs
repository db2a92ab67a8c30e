//! What is wrong anywhere, and which failures have an agent in common.

use std::collections::BTreeMap;

use upkeep_api::{Advice, AppVerdict, Cause, ClusterWhy, Health, Suspect, Trouble, Why};
use upkeep_model::{AgentId, Failures, Span, Time, count, list, shell_word};
use upkeep_protocol::{Advertisement, Standing, Troubled};

use super::{leaving, restraints};

const AGENTS_LISTED: usize = 10;

pub struct Fleet<'a> {
    pub now: Time,
    /// `None` if no manager answered.
    pub standing: Option<&'a Standing>,
    /// The most troubled apps, and how many more there are.
    pub apps: Vec<Why>,
    pub unlisted: u32,
    /// Within the last [`Fleet::LATELY`].
    pub failures: &'a [Failures],
    /// Agents that have not come back, and how long ago each was given up. The latest comes first.
    pub lost: &'a [(AgentId, Span)],
    pub offers: &'a [&'a Advertisement],
}

impl Fleet<'_> {
    pub const LATELY: Span = Span::secs(15 * 60);

    pub fn explain(self) -> ClusterWhy {
        let (troubles, suspects) = (self.troubles(), self.suspects());
        let mut apps = self.apps;
        apps.retain(|why| why.troubles.iter().any(|it| !is_shared(it, &troubles)));
        apps.sort_by_key(|why| why.health);
        let troubled_apps = apps.len() as u32 + self.unlisted;
        let is_blind = |it: &Trouble| matches!(it.cause, Cause::SilenceBrake | Cause::StaleView);
        let health = match apps.first().map(|why| why.health) {
            _ if self.standing.is_none() || troubles.iter().any(is_blind) => Health::Unknown,
            Some(worst @ (Health::Unknown | Health::Down | Health::Degraded)) => worst,
            _ if troubles
                .iter()
                .any(|it| !matches!(it.cause, Cause::AgentLost | Cause::Draining)) =>
            {
                Health::Degraded
            }
            Some(Health::Changing) => Health::Changing,
            _ => Health::Healthy,
        };
        let verdict = verdict(health, troubles.first(), &apps, self.unlisted);
        let apps = apps.into_iter().map(|Why { app, health, verdict, troubles, .. }| AppVerdict {
            app,
            health,
            verdict,
            next: troubles.into_iter().next().map(|it| it.next),
        });
        ClusterWhy { health, verdict, troubles, suspects, apps: apps.collect(), troubled_apps }
    }

    fn troubles(&self) -> Vec<Trouble> {
        let Some(standing) = self.standing else { return vec![restraints::no_manager()] };
        let all = [
            restraints::no_leader(standing),
            restraints::foreign(standing),
            (!standing.ahead.is_empty())
                .then(|| restraints::database_behind(&count(standing.ahead.len(), "app"))),
            restraints::silence(self.now, standing).or_else(|| {
                let silent = Some(&standing.silent_agents).filter(|all| !all.is_empty())?;
                Some(restraints::silent_agents(standing, silent))
            }),
            standing.paused.then(restraints::all_paused),
            (!standing.trusts_its_view).then(|| restraints::listening(self.now, standing)),
            self.lost_agents(),
        ];
        let drains = self.offers.iter().filter_map(|offer| leaving::drain(self.now, offer));
        all.into_iter().flatten().chain(drains.take(AGENTS_LISTED)).collect()
    }

    fn lost_agents(&self) -> Option<Trouble> {
        let what = match self.lost {
            [] => return None,
            [(agent, ago)] => format!("{agent} was lost {} ago", ago.rough()),
            [(_, ago), ..] => {
                format!("{} agents are lost, the last {} ago", self.lost.len(), ago.rough())
            }
        };
        let names = Vec::from_iter(self.lost.iter().map(|(agent, _)| agent));
        let next = "What a lost agent ran is started elsewhere. If it returns, the duplicates are stopped.";
        let trouble = Trouble::new(Cause::AgentLost, what, next)
            .shown_by((names.len() > 1).then(|| format!("They are {}.", list(&names))))
            .advise(
                "Check the machine, its agent, and its way to NATS.",
                Some("upkeep agents".into()),
            );
        Some(trouble)
    }

    fn has_a_bad_release(&self, app: &str) -> bool {
        let own = self.apps.iter().filter(|why| why.app.as_str() == app);
        own.flat_map(|why| &why.troubles).any(|it| {
            matches!(it.cause, Cause::Reverted | Cause::RolloutHalted | Cause::RolloutStalled)
        })
    }

    /// An app that fails on several agents says nothing against any of them.
    fn suspects(&self) -> Vec<Suspect> {
        let mut places: BTreeMap<&str, u32> = BTreeMap::new();
        for failures in self.failures.iter().filter(|it| !it.with_agent) {
            *places.entry(&failures.app).or_default() += 1;
        }
        let mut shared: BTreeMap<_, Vec<&Failures>> = BTreeMap::new();
        let is_confined = |it: &Failures| places[&*it.app] == 1 && !self.has_a_bad_release(&it.app);
        for it in self.failures.iter().filter(|it| it.with_agent || is_confined(it)) {
            shared.entry((&it.agent, it.with_agent)).or_default().push(it);
        }
        let total = |group: &[&Failures]| group.iter().map(|it| it.indices).sum::<u32>();
        let mut shared = Vec::from_iter(shared.into_iter().filter(|(_, group)| total(group) > 1));
        shared.sort_by_key(|(_, group)| std::cmp::Reverse(total(group)));
        let suspect = |((agent, with_agent), group): ((&AgentId, bool), Vec<&Failures>)| {
            let who =
                format!("{} of {}", count(total(&group), "instance"), count(group.len(), "app"));
            let drain = Advice {
                text: "If the machine is at fault, move everything off it.".into(),
                command: Some(format!("upkeep drain {}", shell_word(agent))),
            };
            let (what, advice) = match with_agent {
                true => (format!("{who} went when {agent} was lost."), None),
                false => {
                    let what = format!(
                        "{who} failed on {agent} in the last {}, and on no other agent.",
                        Self::LATELY
                    );
                    match group.iter().filter(|it| it.points_at_agent).count() {
                        0 | 1 => {
                            (what + " That may be chance: a restart stays on its agent.", None)
                        }
                        _ => (what, Some(drain)),
                    }
                }
            };
            let apps = group.iter().take(Troubled::LISTED).map(|it| it.app.clone()).collect();
            Suspect { agent: agent.clone(), what, apps, advice: advice.into_iter().collect() }
        };
        shared.into_iter().take(AGENTS_LISTED).map(suspect).collect()
    }
}

/// It is the cluster's, and touches none of the app's indices.
fn is_shared(trouble: &Trouble, of_cluster: &[Trouble]) -> bool {
    trouble.count == 0 && of_cluster.iter().any(|it| it.what == trouble.what)
}

fn verdict(health: Health, gravest: Option<&Trouble>, apps: &[Why], unlisted: u32) -> String {
    let tally = |health| (apps.iter().filter(|why| why.health == health).count(), health);
    let kinds = [Health::Down, Health::Degraded, Health::Unknown, Health::Changing].map(tally);
    let kinds = kinds.iter().filter(|(apps, _)| *apps > 0).map(|&(apps, health)| {
        format!("{} {} {health}", count(apps, "app"), if apps == 1 { "is" } else { "are" })
    });
    let mut state = list(&Vec::from_iter(kinds));
    if unlisted > 0 {
        state = format!(
            "{} need a look; of the worst, {state}",
            count(apps.len() as u32 + unlisted, "app")
        );
    }
    match gravest.map(|it| &it.what) {
        Some(what) if health == Health::Unknown => {
            format!("How the apps stand is not known: {what}.")
        }
        Some(what) if state.is_empty() => format!("No app is failing, but {what}."),
        Some(what) => format!("{state}, and {what}."),
        None if state.is_empty() && apps.is_empty() => "Nothing is wrong.".into(),
        None if state.is_empty() => format!(
            "No app is failing, but {} a look.",
            match apps.len() {
                1 => "1 needs".into(),
                many => format!("{many} need"),
            }
        ),
        None => format!("{state}."),
    }
}
