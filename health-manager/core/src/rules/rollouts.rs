//! Whose turn it is in a rollout, what each turn comes to, and when the whole is over.

use std::collections::BTreeSet;

use upkeep_model::{
    Desired, Exit, Index, Penalty, Span, StartReason, Time, Wait, excerpt,
    rollout::{Conclusion, Setback, SetbackKind, Stage},
};
use upkeep_protocol::{Mandate, Op};

use super::Pass;
use crate::{
    Stored,
    app::{Instance, Life, Sender, Slot, Slots, Step, at_index, keeper, slot_at},
    rollout::{Progress, Turn},
};

const CONCLUSION_REPEAT: Span = Span::secs(1);
const PROBATION: u32 = 3;

impl Pass<'_> {
    /// A turn that has missed its deadline stays so. One that was healthy opens again if it relapses.
    pub(super) fn judge_turns(
        &mut self,
        instances: &[Instance],
        slots: &Slots,
        progress: &mut Progress,
        desired: &Desired,
    ) {
        let owed = slots.iter().filter(|(_, it)| it.need.is_some() || it.has_record());
        let begun = instances.iter().filter(|it| it.is_current(desired)).map(|it| it.index);
        for index in begun.chain(owed.map(|(index, _)| *index)) {
            progress.turns.entry(index).or_insert(Turn::Open { since: self.now });
        }
        for (&index, turn) in &mut progress.turns {
            let copies = at_index(instances, index);
            if *turn == Turn::Healthy
                && !copies.iter().any(|it| it.is_current(desired) && it.is_ready())
            {
                (*turn, progress.advanced_at) = (Turn::Open { since: self.now }, self.now);
            }
            let Turn::Open { since } = *turn else { continue };
            // One whose kill is held is still ready, and must not keep the turn open for ever.
            match keeper(copies, desired).filter(|it| it.is_ready() && !it.has(|it| it.condemned)) {
                Some(keeper) if self.has_earned_trust(keeper, slot_at(slots, index), desired) => {
                    (*turn, progress.advanced_at) = (Turn::Healthy, self.now);
                }
                // An outage of our own is not the release's fault, so only time spent listening counts.
                None if self.is_silent_for(Some(since), desired.pace().healthy_deadline) => {
                    *turn = Turn::Unhealthy;
                }
                _ => {}
            }
        }
    }

    /// One that has lasted `min_healthy` and then crashed has shown that to be too short.
    fn has_earned_trust(
        &mut self,
        keeper: &Instance,
        slot: Option<&Slot>,
        desired: &Desired,
    ) -> bool {
        let has_crashed =
            slot.is_some_and(|it| it.history.failures() > 0) || keeper.has(|it| it.restarts > 0);
        let probation =
            if has_crashed { desired.pace().min_healthy * PROBATION } else { Span::ZERO };
        self.is_healthy(keeper, desired) && self.has_lasted(keeper, probation)
    }

    /// Heals the outgoing release where it still serves, and takes its instances out of `instances`.
    pub(super) fn keep_outgoing_up(
        &mut self,
        instances: &mut Vec<Instance>,
        progress: &mut Progress,
        desired: &Desired,
        outgoing: &Desired,
    ) -> Vec<Instance> {
        let mut slots = std::mem::take(&mut progress.outgoing_slots);
        let (has_had_its_turn, taken) =
            (progress.handed_over(desired), taken_by_a_third(instances, desired, outgoing));
        let is_handed_over = move |index| has_had_its_turn(index) || taken.contains(&index);
        slots.retain(|&index, _| !is_handed_over(index));
        let is_its = |it: &mut Instance| it.is_current(outgoing) && !is_handed_over(it.index);
        let mut own: Vec<_> = instances.extract_if(.., is_its).collect();
        let is_served = |index| {
            let serves = |it: &Instance| it.is_ready() || it.is_alive() && !it.is_current(desired);
            at_index(instances, index).iter().any(|it| serves(it) && it.leaving.is_none())
        };
        let is_its_concern = |&index: &Index| {
            !is_handed_over(index) && (slots.contains_key(&index) || !is_served(index))
        };
        let indices: Vec<_> = desired.indices().filter(is_its_concern).collect();
        drop(is_handed_over);

        // A slot's record is the current release's.
        self.stores_slots = false;
        self.heal(&mut own, &mut slots, Some(outgoing), indices);
        self.stop_extras(&mut own, &slots, &Stored::Here(outgoing.clone()));
        self.stores_slots = true;
        progress.outgoing_slots = slots;
        own
    }

    pub(super) fn advance(
        &mut self,
        instances: &[Instance],
        slots: &mut Slots,
        progress: &mut Progress,
        desired: &Desired,
    ) {
        let conclusion = match desired.stage() {
            _ if self.leading.is_none() || desired.wanted() == 0 => None,
            None | Some(Stage::Halted) => None,
            Some(Stage::Cold) => {
                let mut current = instances.iter().filter(|it| it.is_current(desired));
                current
                    .any(|it| self.has_lasted(it, desired.settling()))
                    .then_some(Conclusion::Proven)
            }
            Some(Stage::Canary | Stage::Rolling) => {
                let setback = self.setback(instances, slots, progress, desired);
                if setback.is_none() {
                    self.give_turns(instances, slots, progress, desired);
                }
                let is_over = progress.healthy() == desired.wanted()
                    && !progress.awaits_promotion(desired)
                    && !instances.iter().any(|it| is_leftover(it, desired));
                setback.map(Conclusion::Failed).or(is_over.then_some(Conclusion::Proven))
            }
        };
        let Some(conclusion) = conclusion else { return };
        if progress.concluded_at.is_none_or(|at| at + CONCLUSION_REPEAT <= self.now) {
            progress.concluded_at = Some(self.now);
            let mandate = Mandate { conclusion: Some(conclusion), ..Mandate::default() };
            self.request(Op::Conclude, Some(desired), Vec::new(), mandate);
        }
        progress.concluded_at.into_iter().for_each(|at| self.wake_by(at + CONCLUSION_REPEAT));
    }

    fn give_turns(
        &mut self,
        instances: &[Instance],
        slots: &mut Slots,
        progress: &mut Progress,
        desired: &Desired,
    ) {
        let (limit, mut busy) = match progress.awaits_promotion(desired) {
            true => (desired.canaries(), progress.turns.len() as u32),
            false => (
                desired.pace().max_parallel.of(desired.instances),
                progress.count(|turn| turn != Turn::Healthy),
            ),
        };
        let is_blocked = progress.count(|turn| turn == Turn::Unhealthy) > 0;
        // To stop first, we have to know what else is down.
        let knows_enough = progress.is_witnessed && !desired.stops_first();
        if busy >= limit || is_blocked || !(knows_enough || self.trusts_its_view(Some(desired))) {
            return;
        }
        let is_sound = |&index: &Index| {
            let mut staying = at_index(instances, index).iter().filter(|it| it.leaving.is_none());
            staying.any(|it| {
                if desired.stops_first() { self.is_healthy(it, desired) } else { it.is_ready() }
            })
        };
        let (sound, mut shaky): (Vec<_>, Vec<_>) = desired.indices().partition(is_sound);
        shaky.sort_by_key(|&index| at_index(instances, index).iter().any(Instance::is_ready));
        // With no surge, an index that is down for any reason leaves less to spare.
        let has_relapsed = |index: &&Index| progress.turns.get(index) == Some(&Turn::Healthy);
        if desired.stops_first() && !progress.awaits_promotion(desired) {
            busy += shaky.iter().filter(has_relapsed).count() as u32;
        }
        // First those that have nothing to lose, or have to move anyway.
        let waiting = shaky.into_iter().chain(sound).filter(|it| !progress.turns.contains_key(it));
        for index in Vec::from_iter(waiting.take(limit.saturating_sub(busy) as usize)) {
            progress.turns.insert(index, Turn::Open { since: self.now });
            let why = StartReason::NewRelease { release: desired.release() };
            slots.entry(index).or_default().owe(self.now, why);
        }
    }

    fn setback(
        &mut self,
        instances: &[Instance],
        slots: &Slots,
        progress: &Progress,
        desired: &Desired,
    ) -> Option<Setback> {
        let pace = desired.pace();
        let is_at_rest = progress.count(|turn| turn != Turn::Healthy) == 0;
        let is_stalled = pace.progress_deadline.is_some_and(|limit| {
            !is_at_rest && self.is_silent_for(Some(progress.advanced_at), limit)
        });
        progress.turns.iter().find_map(|(&index, &turn)| {
            let copies = at_index(instances, index).iter().filter(|it| it.is_current(desired));
            let slot = slots.get(&index);
            let restarts = copies.clone().filter_map(|it| Some(it.health()?.condition.restarts));
            let times = slot.map_or(0, |it| it.history.failures()).max(restarts.max().unwrap_or(0));
            let last_exit = last_exit(copies.clone());
            let is_hopeless = slot.and_then(|slot| slot.penalty()) == Some(Penalty::GaveUp)
                || times > 0 && matches!(last_exit.map(Exit::cause), Some(Exit::NeverReady { .. }));
            let kind = match (turn, pace.progress_deadline) {
                _ if times >= Setback::CRASHES_THAT_FAIL || is_hopeless => {
                    SetbackKind::Crashed { times }
                }
                (Turn::Unhealthy, None) => {
                    SetbackKind::NotHealthy { within: pace.healthy_deadline }
                }
                (Turn::Unhealthy | Turn::Open { .. }, Some(within)) if is_stalled => {
                    SetbackKind::NotHealthy { within }
                }
                _ => return None,
            };
            let concern = copies.filter_map(|it| it.health()?.condition.concern.clone()).next();
            let no_room = slot.and_then(|slot| match &slot.need.as_ref()?.step {
                Step::Blocked { why, .. } => Some(Wait::Room(why.clone()).to_string()),
                _ => None,
            });
            let detail = concern.or(no_room).or(last_exit.map(Exit::to_string));
            Some(Setback { index, kind, detail: detail.as_deref().map(excerpt) })
        })
    }
}

