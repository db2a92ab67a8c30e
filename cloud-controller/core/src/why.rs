//! Puts into words what is wrong, what upkeep did, what it will do and what a person can do.
//!
//! Nothing is guessed here. Each wait and verdict is the one that the manager acts on, and the
//! history is the event log, which needs neither the instance nor a manager.

mod cluster;
mod instances;
mod leaving;
mod restarts;
mod restraints;
mod rollouts;
mod waits;
mod words;

use upkeep_api::{Cause, Health, Restart, Trouble, Why};
use upkeep_model::{App, AppState, Event, Exit, Happening, Index, Next, Time, Witness, count};
use upkeep_protocol::{Advertisement, Alike, Diagnosis, InstanceView, Standing};

pub use self::cluster::Fleet;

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

/// All that can be said while the database does not answer.
pub fn without_database(cause: String) -> (String, Trouble) {
    let next = "Apps run on, and crashes are restarted. Nothing can be pushed or changed.";
    let trouble = Trouble::new(Cause::NoDatabase, "the database does not answer", next)
        .shown_by([cause])
        .advise("Bring Postgres back.", Some("upkeep doctor".into()));
    (format!("Nothing is known: {}.", trouble.what), trouble)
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

    /// The instance whose log tells most: one with the gravest trouble, or else the last to crash.
    pub fn witness(&self) -> Option<Witness> {
        let slots = self.seen.into_iter().flat_map(|(_, diagnosis)| &diagnosis.slots);
        let causes = slots.filter_map(|it| Some((self.at_indices(it)?.cause, &it.sample)));
        let gravest = causes.min_by_key(|(cause, _)| *cause);
        if let Some((Cause::KillBudget | Cause::NeverReady | Cause::Unready, slot)) = gravest {
            let InstanceView { id, agent, .. } = slot.instance.clone()?;
            return Some(Witness {
                app: self.app.id.clone(),
                index: slot.index,
                instance: id,
                agent: agent?,
                is_alive: true,
            });
        }
        let crash = self.last_crash_event(gravest.map(|(_, slot)| slot.index))?.clone();
        Some(Witness {
            app: self.app.id.clone(),
            index: crash.index?,
            instance: crash.instance?,
            agent: crash.agent?,
            is_alive: false,
        })
    }

    fn troubles(&self) -> Vec<Trouble> {
        let Some((standing, diagnosis)) = self.seen else { return vec![restraints::no_manager()] };
        let mut troubles =
            Vec::from_iter(diagnosis.slots.iter().filter_map(|it| self.at_indices(it)));
        troubles.extend(diagnosis.extras.iter().filter_map(|it| self.leaving(it)));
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
    fn last_crash_event(&self, index: Option<Index>) -> Option<&Event> {
        let crashes = self.events.iter().filter(|it| matches!(it.what, Happening::Crashed { .. }));
        crashes.max_by_key(|event| event.index == index)
    }

    fn last_crash(&self, index: Index) -> Option<(&Exit, &Next)> {
        let Happening::Crashed { exit, next, .. } = &self.last_crash_event(Some(index))?.what
        else {
            return None;
        };
        Some((exit, next))
    }

    /// The last exit, in brackets. Others of the group may have ended otherwise, so it says whose.
    fn because(&self, alike: &Alike) -> String {
        let event = self.last_crash_event(Some(alike.sample.index));
        match event.map(|event| (event.index, &event.what)) {
            Some((Some(index), Happening::Crashed { exit, .. })) => {
                match alike.count == 1 && index == alike.sample.index {
                    true => format!(" ({exit})"),
                    false => format!(" (index {index}: {exit})"),
                }
            }
            _ => String::new(),
        }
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
