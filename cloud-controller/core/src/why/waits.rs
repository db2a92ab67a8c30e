//! Indices with no instance, and what each waits for.

use std::{cmp::Reverse, collections::BTreeMap};

use upkeep_api::{Cause, Trouble};
use upkeep_model::{
    Exit, Index, Megabytes, Needs, Next, NoRoom, Refusal, Wait, count, list, shell_word,
};
use upkeep_protocol::{Advertisement, Alike};

use super::{
    Case, restraints,
    words::{indices, restart_rule, they},
};

impl Case<'_> {
    /// `None` for work that is done.
    pub(super) fn waiting(&self, alike: &Alike, wait: &Wait) -> Option<Trouble> {
        let (standing, _) = self.seen?;
        let (is, has) = (they(alike, "is", "are"), they(alike, "has", "have"));
        let (index, because) = (alike.sample.index, self.because(alike));
        let held = |restraint: Trouble| Trouble {
            what: format!("{is} not started, as {}", restraint.what),
            ..restraint
        };
        let trouble = match wait {
            Wait::Succeeded => return None,
            Wait::BackOff { crashes, remaining } => {
                let next = format!("It tries again in {}.", remaining.rough());
                let what = format!("{is} backing off after crash {crashes}{because}");
                self.crash_loop(Trouble::new(Cause::BackOff, what, next), index)
                    .advise("Once the cause is gone, end the wait.", self.command("retry"))
            }
            Wait::GaveUp { crashes } => {
                let what =
                    format!("upkeep gave up on {} after crash {crashes}{because}", indices(alike));
                self.crash_loop(Trouble::new(Cause::GaveUp, what, NOTHING), index)
                    .advise("Once the cause is gone, try again.", self.command("retry"))
            }
            Wait::Failed => Trouble::new(Cause::Failed, format!("{has} failed{because}"), NOTHING)
                .shown_by(["The app is set never to restart.".into()])
                .advise("Once the cause is gone, run it again.", self.command("retry")),
            Wait::PlatformRetry { remaining } => Trouble::new(
                Cause::PlatformFault,
                format!("agents failed to run {}{because}", indices(alike)),
                format!(
                    "It tries again in {}, on another agent if there is one.",
                    remaining.rough()
                ),
            )
            .shown_by(["That is not the app's fault, and counts as no crash.".into()])
            .advise(
                "Check the cluster, and then the agent's own log.",
                Some("upkeep doctor".into()),
            ),
            Wait::AgentAway { agent, remaining } => {
                let name = agent.as_ref().map_or("an agent".into(), ToString::to_string);
                let next = format!(
                    "It starts elsewhere in {}, unless that agent returns.",
                    remaining.rough()
                );
                Trouble::new(
                    Cause::AgentAway,
                    format!("{is} waiting for {name}, which is silent"),
                    next,
                )
                .shown_by(
                    self.app
                        .spec
                        .replace_after
                        .map(|it| format!("The app has replace_after: {it}.")),
                )
                .advise(IF_DEAD, agent.as_ref().map(declare_dead))
            }
            Wait::Unconfirmed { agent } => Trouble::new(
                Cause::Unconfirmed,
                format!("{} may still run on {agent}, which is silent", indices(alike)),
                "Nothing, until that agent returns or is declared dead.",
            )
            .shown_by(["The app has at_most_one, so no second copy is risked.".into()])
            .advise(IF_DEAD, declare_dead(agent)),
            Wait::Room(no_room) => self.no_room(alike, no_room),
            Wait::Unstaged => Trouble::new(Cause::Unstaged, "it has no package or image", NOTHING)
                .advise("Push it.", self.command("push")),
            Wait::Paused => held(self.pause(standing)),
            Wait::DatabaseBehind => held(restraints::database_behind("this app")),
            Wait::MassSilence => held(restraints::silence(self.now, standing)?),
            Wait::Listening => held(restraints::listening(self.now, standing)),
            Wait::RateLimit => Trouble::new(
                Cause::RateLimit,
                format!("{is} queued behind other starts"),
                "Starts go out at the manager's start_rate, those of apps with nothing running first.",
            ),
            Wait::Controller => Trouble::new(
                Cause::Starting,
                format!("{is} being placed"),
                "A controller picks an agent. If none answers within 3s, the manager asks again.",
            ),
            Wait::Agent { .. } => Trouble::new(
                Cause::Starting,
                format!("{is} placed, and not reported yet"),
                "If the agent does not report it, another is tried.",
            ),
        };
        Some(match wait.remaining() {
            Some(remaining) => trouble.at(self.now + remaining),
            None => trouble,
        })
    }

    /// Adds the rule, and what helps against this kind of end.
    pub(super) fn crash_loop(&self, trouble: Trouble, index: Index) -> Trouble {
        let (policy, (exit, next)) = (self.app.desired().restart(), self.last_crash(index).unzip());
        let in_place = policy.in_place.filter(|_| matches!(next, Some(Next::InPlace { .. })));
        let logs = if in_place.is_some() { "logs" } else { "logs --crashed" };
        let place = self.last_crash_event(Some(index)).and_then(|event| event.agent.as_ref());
        let trouble = trouble
            .shown_by(place.map(|agent| format!("The last crash was on {agent}.")))
            .shown_by([restart_rule(&in_place.unwrap_or(policy.replace))]);
        match exit.map(Exit::cause) {
            Some(Exit::NeverReady { elsewhere, .. }) => {
                self.advise_on_port(trouble, !elsewhere.is_empty())
            }
            Some(Exit::OutOfMemory { .. }) => trouble.advise("Push it with more memory.", None),
            Some(Exit::NotExecuted { .. }) => {
                trouble.advise("Push it with a command that can be run.", None)
            }
            _ => trouble.advise("Read what it printed.", self.command(logs)),
        }
    }

    fn no_room(&self, alike: &Alike, no_room: &NoRoom) -> Trouble {
        let needs = self.app.desired().needs;
        let what = format!("{} {no_room}", they(alike, "has", "have"));
        let trouble =
            Trouble::new(Cause::NoRoom, what, "It starts as soon as an agent advertises room.")
                .shown_by(shortages(self.offers, &needs));
        let lacks = |test: fn(&Refusal) -> bool| no_room.agents.iter().any(|(why, _)| test(why));
        let text = match () {
            _ if no_room.agents.is_empty() => "Start an agent, or see what became of them.",
            _ if lacks(|it| matches!(it, Refusal::Memory { .. })) => {
                "Add an agent, stop another app, or push this one with less memory."
            }
            _ if lacks(|it| *it == Refusal::Leaving) => "Add an agent, or undrain one.",
            _ => "Add an agent that can run it.",
        };
        trouble.advise(text, Some("upkeep agents".into()))
    }
}

const NOTHING: &str = "Nothing, until a person acts.";
const IF_DEAD: &str = "If that machine is surely down, say so.";

fn declare_dead(agent: &upkeep_model::AgentId) -> String {
    format!("upkeep declare-dead {}", shell_word(agent))
}

/// Which agents lack what, those that come closest first.
fn shortages(offers: &[&Advertisement], needs: &Needs) -> impl Iterator<Item = String> + use<> {
    let mut by_cause: BTreeMap<Refusal, Vec<(Reverse<u32>, _)>> = BTreeMap::new();
    for offer in offers {
        if let Err(cause) = offer.room_for(needs) {
            by_cause
                .entry(cause)
                .or_default()
                .push((Reverse(offer.available_memory), offer.id.clone()));
        }
    }
    by_cause.into_iter().map(|(cause, mut agents)| {
        agents.sort();
        let name = |(Reverse(free), id): &(_, _)| match cause {
            Refusal::Memory { .. } => format!("{id} ({} free)", Megabytes(*free)),
            _ => format!("{id}"),
        };
        let names = list(&Vec::from_iter(agents.iter().map(name)));
        format!("On {}, {cause}: {names}.", count(agents.len(), "agent"))
    })
}
