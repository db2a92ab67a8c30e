//! Instances that live, but do not serve as they should or are no longer wanted.

use upkeep_api::{Cause, Trouble};
use upkeep_model::{Hold, Readiness, SlotState, Span, count, restart::LONGEST_CHARGE};
use upkeep_protocol::{Alike, InstanceView};

use super::{
    Case, concerning, restraints,
    words::{indices, restart_rule, they},
};

/// Most programs have opened their port by then.
const SLOW_START: Span = Span::secs(10);

impl Case<'_> {
    pub(super) fn ailing(&self, alike: &Alike) -> Option<Trouble> {
        let (slot, (standing, _)) = (&alike.sample, self.seen?);
        let (instance, condition) =
            (slot.instance.as_ref()?, slot.condition().cloned().unwrap_or_default());
        let (is, concern) = (they(alike, "is", "are"), condition.concern.clone());
        let because = concern.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        let logs = || self.command("logs");
        let trouble = match slot.state {
            _ if alike.unheard => return Some(self.unheard(alike)),
            _ if slot.hold == Some(Hold::NewerThanDatabase) => {
                restraints::database_behind("this app")
            }
            SlotState::Stopping => {
                Trouble::new(Cause::Stopping, format!("{is} stopping{because}"), "It is replaced.")
            }
            _ if condition.condemned && (standing.paused || self.app.paused) => {
                let pause = self.pause(standing);
                Trouble {
                    what: format!("{is} unhealthy{because} and not killed, as {}", pause.what),
                    ..pause
                }
            }
            _ if condition.condemned => self.kill_held(format!("{is} unhealthy{because}")),
            _ if let Some(remaining) = condition.restart_in => {
                let what =
                    format!("{is} backing off after failure {}{because}", condition.restarts + 1);
                let next = format!("Its agent restarts it in place in {}.", remaining.rough());
                Trouble::new(Cause::BackOff, what, next)
                    .at(self.now + remaining)
                    .shown_by(self.app.desired().restart().in_place.as_ref().map(restart_rule))
                    .advise("Read what it printed.", logs())
                    .advise("Once the cause is gone, end the wait.", self.command("retry"))
            }
            _ if condition.misdirected => {
                self.never_ready(format!("{is} never ready{because}"), instance, true)
            }
            SlotState::Starting if concern.is_none() && self.awaits_port(instance) => {
                let port = instance.port.unwrap_or_default();
                let what = format!(
                    "{is} alive but not listening on $PORT ({port}) after {}",
                    instance.age.rough()
                );
                self.never_ready(what, instance, false)
            }
            SlotState::Starting if concern.is_some() && instance.age >= SLOW_START => Trouble::new(
                Cause::NeverReady,
                format!("{is} never ready{because}"),
                WHEN_IT_PASSES,
            )
            .advise("Read what it printed.", logs()),
            SlotState::Unready => Trouble::new(
                Cause::Unready,
                format!("{is} out of routing{because}"),
                WHEN_IT_PASSES,
            )
            .advise("Look at what the check depends on, and at what it printed.", logs()),
            _ if slot.is_shaky() => {
                let exit = self.last_exit(slot.index);
                let last = exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
                let what = format!(
                    "{} crashed {} times lately{last}",
                    they(alike, "has", "have"),
                    slot.failures()
                );
                let next = format!(
                    "It has been back for {}. Another crash means a longer wait.",
                    instance.age.rough()
                );
                self.crash_loop(Trouble::new(Cause::Flapping, what, next), exit)
            }
            SlotState::Running => Trouble::new(
                Cause::Unready,
                format!("{is} serving, though in doubt{because}"),
                "Nothing, unless a check goes on failing.",
            )
            .advise("Read what it printed.", logs()),
            _ if condition.uncleared => Trouble::new(
                Cause::Starting,
                format!("{is} waiting for the last copy to be confirmed gone"),
                "It launches then.",
            ),
            _ if instance.pid.is_none() => Trouble::new(
                Cause::Starting,
                format!("{is} starting"),
                "It launches once its agent has its files.",
            ),
            _ => Trouble::new(
                Cause::Starting,
                format!("{is} starting{because}"),
                "It serves once it is ready.",
            ),
        };
        let place = instance.agent.as_ref().map(|agent| format!(" on {agent}")).unwrap_or_default();
        let (id, age) = (instance.id.short(), instance.age.rough());
        Some(trouble.shown_by([format!(
            "Index {} is instance {id}{place}, {} for {age}.",
            slot.index, slot.state
        )]))
    }

    /// Live instances that fill no slot.
    pub(super) fn surplus(&self, alike: &Alike) -> Option<Trouble> {
        let (standing, _) = self.seen?;
        let what = |fate| format!("an extra instance at {} {fate}", indices(alike));
        Some(match alike.sample.hold {
            Some(Hold::NewerThanDatabase) => {
                concerning(alike, restraints::database_behind("this app"))
            }
            Some(Hold::OtherCluster) => restraints::foreign(standing)?,
            Some(Hold::Paused) => self.pause(standing),
            // The replacement's own trouble says more.
            Some(Hold::AwaitsTurn | Hold::ReplacementNotReady) => return None,
            Some(hold) => concerning(
                alike,
                Trouble::new(Cause::Stopping, what(format!("is {hold}")), "It is stopped then."),
            ),
            None => concerning(
                alike,
                Trouble::new(
                    Cause::Stopping,
                    what("is stopping".into()),
                    "The stop is repeated until its agent confirms it.",
                ),
            ),
        })
    }

    fn unheard(&self, alike: &Alike) -> Trouble {
        let brake = self.seen.and_then(|(standing, _)| restraints::silence(self.now, standing));
        let what = they(alike, "is on an agent that is silent", "are on agents that are silent");
        match brake {
            Some(brake) => Trouble { what: format!("{what}, and {}", brake.what), ..brake },
            None => Trouble::new(
                Cause::StaleView,
                what,
                "An agent that stays silent is given up for lost.",
            ),
        }
    }

    fn kill_held(&self, what: String) -> Trouble {
        let budget = count(self.app.desired().kill_budget(), "instance");
        Trouble::new(
            Cause::KillBudget,
            format!("{what}, and the kill is held by the app's kill budget"),
            format!("It is killed when one that was killed before is healthy again, or {LONGEST_CHARGE} after that kill."),
        )
        .shown_by([format!("At most {budget} may be down because of checks. When many fail together, restarts seldom help.")])
        .advise("Look at what the check depends on, such as a database.", None)
        .advise("To replace them all the same, restart the app.", self.command("restart"))
    }

    fn port_deadline(&self) -> Option<Span> {
        match self.app.release.as_ref()?.1.main().readiness {
            Readiness::PortOpen { within } => Some(within),
            Readiness::Started => None,
        }
    }

    fn awaits_port(&self, instance: &InstanceView) -> bool {
        instance.pid.is_some() && instance.age >= SLOW_START && self.port_deadline().is_some()
    }

    fn never_ready(&self, what: String, instance: &InstanceView, listens: bool) -> Trouble {
        let remaining = self.port_deadline().unwrap_or_default() - instance.age;
        let next = format!(
            "Unless its port opens within {}, it is killed, which counts as a crash.",
            remaining.rough()
        );
        self.advise_on_port(
            Trouble::new(Cause::NeverReady, what, next).at(self.now + remaining),
            listens,
        )
    }

    pub(super) fn advise_on_port(&self, trouble: Trouble, listens: bool) -> Trouble {
        let trouble =
            trouble.advise("Have it listen on $VCAP_APP_HOST and $PORT, and push it again.", None);
        match listens {
            true => trouble,
            false => trouble.advise("If it serves no traffic, push it with --no-route.", None),
        }
    }
}

const WHEN_IT_PASSES: &str =
    "It gets traffic as soon as its checks pass. Being unready gets nothing killed.";
