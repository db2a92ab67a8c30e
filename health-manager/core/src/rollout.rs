//! The picture of a rollout.
//!
//! While one is under way an app has two lanes. The outgoing release is healed in its own until an
//! index has been handed over, and the current one is started only at indices that have had their
//! turn. None of this is stored: any manager can tell it from what runs.

use std::collections::BTreeMap;

use upkeep_model::{Desired, Index, Time, rollout::Stage};

use crate::app::{Instance, Sender, Slot, Slots, Step, Tracked, at_index, keeper, slot_at};

#[derive(Default)]
pub struct Progress {
    pub outgoing_slots: Slots,
    pub turns: BTreeMap<Index, Turn>,
    /// When it began, was promoted, or last had an index found healthy.
    pub advanced_at: Time,
    /// It began while we led and listened, so no instance of it can be running unheard.
    pub is_witnessed: bool,
    /// When a controller was last asked to end it.
    pub concluded_at: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Open { since: Time },
    Healthy,
    Unhealthy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Current,
    Outgoing,
}

impl Progress {
    pub fn count(&self, chosen: impl Fn(Turn) -> bool) -> u32 {
        self.turns.values().filter(|turn| chosen(**turn)).count() as u32
    }

    pub fn healthy(&self) -> u32 {
        self.count(|turn| turn == Turn::Healthy)
    }

    pub fn awaits_promotion(&self, desired: &Desired) -> bool {
        let has_passed = || desired.pace().auto_promote && self.healthy() >= desired.canaries();
        desired.stage() == Some(Stage::Canary) && !has_passed()
    }

    /// Tells whether an index is no longer the outgoing release's to serve.
    pub fn handed_over(&self, desired: &Desired) -> impl Fn(Index) -> bool + use<'_> {
        // A halted rollout stays as it is, and its canaries may never have been promoted.
        let retires = !self.awaits_promotion(desired) && desired.stage() != Some(Stage::Halted);
        let (stops_first, wanted) = (desired.stops_first(), desired.wanted());
        move |index| match self.turns.get(&index) {
            Some(turn) => stops_first || retires && *turn == Turn::Healthy,
            None => index.0 >= wanted,
        }
    }
}

impl Tracked {
    pub fn lane(&self, lane: Lane) -> Option<(&Desired, &Slots)> {
        match lane {
            Lane::Current => Some((self.desired()?, &self.slots)),
            Lane::Outgoing => {
                Some((self.desired()?.outgoing()?, &self.progress.as_ref()?.outgoing_slots))
            }
        }
    }

    pub fn slots_mut(&mut self, lane: Lane) -> Option<&mut Slots> {
        match lane {
            Lane::Current => Some(&mut self.slots),
            Lane::Outgoing => Some(&mut self.progress.as_mut()?.outgoing_slots),
        }
    }

    /// Of both lanes.
    pub fn all_slots(&self) -> impl Iterator<Item = (&Index, &Slot)> {
        let outgoing = self.progress.iter().flat_map(|it| &it.outgoing_slots);
        self.slots.iter().chain(outgoing).map(|(index, slot)| (index, &**slot))
    }

    pub fn all_slots_mut(&mut self) -> impl Iterator<Item = (&Index, &mut Slot)> {
        let outgoing = self.progress.iter_mut().flat_map(|it| &mut it.outgoing_slots);
        self.slots.iter_mut().chain(outgoing).map(|(index, slot)| (index, &mut **slot))
    }

    /// Drops each start not yet asked for at an index where an instance is ready.
    pub fn forget_needs_where_served(&mut self) {
        for (&index, slot) in &mut self.slots {
            let is_served = at_index(&self.instances, index).iter().any(Instance::is_ready);
            slot.need.take_if(|need| need.step == Step::Queued && is_served);
        }
    }

    /// What a user is shown for an index, and what the figures count.
    pub fn occupant(&self, index: Index) -> Occupant<'_> {
        self.occupant_among(index, at_index(&self.instances, index))
    }

    pub fn occupant_among<'a>(&'a self, index: Index, copies: &'a [Instance]) -> Occupant<'a> {
        let slot = slot_at(&self.slots, index);
        let kept = |desired: Option<&Desired>| keeper(copies, desired?);
        let instance = kept(self.desired()).filter(|_| !slot.is_some_and(Slot::has_succeeded));
        let is_wanted = self.desired().is_some_and(|desired| desired.wants(index));
        if instance.is_some() || slot.is_some_and(|slot| slot.need.is_some()) || !is_wanted {
            return Occupant { instance, slot, stands_in: false };
        }
        let outgoing = self.lane(Lane::Outgoing);
        let slot = outgoing.map_or(slot, |(_, slots)| slot_at(slots, index));
        let is_owed = slot.is_some_and(|slot| slot.need.is_some());
        let serves = |it: &&Instance| it.is_ready() && it.sender == Sender::Ours && !is_owed;
        let instance = kept(outgoing.map(|(desired, _)| desired)).or(copies.iter().find(serves));
        Occupant { instance, slot, stands_in: true }
    }
}

pub struct Occupant<'a> {
    pub instance: Option<&'a Instance>,
    pub slot: Option<&'a Slot>,
    /// The instance is to be replaced, when its turn comes.
    pub stands_in: bool,
}
