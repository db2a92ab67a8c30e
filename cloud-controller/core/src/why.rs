//! Puts into words what is wrong, what upkeep did, what it will do and what a person can do.
//!
//! Nothing is guessed here. Each wait and verdict is the one that the manager acts on, and the
//! history is the event log, which needs neither the instance nor a manager.

mod cluster;
mod instances;
mod restarts;
mod restraints;
mod rollouts;
mod waits;
mod words;

use upkeep_api::{Cause, Health, Restart, Trouble, Why};
use upkeep_model::{
    AgentId, App, AppState, Event, Exit, Happening, Index, InstanceId, Time, count,
};
use upkeep_protocol::{Advertisement, Alike, Diagnosis, Standing};

pub use self::cluster::{Failures, Fleet};

/// All that is known of one app.
pub struct Case<'a> {
    pub now: Time,
    pub app: &'a App,
    /// `None` if no manager answered.
    pub seen: Option<(&'a Standing, &'a Diagnosis)>,
    /// Its latest failures and what happened around each, oldest first.
    pub events: &'a [Event],
    /// The number of its newest release and why that failed, if it did.
    pub setback: Option<(u32, &'a str)>,
    pub offers: &'a [&'a Advertisement],
}

impl Case<'_> {
    /// Without last words or the last change, which take more reading.
    pub fn explain(&self) -> Why {
        let troubles = self.troubles();
        let (health, restarts) = (self.health(&troubles), restarts::chains(self.events));
        let verdict = self.verdict(health, troubles.first(), restarts.last());
        let app = self.app.name.clone();
        Why { app, health, verdict, troubles, restarts, last_words: None, last_change: None }
    }

    /// A live instance whose log would tell more than that of the last crash.
    pub fn ailing_instance(&self) -> Option<(Index, InstanceId, AgentId)> {
        let (_, diagnosis) = self.seen?;
        let ailing = diagnosis.slots.iter().filter_map(|alike| {
            let cause = self.at_indices(alike)?.cause;
            let instance = alike.sample.instance.as_ref().filter(|_| !alike.unheard)?;
            matches!(cause, Cause::KillBudget | Cause::NeverReady | Cause::Unready).then_some((
                cause,
                (alike.sample.index, instance.id.clone(), instance.agent.clone()?),
            ))
        });
        ailing.min().map(|(_, which)| which)
    }

    fn troubles(&self) -> Vec<Trouble> {
        let Some((standing, diagnosis)) = self.seen else { return vec![restraints::no_manager()] };
        let mut troubles =
            Vec::from_iter(diagnosis.slots.iter().filter_map(|it| self.at_indices(it)));
        troubles.extend(diagnosis.extras.iter().filter_map(|it| self.surplus(it)));
        troubles.extend(self.rollout(diagnosis, &troubles));
        for restraint in self.restraints(standing, diagnosis) {
            if troubles.iter().all(|it| it.cause != restraint.cause) {
                troubles.push(restraint);
            }
        }
        troubles.sort_by_key(|it| (!is_grave(it), it.cause));
        troubles
    }

    fn at_indices(&self, alike: &Alike) -> Option<Trouble> {
        let trouble = match &alike.sample.wait {
            Some(wait) => self.waiting(alike, wait),
            None => self.ailing(alike),
        };
        Some(concerning(alike, trouble?))
    }

    fn health(&self, troubles: &[Trouble]) -> Health {
        let Some((_, Diagnosis { tally, .. })) = self.seen else { return Health::Unknown };
        let any = |test: fn(&Trouble) -> bool| troubles.iter().any(test);
        match () {
            _ if any(|it| it.count > 0 && it.cause == Cause::SilenceBrake) => Health::Unknown,
            _ if any(is_grave) && tally.running == 0 => Health::Down,
            _ if any(is_grave) => Health::Degraded,
            _ if any(|it| it.count > 0 && it.cause == Cause::StaleView) => Health::Unknown,
            _ if any(|it| it.cause > Cause::StaleView) => Health::Changing,
            _ if tally.running == 0 => Health::Idle,
            _ => Health::Healthy,
        }
    }

    fn verdict(&self, health: Health, gravest: Option<&Trouble>, last: Option<&Restart>) -> String {
        let (name, wanted) = (&self.app.name, self.app.spec.instance_count());
        let tally = self.seen.map(|(_, diagnosis)| diagnosis.tally).unwrap_or_default();
        let ready = format!("{} of {} ready", tally.running, count(wanted, "instance"));
        let state = match health {
            Health::Unknown => format!("How {name} stands is not known"),
            Health::Idle if self.app.asleep => format!("{name} is asleep until its next request"),
            Health::Idle | Health::Changing if self.app.state != AppState::Started => {
                format!("{name} is stopped")
            }
            Health::Idle if wanted == 0 => format!("{name} is scaled to no instances"),
            Health::Idle => format!("{name} has done its work"),
            _ => format!("{name} is {health}, with {ready}"),
        };
        match (gravest, last) {
            (Some(trouble), _) if matches!(health, Health::Healthy | Health::Idle) => {
                format!("{state}, but {}.", trouble.what)
            }
            (Some(trouble), _) => format!("{state}: {}.", trouble.what),
            (None, Some(Restart { index, cause, time, .. })) if health == Health::Healthy => {
                let ago = self.now.since(Time(time.as_millisecond())).rough();
                format!("{state}; index {index} was last restarted {ago} ago: {cause}.")
            }
            _ => format!("{state}."),
        }
    }

    /// The last at that index, or else the last at any.
    fn last_exit(&self, index: Index) -> Option<&Exit> {
        let crashes = self.events.iter().filter_map(|event| match &event.what {
            Happening::Crashed { exit, .. } => Some((event.index == Some(index), exit)),
            _ => None,
        });
        crashes.max_by_key(|(is_there, _)| *is_there).map(|(_, exit)| exit)
    }

    fn command(&self, verb: &str) -> String {
        format!("upkeep {verb} {}", self.app.name)
    }
}

fn concerning(alike: &Alike, trouble: Trouble) -> Trouble {
    Trouble { indices: alike.indices.clone(), count: alike.count, ..trouble }
}

/// It keeps something from serving as it should. A pause that holds nothing back does not.
fn is_grave(trouble: &Trouble) -> bool {
    match trouble.cause {
        Cause::RolloutHalted | Cause::RolloutStalled | Cause::DatabaseBrake => true,
        cause => cause < Cause::StaleView && trouble.count > 0,
    }
}
