//! The fleet's figures, kept up to date by each app that changes and never by a walk over all.

use std::collections::BTreeMap;

use upkeep_model::{AppState, Desired, Index, Runtime};

use crate::app::{Instance, Life, Need, Slot, Step, Tracked};

/// Each wanted index is one of running, starting, finished or missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub running: i32,
    pub starting: i32,
    pub finished: i32,
    pub missing: i32,
    /// Of the missing.
    pub flapping: i32,
    /// Of the missing, those that only the rate limit holds back.
    pub queued: i32,
    /// Starts that no controller has answered yet, whichever release they are of.
    pub unanswered: i32,
    /// Live instances that fill no index.
    pub extra: i32,
    /// Remains that agents still keep.
    pub crashed: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub apps: i64,
    pub started_apps: i64,
    pub instances: i64,
    pub started_instances: i64,
    /// Megabytes, times instances.
    pub memory: i64,
    pub started_memory: i64,
    pub census: Census,
}

#[derive(Debug, Default)]
pub struct Totals {
    pub all: Group,
    pub by_runtime: BTreeMap<Option<Runtime>, Group>,
}

impl Census {
    pub fn wanted(&self) -> i32 {
        self.running + self.starting + self.finished + self.missing
    }

    pub(crate) fn take(app: &Tracked, paused: bool) -> Census {
        let (instances, slots, desired) = (&app.instances, &app.slots, app.desired());
        let indices = instances.chunk_by(|a, b| a.index == b.index);
        let occupants = indices.map(|copies| app.occupant_among(copies[0].index, copies));
        let keepers = occupants
            .filter(|it| !it.slot.is_some_and(Slot::is_finished))
            .filter_map(|it| it.instance);
        let (filled, running) =
            keepers.fold((0, 0), |(n, ready), k| (n + 1, ready + i32::from(k.is_ready())));
        let instances_that =
            |test: fn(&Instance) -> bool| instances.iter().filter(|i| test(i)).count() as i32;
        let needs_that = |test: &dyn Fn(&Need) -> bool| {
            let is_shown = |&(&index, slot): &(&Index, &Slot)| {
                let shown = app.occupant(index);
                shown.instance.is_none() && shown.slot.is_some_and(|it| std::ptr::eq(it, slot))
            };
            let chosen = app.all_slots().filter(|(_, slot)| slot.need.as_ref().is_some_and(test));
            chosen.filter(is_shown).count() as i32
        };
        let finished = slots.values().filter(|slot| slot.is_finished()).count() as i32;
        Census {
            running,
            starting: filled - running,
            finished,
            missing: desired.map_or(0, Desired::wanted) as i32 - filled - finished,
            flapping: needs_that(
                &|need| matches!(need.step, Step::Penalised(it) if it.is_flapping()),
            ),
            queued: needs_that(&|need| {
                need.step == Step::Queued && app.restraint(need, paused).is_none()
            }),
            // Behind the database brake nothing times out, and they would count for ever.
            unanswered: app
                .needs()
                .filter(|it| app.ahead.is_none() && matches!(it.step, Step::Asked { .. }))
                .count() as i32,
            extra: instances_that(Instance::is_alive) - filled,
            crashed: instances_that(|instance| matches!(instance.life, Life::Crashed(_))),
        }
    }

    fn add(&mut self, other: &Census, sign: i32) {
        self.running += sign * other.running;
        self.starting += sign * other.starting;
        self.finished += sign * other.finished;
        self.missing += sign * other.missing;
        self.flapping += sign * other.flapping;
        self.queued += sign * other.queued;
        self.unanswered += sign * other.unanswered;
        self.extra += sign * other.extra;
        self.crashed += sign * other.crashed;
    }
}

impl Group {
    fn add(&mut self, app: &Tracked, sign: i32) {
        self.census.add(&app.census, sign);
        let Some(desired) = app.desired().filter(|d| d.state != AppState::Deleted) else { return };
        let apps = i64::from(sign);
        let instances = apps * i64::from(desired.instances);
        let memory = instances * desired.needs.memory.map_or(0, |size| i64::from(size.0));
        self.apps += apps;
        self.instances += instances;
        self.memory += memory;
        if desired.state == AppState::Started {
            self.started_apps += apps;
            self.started_instances += instances;
            self.started_memory += memory;
        }
    }
}

impl Totals {
    pub(crate) fn add(&mut self, app: &Tracked) {
        self.count(app, 1);
    }

    pub(crate) fn remove(&mut self, app: &Tracked) {
        self.count(app, -1);
    }

    fn count(&mut self, app: &Tracked, sign: i32) {
        self.all.add(app, sign);
        let runtime = app.desired().and_then(|desired| desired.needs.runtime.clone());
        let group = self.by_runtime.entry(runtime.clone()).or_default();
        group.add(app, sign);
        if runtime.is_some() && *group == Group::default() {
            self.by_runtime.remove(&runtime);
        }
    }
}
