//! Wanted indices that nothing fills.

use upkeep_model::{AgentId, Desired, Happening, Index, Penalty, Span, StartReason, Time, Wait};
use upkeep_protocol::ExitReason;

use super::{Pass, Slots};
use crate::{
    Action,
    app::{Instance, Life, Sender, Slot, Step, keeper, take_index},
    starts::CONTROLLER_TIMEOUT,
};

impl Pass<'_> {
    pub(super) fn fill_indices(
        &mut self,
        instances: &[Instance],
        slots: &mut Slots,
        desired: &Desired,
        indices: Vec<Index>,
    ) {
        let (mut unanswered, mut moves_allowed, mut rest) = (0, None, instances);
        for index in indices {
            let (copies, slot) = (take_index(&mut rest, index), slots.get_mut(&index));
            if slot.as_ref().is_some_and(|slot| slot.has_succeeded()) {
                continue;
            }
            if let Some(keeper) = keeper(copies, desired) {
                if let Some(slot) = slot {
                    self.note_filled(keeper, slot, desired);
                }
                continue;
            }
            if slots.get(&index).is_none_or(|slot| slot.need.is_none())
                && let Some((why, avoid)) = self.why_empty(copies, desired)
            {
                // Where the old instance serves, and either goes first or has only to move, there is no hurry.
                let serves = |it: &Instance| it.serves_on() && it.sender == Sender::Ours;
                let is_voluntary = why == StartReason::Evacuation
                    || desired.stops_first() && !why.is_healing()
                    || copies.iter().any(|it| it.would_make_way(desired));
                if is_voluntary && copies.iter().any(serves) {
                    let left = moves_allowed
                        .unwrap_or_else(|| self.moves_allowed(instances, slots, desired));
                    moves_allowed = Some(left.saturating_sub(1));
                    if left == 0 {
                        continue;
                    }
                }
                let unheard =
                    self.agents.last_unheard_loss().filter(|_| why == StartReason::Missing);
                let slot = slots.entry(index).or_default();
                slot.owe(self.now, why).avoid.extend(avoid);
                // It may be on an agent that was silent before we began to listen.
                unheard
                    .into_iter()
                    .for_each(|heard| self.wait_for_agent(index, slot, desired, heard));
            }
            if let Some(slot) = slots.get_mut(&index) {
                unanswered += u32::from(self.requeue_when_due(index, slot, desired));
            }
        }
        if unanswered > 0 {
            self.record(Happening::Waiting { indices: unanswered, why: Wait::Controller });
        }
    }

    /// Whoever started it, an instance at the index ends any wait, so no old timer can double it.
    fn note_filled(&mut self, keeper: &Instance, slot: &mut Slot, desired: &Desired) {
        let was_penalised = slot.penalty().is_some();
        // A new leader may still count on an instance that went before the crashes that it inherits.
        let failed_at = slot.history.last_failure().filter(|_| was_penalised);
        if failed_at.is_some_and(|at| !self.is_heard_since(keeper, at.min(self.now))) {
            return;
        }
        slot.need = None;
        if was_penalised {
            self.save(keeper.index, slot, desired);
        }
        if keeper.is_ready() {
            slot.faults = 0;
            if let Some(outage) = slot.outage.take() {
                let after = self.now.since(outage.since);
                self.record_about(keeper, Happening::Running { after });
                if let Some((failure, took)) = outage.failure(self.now) {
                    self.act(Action::Recovered(failure, took));
                }
            }
        }
    }

    /// The reason to start, and the agent to avoid. `None` while it is too early to say.
    fn why_empty(
        &mut self,
        copies: &[Instance],
        desired: &Desired,
    ) -> Option<(StartReason, Option<AgentId>)> {
        let mut current = copies.iter().filter(|copy| copy.is_current(desired));
        if current.clone().any(|copy| matches!(&copy.life, Life::Crashed(crash) if !crash.judged)) {
            // The verdict decides, or this rule would be a way round the back-off.
            return None;
        }
        let unfit = current.find(|copy| copy.is_alive());
        let agent = unfit.and_then(|copy| copy.agent.clone());
        let outdated = copies.iter().find(|copy| {
            copy.is_alive() && copy.sender == Sender::Ours && !copy.is_current(desired)
        });
        let change =
            outdated.map(|copy| StartReason::for_change(copy.version.release(), desired.release()));
        Some(match unfit.map(|copy| copy.leaving) {
            Some(Some(ExitReason::DeaEvacuation)) => (StartReason::Evacuation, agent),
            Some(Some(ExitReason::DeaShutdown)) => (StartReason::AgentShutdown, agent),
            Some(Some(_)) => (StartReason::StoppedByOthers, None),
            // A claim keeps a second new copy from launching.
            _ if !(change.is_some() && desired.at_most_one
                || self.trusts_its_view(Some(desired))) =>
            {
                return None;
            }
            Some(None) => (StartReason::ProdMismatch, agent),
            None => (change.unwrap_or(StartReason::Missing), None),
        })
    }

    /// Says whether this is the first sign that no controller answers.
    fn requeue_when_due(&mut self, index: Index, slot: &mut Slot, desired: &Desired) -> bool {
        let Some(need) = &mut slot.need else { return false };
        let Some(deadline) = need.step.deadline() else { return false };
        let is_away = matches!(need.step, Step::Penalised(Penalty::AgentAway(_)));
        let awaited = need.avoid.last().filter(|_| is_away);
        let is_back_without_it =
            awaited.is_some_and(|agent| self.agents.known_up_to(agent, self.id).is_some());
        if self.now < deadline && !is_back_without_it {
            self.wake_by(deadline);
            return false;
        }
        let awaits_answer = matches!(need.step, Step::Asked { .. } | Step::Placed { .. });
        if (awaits_answer || is_away && !is_back_without_it) && !self.would_have_heard_by(deadline)
        {
            return false;
        }
        match std::mem::replace(&mut need.step, Step::Queued) {
            Step::Asked { .. } => return !std::mem::replace(&mut need.told_unanswered, true),
            Step::Placed { agent, .. } => {
                need.prefer = None;
                need.avoid.retain(|other| *other != agent);
                need.avoid.push(agent);
            }
            Step::Penalised(_) => self.save(index, slot, desired),
            _ => {}
        }
        false
    }

    /// A manager that can speak but not hear would otherwise start one more copy at each timeout.
    fn would_have_heard_by(&mut self, deadline: Time) -> bool {
        self.is_silent_for(Some(deadline), Span::ZERO)
            && self.is_silent_for(None, CONTROLLER_TIMEOUT)
    }
}
