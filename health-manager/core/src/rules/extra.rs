//! Instances that should not be running, and when it is safe to stop them.

use std::collections::BTreeMap;

use upkeep_model::{
    AgentId, AppState, Desired, Happening, Hold, InstanceId, Span, StopReason, Time,
};
use upkeep_protocol::{Mandate, Op};

use super::{Pass, Slots};
use crate::{
    Action, Stored,
    app::{Fate, Instance, Sender, Slot, keeper, slot_at},
};

const STOP_REPEAT: Span = Span::secs(2);

enum Ruling {
    Keep,
    Hold(Hold),
    Stop(StopReason),
}

impl Pass<'_> {
    pub(super) fn stop_extras(
        &mut self,
        instances: &mut [Instance],
        slots: &Slots,
        stored: &Stored,
    ) {
        if self.leading.is_none() {
            return;
        }
        let mut stops: BTreeMap<Option<AgentId>, Vec<InstanceId>> = BTreeMap::new();
        for copies in instances.chunk_by_mut(|a, b| a.index == b.index) {
            let slot = slot_at(slots, copies[0].index);
            for position in 0..copies.len() {
                if !copies[position].is_alive() || copies[position].is_stopping() {
                    continue;
                }

                let ruling = match self.rule_on(&copies[position], copies, slot, stored) {
                    Ruling::Stop(why) if self.paused && why.is_healing() => {
                        Ruling::Hold(Hold::Paused)
                    }
                    other => other,
                };
                let instance = &mut copies[position];
                if self.carry_out(ruling, instance) {
                    let agent = instance.agent.clone().filter(|_| instance.sender == Sender::Ours);
                    stops.entry(agent).or_default().push(instance.id.clone());
                }
            }
        }
        for (agent, instances) in stops {
            self.request(
                Op::Stop,
                stored.desired(),
                instances,
                Mandate { agent, ..Mandate::default() },
            );
        }
    }

    fn rule_on(
        &mut self,
        instance: &Instance,
        copies: &[Instance],
        slot: Option<&Slot>,
        stored: &Stored,
    ) -> Ruling {
        let ours = instance.sender == Sender::Ours;
        let desired = match stored {
            _ if instance.sender == Sender::OtherCluster => {
                return Ruling::Hold(Hold::OtherCluster);
            }
            Stored::Elsewhere => return Ruling::Keep,
            Stored::Absent { newer: true } if ours => return Ruling::Hold(Hold::NewerThanDatabase),
            Stored::Absent { .. } => return Ruling::Stop(StopReason::UnknownApp),
            Stored::Here(desired) => desired,
        };
        let latest = || desired.version.as_ref().and_then(|version| version.release());
        match desired.state {
            AppState::Deleted => Ruling::Stop(StopReason::AppDeleted),

            AppState::Stopped => Ruling::Stop(StopReason::AppStopped),
            _ if instance.index.0 >= desired.instances
                && ours
                && self.takes_as_stand_in(instance) =>
            {
                Ruling::Hold(Hold::OthersNotReady)
            }
            _ if instance.index.0 >= desired.instances => {
                Ruling::Stop(StopReason::IndexTooHigh { instances: desired.instances })
            }
            _ if slot.is_some_and(Slot::has_succeeded) => Ruling::Stop(StopReason::WorkDone),
            // Not an earlier release either, so not a copy of this app that is worth keeping.
            _ if !instance.is_current(desired)
                && !(Some(1)..latest()).contains(&instance.version.release())
                && !ours =>
            {
                Ruling::Stop(StopReason::OldVersion)
            }
            _ => self.rule_among_copies(instance, copies, slot, desired),
        }
    }

    /// Start before stop: a ready instance goes only for a ready one that we know to be alive.
    fn rule_among_copies(
        &mut self,
        instance: &Instance,
        copies: &[Instance],
        slot: Option<&Slot>,
        desired: &Desired,
    ) -> Ruling {
        let keeper = keeper(copies, desired);
        let why = match keeper {
            Some(keeper) if keeper.id == instance.id => return Ruling::Keep,
            _ if !instance.is_current(desired) => StopReason::OldVersion,
            _ if instance.is_misplaced(desired) => StopReason::ProdMismatch,
            Some(keeper) if instance.leaving.is_none() => {
                StopReason::Duplicate { kept: keeper.id.clone() }
            }
            _ => StopReason::Evacuated,
        };
        let is_duplicate = matches!(why, StopReason::Duplicate { .. });
        // Its replacement cannot launch beside it. Where it may stay, it does until one has room.
        // A stop that was lost has made the replacement the keeper, so it has to be seen through.
        let need = slot.and_then(|slot| slot.need.as_ref());
        let is_replaced = keeper.is_some() || need.is_some();
        let is_stop_sent = matches!(instance.fate, Fate::StopSent { .. });
        // A revert inherits the starts that healed the outgoing release, and those kept no pace.
        let is_its_turn = is_stop_sent || need.is_some_and(|need| !need.why.is_healing());
        let makes_way = match why {
            StopReason::OldVersion => {
                desired.stops_first() && is_replaced && (is_its_turn || desired.at_most_one)
            }
            _ if !desired.at_most_one => false,
            StopReason::Duplicate { .. } => is_stop_sent,
            _ => keeper.is_some(),
        };
        if makes_way {
            return Ruling::Stop(why);
        }
        // One that has served may do so again sooner than its replacement.
        let is_of_use = instance.is_ready() || !is_duplicate && instance.has(|it| it.lapsed);
        if !is_of_use && !is_duplicate {
            // It may have become ready while we could not hear.
            let is_known = self.is_surely_alive(instance, instance);
            return if is_known {
                Ruling::Stop(why)
            } else {
                Ruling::Hold(Hold::ReplacementNotReady)
            };
        }
        match keeper.filter(|keeper| keeper.is_ready() || !is_of_use) {
            None => Ruling::Hold(Hold::ReplacementNotReady),
            Some(keeper) if is_of_use && !keeper.serves_on() => {
                Ruling::Hold(Hold::ReplacementNotReady)
            }
            Some(keeper) if !is_duplicate && !self.is_healthy(keeper, desired) => {
                Ruling::Hold(Hold::ReplacementNotReady)
            }
            Some(keeper) if self.is_surely_alive(keeper, instance) => Ruling::Stop(why),
            Some(_) => Ruling::Hold(Hold::OtherCopyNotHeard),
        }
    }

    /// Scaling down must not take away the only instances that serve.
    fn takes_as_stand_in(&mut self, instance: &Instance) -> bool {
        let is_needed = self.stand_ins_needed > 0 && instance.serves_on();
        self.stand_ins_needed -= u32::from(is_needed);
        is_needed
    }

    /// What had queued up while we were frozen is no sign of life.
    fn is_surely_alive(&mut self, keeper: &Instance, other: &Instance) -> bool {
        let since = keeper.since.max(other.since).max(self.hearing.caught_up_at(self.now));
        self.is_heard_since(keeper, since)
    }

    /// Says whether to send a stop now.
    fn carry_out(&mut self, ruling: Ruling, instance: &mut Instance) -> bool {
        match (ruling, instance.fate) {
            // The stop may still arrive, so nothing is staked on it yet, and then it has to last afresh.
            (Ruling::Keep, Fate::StopSent { at, .. }) if self.now < at + STOP_REPEAT => {
                self.wake_by(at + STOP_REPEAT)
            }
            (Ruling::Keep, Fate::StopSent { .. }) => {
                (instance.fate, instance.since) = (Fate::Keep, self.now);
                // For the copies that were ruled on before it.
                self.wake_by(self.now + Span::millis(1));
            }
            (Ruling::Keep, _) => instance.fate = Fate::Keep,
            // That stop may still arrive, so the instance must not become the keeper.
            (Ruling::Hold(_), Fate::StopSent { .. }) => {}
            (Ruling::Hold(why), before) => {
                instance.fate = Fate::Held(why);
                let needs_a_person = matches!(why, Hold::OtherCluster | Hold::NewerThanDatabase);
                if needs_a_person && before != instance.fate {
                    self.record_about(instance, Happening::Held { why });
                    self.out.push(Action::Read(self.id.clone()));
                }
            }
            (Ruling::Stop(_), Fate::StopSent { at, is_outdated: false })
                if self.now < at + STOP_REPEAT =>
            {
                self.wake_by(at + STOP_REPEAT);
            }
            (Ruling::Stop(_), Fate::StopSent { at, is_outdated: false })
                if !self.is_heard_since(instance, at + Span::millis(1)) => {}
            (Ruling::Stop(why), before) => {
                if !matches!(before, Fate::StopSent { .. }) {
                    self.record_about(instance, Happening::Stopping { why });
                }
                instance.fate = Fate::StopSent { at: self.now, is_outdated: false };
                self.wake_by(self.now + STOP_REPEAT);
                return true;
            }
        }
        false
    }

    pub(super) fn is_heard_since(&mut self, instance: &Instance, at: Time) -> bool {
        match (instance.mention(), &instance.agent) {
            (Some(mention), _) => mention.at() >= at,
            (_, Some(agent)) => self.agents.heard_since(agent, at, self.id),
            (_, None) => false,
        }
    }
}
