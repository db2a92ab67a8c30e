//! When a replacement can be relied on, and how many may be under way.

use upkeep_model::{Desired, Index, Penalty, Span, restart::When};

use super::Pass;
use crate::{
    app::{Fate, Instance, Slots, Step, Tracked, at_index, keeper},
    rollout::Occupant,
};

/// A liveness check with a long initial delay must not hold every step up for as long.
const LONGEST_PROOF: Span = Span::secs(30);

impl Pass<'_> {
    pub(super) fn is_healthy(&mut self, instance: &Instance, desired: &Desired) -> bool {
        // With nothing to spare, a stop that is still on its way would be one too many.
        let least = Span::millis(desired.stops_first().into());
        let usual = desired.pace().min_healthy.max(desired.settling()).max(least);
        let needed = if instance.has(|it| it.unproven) { usual.max(LONGEST_PROOF) } else { usual };
        !instance.has(|it| it.condemned) && self.has_lasted(instance, needed)
    }

    /// Its agent has to vouch for that: a machine that has just died reports no change either.
    pub(super) fn has_lasted(&mut self, instance: &Instance, span: Span) -> bool {
        let is_reprieved = matches!(instance.fate, Fate::StopSent { .. });
        let span = span.max(Span::millis(is_reprieved.into()));
        let until = if is_reprieved { self.now } else { instance.since } + span;
        if instance.is_ready() && self.now < until {
            self.wake_by(until);
            return false;
        }
        instance.is_ready() && (span == Span::ZERO || self.is_heard_since(instance, until))
    }

    /// How many wanted indices have nothing ready, and may have soon.
    pub(super) fn shortfall(&mut self, app: &Tracked) -> u32 {
        let Some(desired) = app.desired() else { return 0 };
        let has_surplus = app.instances.last().is_some_and(|it| it.index.0 >= desired.instances);
        if !has_surplus || desired.restart().when != When::Always {
            return 0;
        }
        let is_short = |&index: &Index| {
            let (copies, Occupant { slot, .. }) =
                (at_index(&app.instances, index), app.occupant(index));
            // The room that it lacks may be what a surplus instance holds.
            let is_stuck = slot.and_then(|it| it.need.as_ref()).is_some_and(|need| {
                matches!(need.step, Step::Blocked { .. } | Step::Penalised(Penalty::GaveUp))
            });
            let since = slot
                .and_then(|it| Some(it.outage?.since))
                .or(copies.iter().map(|it| it.since).max());
            let until =
                since.map(|at| at + desired.pace().healthy_deadline).filter(|&at| self.now < at);
            !is_stuck
                && !copies.iter().any(Instance::is_ready)
                && until.inspect(|&at| self.wake_by(at)).is_some()
        };
        desired.indices().filter(is_short).count() as u32
    }

    /// How many more instances that serve may have their replacement started, outside a rollout.
    pub(super) fn moves_allowed(
        &mut self,
        instances: &[Instance],
        slots: &Slots,
        desired: &Desired,
    ) -> u32 {
        let pace = desired.pace();
        let is_moving = |index: &Index| {
            let (copies, slot) = (at_index(instances, *index), slots.get(index));
            let is_being_left = |it: &Instance| it.serves_on() && it.leaving.is_some();
            if !desired.stops_first() && !copies.iter().any(is_being_left) {
                return false;
            }
            let (keeper, is_penalised) =
                (keeper(copies, desired), slot.is_some_and(|it| it.penalty().is_some()));
            let step = slot.and_then(|it| Some(&it.need.as_ref()?.step));

            // No deadline excuses a start that only we have yet to see to.
            let is_in_our_hands = step.map_or(!copies.iter().any(Instance::serves_on), |step| {
                matches!(step, Step::Queued | Step::Asked { .. } | Step::Placed { .. })
            });
            if desired.stops_first() && keeper.is_none() && !is_penalised && is_in_our_hands {
                return true;
            }
            let since = match keeper {
                Some(keeper) if self.is_healthy(keeper, desired) => None,
                Some(keeper) if matches!(keeper.fate, Fate::StopSent { .. }) => return true,
                Some(keeper) => Some(keeper.since),
                None => slot
                    .filter(|_| step.is_some() && !is_penalised)
                    .and_then(|it| Some(it.outage?.since)),
            };
            // One that is past its deadline has had its verdict too.
            let until = since.map(|at| at + pace.healthy_deadline).filter(|&at| self.now < at);
            until.inspect(|&at| self.wake_by(at)).is_some()
        };
        let moving = desired.indices().filter(is_moving).count() as u32;
        pace.max_parallel.of(desired.instances).saturating_sub(moving)
    }
}