/// One on a silent agent is lost in time, and a baseline DEA never says that it is stopping.
fn is_leftover(instance: &Instance, desired: &Desired) -> bool {
    instance.is_alive()
        && instance.sender == Sender::Ours
        && !instance.is_stopping()
        && !instance.is_current(desired)
}

fn last_exit<'a>(copies: impl Iterator<Item = &'a Instance>) -> Option<&'a Exit> {
    let crashes = copies.filter_map(|copy| match &copy.life {
        Life::Crashed(crash) if crash.exit != Exit::default() => Some((copy.since, &crash.exit)),
        _ => None,
    });
    crashes.max_by_key(|(at, _): &(Time, _)| *at).map(|(_, exit)| exit)
}

/// Where a superseded release serves, and a copy of the outgoing one could only wait to launch.
/// A revert would find that copy in place, and stop what serves out of turn.
fn taken_by_a_third(
    instances: &[Instance],
    desired: &Desired,
    outgoing: &Desired,
) -> BTreeSet<Index> {
    let serves =
        |it: &Instance| it.is_ready() && !it.is_current(desired) && !it.is_current(outgoing);
    let is_launched =
        |it: &Instance| it.is_alive() && it.is_current(outgoing) && !it.has(|it| it.uncleared);
    let by_index = instances.chunk_by(|a, b| a.index == b.index).filter(|_| outgoing.at_most_one);
    let taken =
        by_index.filter(|copies| copies.iter().any(serves) && !copies.iter().any(is_launched));
    taken.map(|copies| copies[0].index).collect()
}
