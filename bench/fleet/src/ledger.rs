//! Which indices we have emptied, so that each repair can be timed and any other start noticed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use serde::Serialize;
use upkeep_model::{AppId, Index};
use upkeep_protocol::{Entry, Op, Request};

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Crash,
    Silence,
}

struct Gap {
    cause: Cause,
    since: Duration,
    is_requested: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// Those that were whole at the start and have not been broken. Only they are judged.
    pub sound_apps: HashSet<AppId>,
    gaps: HashMap<(AppId, Index), Gap>,
    pub counts: Counts,
    pub timings: Timings,
}

#[derive(Clone, Default, Serialize)]
pub struct Counts {
    pub crashed: u64,
    pub lost: u64,
    /// Of those two.
    pub unreplaced: usize,
    /// STARTs for an index that was full, or that had one on its way.
    pub needless_requests: u64,
    /// Instances started at an index that was full.
    pub needless_starts: u64,
    pub stops: usize,
    /// Messages for agents that we cannot read or do not simulate, by their last word.
    pub unheeded: BTreeMap<String, u64>,
}

/// In seconds.
#[derive(Default, Serialize)]
pub struct Timings {
    exit_to_request: Vec<f64>,
    exit_to_start: Vec<f64>,
    silence_to_first_request: Option<f64>,
    silence_to_last_start: Option<f64>,
    /// The most that we were behind our own schedule.
    pub lag: f64,
}

impl Ledger {
    pub fn counts(&self) -> Counts {
        Counts { unreplaced: self.gaps.len(), ..self.counts.clone() }
    }

    pub fn stop_judging(&mut self, app: &AppId) {
        self.sound_apps.remove(app);
        self.gaps.retain(|(of, _), _| of != app);
    }

    pub fn vacate(&mut self, now: Duration, entry: &Entry, cause: Cause) {
        if self.sound_apps.contains(&entry.droplet) {
            let gap = Gap { cause, since: now, is_requested: false };
            self.gaps.insert((entry.droplet.clone(), entry.index), gap);
            match cause {
                Cause::Crash => self.counts.crashed += 1,
                Cause::Silence => self.counts.lost += 1,
            }
        }
    }

    pub fn note_request(&mut self, now: Duration, request: &Request) {
        if request.op != Op::Start || !self.sound_apps.contains(&request.droplet) {
            return;
        }
        for &index in &request.indices {
            let gap = self.gaps.get_mut(&(request.droplet.clone(), index));
            let Some(gap) = gap.filter(|gap| !gap.is_requested) else {
                self.counts.needless_requests += 1;
                continue;
            };
            gap.is_requested = true;
            let took = (now - gap.since).as_secs_f64();
            match gap.cause {
                Cause::Crash => self.timings.exit_to_request.push(took),
                Cause::Silence => _ = self.timings.silence_to_first_request.get_or_insert(took),
            }
        }
    }

    pub fn note_start(&mut self, now: Duration, app: &AppId, index: Index) {
        let Some(gap) = self.gaps.remove(&(app.clone(), index)) else {
            self.counts.needless_starts += u64::from(self.sound_apps.contains(app));
            return;
        };
        let took = (now - gap.since).as_secs_f64();
        match gap.cause {
            Cause::Crash => self.timings.exit_to_start.push(took),
            Cause::Silence => self.timings.silence_to_last_start = Some(took),
        }
    }
}
