//! What a change to an app means for its slots.
//!
//! An index that became wanted while we listened cannot be running unheard, so its start is owed
//! at once, with the change as its reason. Any other empty index has to be found missing.

use std::mem::take;

use upkeep_model::{AppState, Desired, Index, StartReason, Time, Version, restart::History};

use crate::{
    app::{Fate, Instance, Slot, Slots, Step, Tracked, at_index, keeper},
    rollout::{Lane, Progress, Turn},
};

pub struct Change<'a> {
    pub now: Time,
    pub old: Option<&'a Desired>,
    pub new: Option<&'a Desired>,
    pub is_paused: bool,
}

fn version(desired: Option<&Desired>) -> Option<&Version> {
    desired?.version.as_ref()
}

impl Change<'_> {
    pub fn is_retry(&self) -> bool {
        self.old.map(|old| old.retries) != self.new.map(|new| new.retries)
    }

    /// Slots stay with their release, whichever lane that is in now. Gives the indices whose stored
    /// records are void.
    pub fn carry_slots_over(&self, app: &mut Tracked) -> Vec<Index> {
        let stored = app.slots.iter().filter(|(_, slot)| slot.has_record());
        let mut void: Vec<_> = stored.map(|(index, _)| *index).collect();
        let outgoing = app.slots_mut(Lane::Outgoing).map(take).unwrap_or_default();
        let mut lanes =
            [(self.old, take(&mut app.slots)), (self.old.and_then(Desired::outgoing), outgoing)];
        let mut slots_of = |desired: Option<&Desired>| {
            let same = lanes.iter_mut().find(|(old, _)| version(*old) == version(desired));
            let mut slots: Slots = same.map(|(_, slots)| take(slots)).unwrap_or_default();
            slots.retain(|&index, _| desired.is_some_and(|it| it.wants(index)));
            slots.values_mut().filter(|_| self.is_retry()).for_each(|slot| self.forgive(slot));
            slots
        };
        app.slots = slots_of(self.new);
        let outgoing = slots_of(self.new.and_then(Desired::outgoing));
        match self.new.and_then(Desired::stage) {
            Some(_) => app.progress.get_or_insert_default().outgoing_slots = outgoing,
            None => app.progress = None,
        }
        let is_same_release = version(self.old) == version(self.new);
        // A standby may still owe what the outgoing release had no need of, and that would skip the pace.
        if !is_same_release {
            app.forget_needs_where_served();
        }
        void.retain(|index| {
            !is_same_release || !app.slots.get(index).is_some_and(|slot| slot.has_record())
        });
        void
    }

    fn forgive(&self, slot: &mut Slot) {
        if slot.has_succeeded() {
            return;
        }
        (slot.history, slot.faults) = (History::default(), 0);
        let is_waiting = slot.need.as_ref().is_some_and(|need| match need.step {
            Step::Penalised(_) | Step::Paused { .. } | Step::Blocked { .. } => true,
            Step::Queued => self.is_paused && need.why.is_healing(),
            _ => false,
        });
        if is_waiting {
            slot.owe(self.now, StartReason::Retried);
        }
    }

    pub fn carry_rollout_over(&self, app: &mut Tracked, is_witnessed: bool) {
        let (Some(progress), Some(new)) = (&mut app.progress, self.new) else { return };
        if version(self.old) != version(self.new) {
            let outgoing_slots = take(&mut progress.outgoing_slots);
            **progress = Progress {
                outgoing_slots,
                is_witnessed,
                advanced_at: self.now,
                ..Progress::default()
            };
        }
        if self.is_retry() {
            let pending = progress.turns.values_mut().filter(|turn| **turn != Turn::Healthy);
            pending.for_each(|turn| *turn = Turn::Open { since: self.now });
        }
        if self.is_retry()
            || self.old.map(|old| (old.stage(), old.state)) != Some((new.stage(), new.state))
        {
            progress.advanced_at = self.now;
        }
        progress.turns.retain(|&index, _| new.wants(index) && new.outgoing().is_some());
    }

    pub fn outdate_stops(&self, app: &mut Tracked) {
        if self.old.map(|old| old.generation) == self.new.map(|new| new.generation) {
            return;
        }
        for instance in &mut app.instances {
            if let Fate::StopSent { is_outdated, .. } = &mut instance.fate {
                *is_outdated = true;
            }
        }
    }

    pub fn owe_starts(&self, app: &mut Tracked) {
        let Some(new) = self.new else { return };
        // In a rollout the current release starts by turns, and new indices begin with the other.
        let (lane, desired) =
            new.outgoing().map_or((Lane::Current, new), |it| (Lane::Outgoing, it));
        let was_live = self.old.is_some_and(|old| {
            old.version == desired.version || old.version == new.version || lane == Lane::Outgoing
        });
        let (first, why) = match self.old {
            Some(old) if was_live && old.state == AppState::Started => {
                (old.wanted(), StartReason::ScaledUp)
            }
            Some(_) if was_live => (0, StartReason::AppStarted),
            None if lane == Lane::Outgoing => return,
            old => (0, StartReason::for_change(old.map(Desired::release), desired.release())),
        };
        let is_seen_to = |index: &Index| {
            let copies = at_index(&app.instances, *index);
            let is_reverted = matches!(why, StartReason::Reverted { .. });
            let has_own = keeper(copies, desired).is_some()
                || app.slots.get(index).is_some_and(|it| it.need.is_some());
            // Those that go before their replacements start are left to go a few at a time.
            is_reverted && has_own
                || !was_live && desired.stops_first() && copies.iter().any(Instance::is_ready)
        };
        let indices: Vec<_> =
            desired.indices().skip(first as usize).filter(|it| !is_seen_to(it)).collect();
        let Some(slots) = app.slots_mut(lane) else { return };
        for index in indices {
            slots.entry(index).or_default().owe(self.now, why.clone());
        }
    }
}
