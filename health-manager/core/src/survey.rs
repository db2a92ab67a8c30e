//! Figures that are found when somebody asks, so that no app has to carry them. Only unusual apps
//! can add to them.

use std::collections::BinaryHeap;

use upkeep_model::{AppState, Hold, Penalty, spec::AppName};

use crate::{
    Census, Manager,
    app::{Fate, Step, Tracked},
};

/// To fill the room that troubled apps leave.
const USUAL_APPS_CONSIDERED: usize = 2000;

#[derive(Debug, Default)]
pub struct Survey<'a> {
    /// The most troubled first.
    pub apps: Vec<AppFigures<'a>>,
    /// Missing indices that no agent can take.
    pub no_room: usize,
    pub given_up: usize,
    /// Instances that the database cannot account for, and that wait for an operator.
    pub held: usize,
    /// Indices that wait for a silent agent to confirm that their last copy is gone.
    pub unconfirmed: usize,
    pub paused_apps: usize,
}

#[derive(Debug)]
pub struct AppFigures<'a> {
    pub name: &'a AppName,
    pub census: Census,
    /// Those that still count towards back-off.
    pub recent_crashes: u32,
}

/// The worst first. Apps are ranked by kind and not by amount, and then by id, so that the same
/// ones are chosen from one survey to the next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    NothingReady,
    Short,
    CrashedLately,
    Unsettled,
    Healthy,
    Idle,
}

impl Manager {
    /// Describes at most `limit` apps.
    pub fn survey(&self, limit: usize) -> Survey<'_> {
        let mut survey = Survey::default();
        let mut chosen = BinaryHeap::new();
        let usual = self.apps.iter().take(USUAL_APPS_CONSIDERED.max(limit));
        let usual = usual.filter(|(id, _)| !self.unusual.contains(id));
        for (id, app) in self.unusual_apps().chain(usual) {
            survey.count_waits(app);
            if app.desired().is_some_and(|desired| desired.state != AppState::Deleted) {
                let rank = (condition(app), id);
                if chosen.len() < limit {
                    chosen.push(rank);
                } else if let Some(mut last) = chosen.peek_mut().filter(|last| rank < **last) {
                    *last = rank;
                }
            }
        }
        let chosen = chosen.into_sorted_vec().into_iter().map(|(_, id)| &self.apps[id]);
        survey.apps.extend(chosen.filter_map(|app| {
            let (name, census) = (&app.desired()?.name, app.census);
            Some(AppFigures { name, census, recent_crashes: recent_crashes(app) })
        }));
        survey
    }
}

impl Survey<'_> {
    fn count_waits(&mut self, app: &Tracked) {
        for need in app.needs() {
            self.no_room += usize::from(matches!(need.step, Step::Blocked { .. }));
            self.unconfirmed += usize::from(matches!(need.step, Step::Unconfirmed(_)));
            self.given_up += usize::from(matches!(
                need.step,
                Step::Penalised(Penalty::GaveUp | Penalty::Failed)
            ));
        }
        self.paused_apps += usize::from(app.desired().is_some_and(|desired| desired.paused));
        if app.census.extra > 0 || app.ahead.is_some() {
            let fates = app.instances.iter().filter(|i| i.is_alive()).map(|i| i.fate);
            let is_held =
                |fate: &_| matches!(fate, Fate::Held(Hold::OtherCluster | Hold::NewerThanDatabase));
            self.held += fates.filter(is_held).count();
        }
    }
}

fn recent_crashes(app: &Tracked) -> u32 {
    app.all_slots().map(|(_, slot)| slot.history.failures()).fold(0, u32::saturating_add)
}

fn condition(app: &Tracked) -> Condition {
    let census = &app.census;
    let unfinished = census.wanted() - census.finished;
    match census.running {
        0 if unfinished > 0 => Condition::NothingReady,
        ready if ready < unfinished => Condition::Short,
        _ if recent_crashes(app) > 0 => Condition::CrashedLately,
        _ if census.extra > 0 => Condition::Unsettled,
        0 => Condition::Idle,
        _ => Condition::Healthy,
    }
}
