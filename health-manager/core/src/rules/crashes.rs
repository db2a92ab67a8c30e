//! Instances that have ended by themselves: the verdict on each, and getting it to the agent.

use rand::RngExt;
use upkeep_model::{
    Desired, Happening, Next, Penalty, Span, StartReason,
    restart::{Decision, Ending, History, Level},
};
use upkeep_protocol::{Fallback, Message, ToAgent, Verdict};

use super::{Pass, Slots, ends::leaves_a_gap};
use crate::{
    Action, Failure,
    app::{Crash, Instance, Life, Sender, Slot, Step, at_index},
    outage::Outage,
};

const FIRST_PLATFORM_PAUSE: Span = Span::millis(500);
const LONGEST_PLATFORM_PAUSE: Span = Span::secs(30);
/// An agent waits 2 s past a restart's time, so it gets several chances to hear this.
const CALL_OFF_REPEAT: Span = Span::millis(500);

/// What came of looking at a crash.
#[derive(PartialEq)]
enum Review {
    Adjourned,
    Judged,
    JudgedBefore,
}

impl Pass<'_> {
    /// Each crash gets one verdict, however often and in whichever form it is reported.
    pub(super) fn judge_crashes(
        &mut self,
        instances: &mut [Instance],
        slots: &mut Slots,
        desired: Option<&Desired>,
    ) {
        if self.leading.is_none() {
            return;
        }
        // Those that an agent has already replaced came first, and must not set the delay last.
        let unjudged = instances.iter().enumerate().filter_map(|(position, it)| match &it.life {
            Life::Crashed(crash) if !crash.judged => {
                Some((crash.fallback != Some(Fallback::Done), position))
            }
            _ => None,
        });
        for (_, position) in unjudged.collect::<std::collections::BTreeSet<_>>() {
            let review = self.judge(&instances[position], instances, slots, desired);
            if let Life::Crashed(crash) = &mut instances[position].life {
                crash.judged = review != Review::Adjourned;
                crash.verdict_is_owed = review == Review::JudgedBefore;
            }
        }
    }

    fn judge(
        &mut self,
        crashed: &Instance,
        all: &[Instance],
        slots: &mut Slots,
        desired: Option<&Desired>,
    ) -> Review {
        let Life::Crashed(crash) = &crashed.life else { return Review::Adjourned };
        let slot = slots.get(&crashed.index);
        let current = desired.filter(|desired| crashed.is_current(desired));
        if crashed.sender == Sender::OtherCluster
            || slot.is_some_and(|it| {
                it.history.has_counted(&crashed.id) || it.is_finished() && current.is_some()
            })
        {
            return Review::JudgedBefore;
        }
        let start_is_under_way = slot.is_some_and(|slot| slot.need.is_some());
        let finality = desired.and_then(|desired| desired.restart().when.finality(&crash.exit));
        // One that was on its way out has had its replacement asked for already.
        let counts = |desired: &Desired| {
            (crashed.leaving.is_none() || finality.is_some()) && leaves_a_gap(crashed, all, desired)
        };
        let next = match current {
            Some(desired) if crash.fallback == Some(Fallback::Done) => {
                let slot = slots.entry(crashed.index).or_default();
                self.add_to_history(crashed, crash, slot, desired);
                self.save(crashed.index, slot, desired);
                Next::RestartedByAgent { crashes: slot.history.failures() }
            }
            Some(desired) if counts(desired) => {
                if !crash.is_news && !start_is_under_way && !self.trusts_its_view(Some(desired)) {
                    return Review::Adjourned;
                }
                self.count_crash(crashed, crash, slots.entry(crashed.index).or_default(), desired)
            }
            _ if !crash.is_news => return Review::Judged,
            _ => Next::Nothing,
        };
        let (version, exit) = (crashed.version.clone(), crash.exit.clone());
        let what = match finality {
            Some(Decision::Complete) => Happening::Finished { exit },
            _ => Happening::Crashed { version, exit, next },
        };
        self.record_about(crashed, what);
        // Once the agent has a verdict, no later leader gives another. So one that holds a start
        // back must be stored first, or this leader's death would undo it.
        let is_free = matches!(
            next,
            Next::Restart { after: Span::ZERO, .. }
                | Next::Move { after: Span::ZERO, .. }
                | Next::Replace { .. }
        );
        self.send_verdict(
            crashed,
            next,
            if is_free { Action::Publish } else { Action::PublishOnceStored },
        );
        Review::Judged
    }

    fn add_to_history(
        &mut self,
        crashed: &Instance,
        crash: &Crash,
        slot: &mut Slot,
        desired: &Desired,
    ) -> Decision {
        let ending =
            Ending { instance: &crashed.id, agent: crashed.agent.as_ref(), exit: &crash.exit };
        desired.restart().judge(
            Level::Replace,
            &mut slot.history,
            ending,
            self.now,
            self.rng.random(),
        )
    }

    fn count_crash(
        &mut self,
        crashed: &Instance,
        crash: &Crash,
        slot: &mut Slot,
        desired: &Desired,
    ) -> Next {
        let is_fault = crash.exit.is_platform_fault();
        let failure = if is_fault { Failure::PlatformFault } else { Failure::Crash };
        // A crash that was heard while nobody led has waited for this verdict.
        slot.outage.get_or_insert(Outage::after(failure, self.now.since(crashed.since), self.now));
        if is_fault {
            return self.replace_elsewhere(crashed, slot);
        }
        let decision = self.add_to_history(crashed, crash, slot, desired);
        let crashes = slot.history.failures();
        let need = slot.owe(self.now, StartReason::Crashed { crashes });
        let (penalty, next) = match decision {
            Decision::RestartHere(at) => {
                // That agent has the package, and a spare directory made from it.
                need.prefer = crashed.agent.clone();
                (Penalty::WaitUntil(at), Next::Restart { crashes, after: at.since(self.now) })
            }
            Decision::Move { at, avoid } => {
                (need.why, need.avoid) = (StartReason::Moved { crashes }, avoid);
                (Penalty::WaitUntil(at), Next::Move { crashes, after: at.since(self.now) })
            }
            Decision::Complete => (Penalty::Succeeded, Next::Nothing),
            Decision::Fail => (Penalty::Failed, Next::Fail),
            Decision::GiveUp | Decision::Escalate => (Penalty::GaveUp, Next::GiveUp { crashes }),
        };
        if penalty != Penalty::WaitUntil(self.now) {
            slot.penalise(penalty);
        }
        self.save(crashed.index, slot, desired);
        match next {
            Next::Restart { .. } | Next::Move { .. } if self.paused => Next::Paused { crashes },
            other => other,
        }
    }

    fn replace_elsewhere(&mut self, crashed: &Instance, slot: &mut Slot) -> Next {
        // A copy on an agent that returns is no way round the delay that its successors have earned.
        if slot.penalty().is_some_and(|it| !matches!(it, Penalty::AgentAway(_))) {
            return Next::Nothing;
        }

        let after = match slot.faults {
            0 => Span::ZERO,
            n => FIRST_PLATFORM_PAUSE.scaled(f64::from(n - 1).exp2()).min(LONGEST_PLATFORM_PAUSE),
        };
        slot.faults = slot.faults.saturating_add(1);
        let need = slot.owe(self.now, StartReason::PlatformFault);
        need.avoid.extend(crashed.agent.clone());
        need.step = Step::Paused { until: self.now + after };
        Next::Replace { after }
    }

    fn send_verdict(&mut self, crashed: &Instance, next: Next, how: fn(Message) -> Action) {
        if let (Sender::Ours, Some(agent)) = (&crashed.sender, crashed.agent.clone()) {
            let verdict = Verdict { instance: crashed.id.clone(), next, upkeep: self.fence() };
            self.act(how(Message::ToAgent(agent, ToAgent::Verdict(verdict))));
        }
    }

    /// An agent replaces a crashed instance by itself unless it is told otherwise. So it is told
    /// again if it missed the verdict, and when the restart that it waits for is no longer needed.
    pub(super) fn follow_up_verdicts(
        &mut self,
        instances: &mut [Instance],
        slots: &Slots,
        desired: Option<&Desired>,
    ) {
        if self.leading.is_none() {
            return;
        }
        for position in 0..instances.len() {
            let crashed = &instances[position];
            let Life::Crashed(crash) = &crashed.life else { continue };
            let is_waiting =
                crash.fallback == Some(Fallback::Pending) && crashed.sender == Sender::Ours;
            if !crash.judged || !(is_waiting || crash.verdict_is_owed) {
                continue;
            }
            let is_succeeded_there = at_index(instances, crashed.index).iter().any(|other| {
                other.is_alive()
                    && (&other.agent, &other.version) == (&crashed.agent, &crashed.version)
            });
            let next = self.standing_verdict(crashed, instances, slots, desired);
            let calls_off = is_waiting && !is_succeeded_there && next == Next::Nothing;
            let is_due =
                calls_off && crash.called_off_at.is_none_or(|at| at + CALL_OFF_REPEAT <= self.now);
            if is_due || crash.verdict_is_owed {
                self.send_verdict(crashed, next, Action::PublishOnceStored);
            }
            let Life::Crashed(crash) = &mut instances[position].life else { continue };
            crash.verdict_is_owed = false;
            crash.fallback.take_if(|_| is_succeeded_there);
            if is_due {
                crash.called_off_at = Some(self.now);
            }
            if let Some(at) = crash.called_off_at.filter(|_| calls_off) {
                self.wake_by(at + CALL_OFF_REPEAT);
            }
        }
    }

    fn standing_verdict(
        &self,
        crashed: &Instance,
        all: &[Instance],
        slots: &Slots,
        desired: Option<&Desired>,
    ) -> Next {
        let slot = slots.get(&crashed.index);
        let crashes = slot.map_or(0, |slot| slot.history.failures());
        match slot.and_then(|slot| slot.penalty()) {
            _ if self.paused => Next::Nothing,
            _ if !desired.is_some_and(|desired| leaves_a_gap(crashed, all, desired)) => {
                Next::Nothing
            }
            None => Next::Restart { crashes, after: Span::ZERO },
            Some(Penalty::WaitUntil(at) | Penalty::AgentAway(at)) => {
                Next::Restart { crashes, after: at.since(self.now) }
            }
            Some(_) => Next::Nothing,
        }
    }

    pub(super) fn forget_old_crashes(&mut self, slots: &mut Slots, desired: &Desired) {
        slots.retain(|&index, slot| {
            let forgets_at = desired.restart().replace.forgets_at(&slot.history);
            match forgets_at.filter(|_| slot.penalty().is_none()) {
                Some(at) if at <= self.now => {
                    slot.history = History::default();
                    self.save(index, slot, desired);
                }
                Some(at) => self.wake_by(at),
                None => {}
            }
            slot.outage.is_some() || slot.has_record() || slot.charged_at.is_some()
        });
        if slots.is_empty() {
            // An emptied map would keep its last node, which is larger than the rest of the app.
            *slots = Slots::new();
        }
    }
}
