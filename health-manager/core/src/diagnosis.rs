//! What is wrong, and with which apps.
//!
//! People ask this most while the manager is busiest. So the rules keep a set of the apps that have
//! anything unusual about them, and no answer walks the healthy rest.

use std::mem::{Discriminant, discriminant};

use upkeep_model::{
    AppId, Hold, Index, SlotState, Span, Time, Wait,
    rollout::{Setback, Stage},
};
use upkeep_protocol::{Alike, Diagnosis, SlotView, Troubled};

use crate::{
    Manager,
    app::{Instance, Slot, Step, Tracked},
    rollout::Turn,
    views::{asked_for, extras_at, tally},
};

/// What indices must share to be told of in one breath.
#[derive(PartialEq)]
struct Symptoms {
    state: SlotState,
    wait: Option<Discriminant<Wait>>,
    hold: Option<Hold>,
    has_process: bool,
    has_concern: bool,
    is_condemned: bool,
    is_misdirected: bool,
    is_shaky: bool,
    is_unheard: bool,
}

/// The worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    Down,
    Ailing,
    Changing,
    Paused,
}

impl Tracked {
    pub fn is_unusual(&self) -> bool {
        self.census.running != self.desired().map_or(0, asked_for) as i32
            || self.census.extra > 0
            || !self.slots.is_empty()
            || self.progress.is_some()
            || self.ahead.is_some()
            || self.desired().is_some_and(|desired| desired.paused)
            || self.instances.iter().any(|it| it.health().is_some())
    }

    fn gravity(&self, now: Time) -> Option<Gravity> {
        let (desired, census) = (self.desired()?, &self.census);
        let is_stuck = |(_, slot): (_, &Slot)| {
            let step = slot.need.as_ref().map(|need| &need.step);
            let moves = matches!(step, None | Some(Step::Queued | Step::Placed { .. }));
            !moves && !slot.has_succeeded()
        };
        let is_ailing = |it: &Instance| {
            let crashes = self.slots.get(&it.index).map_or(0, |slot| slot.history.failures());
            let restarts = it.health().map_or(0, |it| it.condition.restarts);
            let is_shaky = crashes.saturating_add(restarts) >= Setback::CRASHES_THAT_FAIL
                && now.since(it.since) < SlotView::STEADY_AFTER;
            it.is_alive() && (is_shaky || it.has(|it| it.concern.is_some()))
        };
        let ails = self.ahead.is_some()
            || asked_for(desired) > desired.wanted()
            || desired.stage() == Some(Stage::Halted)
            || self.all_slots().any(is_stuck)
            || self.instances.iter().any(is_ailing);
        let changes =
            census.missing + census.starting + census.extra > 0 || desired.outgoing().is_some();
        match () {
            _ if ails && census.running == 0 => Some(Gravity::Down),
            _ if ails => Some(Gravity::Ailing),
            _ if changes => Some(Gravity::Changing),
            _ => desired.paused.then_some(Gravity::Paused),
        }
    }

    fn rollout_deadline(&self) -> Option<Time> {
        let (progress, pace) = (self.progress.as_ref()?, self.desired()?.pace());
        let begun = progress.turns.values().filter_map(|turn| match turn {
            Turn::Open { since } => Some(*since),
            Turn::Unhealthy => Some(progress.advanced_at),
            Turn::Healthy => None,
        });
        let first = begun.min()?;
        let stalled_at = pace.progress_deadline.map(|limit| progress.advanced_at + limit);
        Some(stalled_at.unwrap_or(first + pace.healthy_deadline))
    }
}

impl Manager {
    pub(crate) fn unusual_apps(&self) -> impl Iterator<Item = (&AppId, &Tracked)> {
        self.unusual.iter().filter_map(|id| Some((id, self.apps.get(id)?)))
    }

    pub(crate) fn troubled(&self, now: Time, owner: Option<&str>) -> Troubled {
        let is_asked_for = |(_, app): &(_, &Tracked)| {
            app.desired().is_some_and(|it| it.exists() && owner.is_none_or(|own| own == &*it.owner))
        };
        let ranked = self.unusual_apps().filter(is_asked_for);
        let mut ranked =
            Vec::from_iter(ranked.filter_map(|(id, app)| Some((app.gravity(now)?, id))));
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        let worst = ranked.iter().take(Troubled::LISTED).map(|(_, id)| (*id).clone());
        Troubled { apps: worst.collect(), count: ranked.len() as u32 }
    }

    pub(crate) fn diagnose(&self, now: Time, app: &Tracked) -> Diagnosis {
        let Some(desired) = app.desired() else { return Diagnosis::default() };
        let slots =
            (0..asked_for(desired)).filter_map(|index| self.view_of_slot(now, app, Index(index)));
        let filled = app.instances.chunk_by(|a, b| a.index == b.index);
        let extras = filled.flat_map(|copies| extras_at(now, app, copies[0].index));
        let mut slots = self.group(now, slots);
        slots.retain(|it| it.unheard || !is_well(&it.sample));
        Diagnosis {
            version: desired.version.clone(),
            tally: tally(app),
            rolled: app.progress.as_ref().map_or(0, |progress| progress.healthy()),
            deadline: app.rollout_deadline().map(|at| at.since(now)),
            slots,
            extras: self.group(now, extras),
        }
    }

    fn group(&self, now: Time, views: impl Iterator<Item = SlotView>) -> Vec<Alike> {
        let mut groups: Vec<(Symptoms, Alike)> = Vec::new();
        for view in views {
            let symptoms = self.symptoms(now, &view);
            let Some((_, alike)) = groups.iter_mut().find(|(known, _)| *known == symptoms) else {
                let (indices, unheard) = (vec![view.index], symptoms.is_unheard);
                groups.push((symptoms, Alike { sample: view, indices, count: 1, unheard }));
                continue;
            };
            alike.count += 1;
            if alike.indices.len() < Alike::LISTED {
                alike.indices.push(view.index);
            }
            if urgency(&view) > urgency(&alike.sample) {
                alike.sample = view;
            }
        }
        groups.into_iter().map(|(_, alike)| alike).collect()
    }

    fn symptoms(&self, now: Time, view: &SlotView) -> Symptoms {
        let instance = view.instance.as_ref();
        let agent = instance.and_then(|it| it.agent.as_ref());
        let timeout = self.config.agent_timeout;
        Symptoms {
            state: view.state,
            wait: view.wait.as_ref().map(discriminant),
            hold: view.hold,
            has_process: instance.is_some_and(|it| it.pid.is_some()),
            has_concern: view.has(|it| it.concern.is_some()),
            is_condemned: view.has(|it| it.condemned),
            is_misdirected: view.has(|it| it.misdirected),
            is_shaky: view.is_shaky(),
            is_unheard: agent.is_some_and(|id| self.agents.is_silent(id, now, timeout)),
        }
    }
}

fn is_well(view: &SlotView) -> bool {
    let runs = view.state == SlotState::Running
        && !view.is_shaky()
        && !view.has(|it| it.concern.is_some())
        && matches!(view.hold, None | Some(Hold::AwaitsTurn));
    runs || view.state == SlotState::Succeeded
}

fn urgency(view: &SlotView) -> impl Ord + use<> {
    let remaining = view.wait.as_ref().and_then(Wait::remaining);
    (std::cmp::Reverse(remaining), view.instance.as_ref().map_or(Span::ZERO, |it| it.age))
}
