//! What becomes of an app's instances once a push is stored.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_api::{AppPlan, MAX_PLAN_ROWS, Outlook, PlannedStep, Stranded, Turnover};
use upkeep_controller_core::edit::{self, Edit, Patch};
use upkeep_model::{
    App, Index, Span, Version, Wait,
    rollout::{Conclusion, Stage},
};

use crate::{
    Snapshot, outlook_of,
    rehearsal::{Deed, Rehearsal},
};

/// No agent falls silent here, and the manager's echoes, which go by this, need not slow the clock.
const AGENT_TIMEOUT: Span = Span::secs(24 * 3600);
/// Longer than any wait of the manager's that is not the app's own to set.
const MARGIN: Span = Span::secs(60);

/// `pushed` has the apps as the pushes leave them. Each begins when the one before has settled.
pub fn push(
    mut snapshot: Snapshot,
    pushed: Vec<App>,
    is_out_of_time: &dyn Fn() -> bool,
) -> Vec<Turnover> {
    snapshot.config.agent_timeout = AGENT_TIMEOUT;
    let mut rehearsal = Rehearsal::new(snapshot, &BTreeSet::new(), is_out_of_time);
    pushed.into_iter().map(|app| play(&mut rehearsal, app)).collect()
}

fn play(rehearsal: &mut Rehearsal, mut app: App) -> Turnover {
    let (id, pace) = (app.id.clone(), app.spec.pace());
    let is_new_release = rehearsal.app(&id).is_none_or(|it| it.version() != app.version());
    let in_canary = |app: &App| app.rollout.as_ref().is_some_and(|it| it.stage == Stage::Canary);
    let patience = pace.healthy_deadline + pace.progress_deadline.unwrap_or_default() + MARGIN;
    let is_over = |it: &Rehearsal| it.is_quiet_for(patience) || it.setbacks.contains_key(&id);
    // A push is a word on what the app should be, so it takes the database brake off.
    app.lost_revision = app.lost_revision.min(app.revision);
    rehearsal.setbacks.remove(&id);
    rehearsal.store(app.clone());
    rehearsal.make_ready(&app);
    rehearsal.run_until(is_over);

    let mut promoted_in = None;
    let has_canaries_up = !rehearsal.is_cut_short && !rehearsal.setbacks.contains_key(&id);
    if let Some(mut waiting) = rehearsal.app(&id).filter(|it| has_canaries_up && in_canary(it))
        && edit::apply(Edit::Promote, &mut waiting, &mut Patch::new(), &rehearsal.domain).is_ok()
    {
        promoted_in = Some(rehearsal.round);
        rehearsal.store(waiting);
        rehearsal.run_until(is_over);
    }

    let waits = if rehearsal.is_cut_short { BTreeMap::new() } else { rehearsal.waits(&id) };
    let failure = rehearsal.setbacks.remove(&id).map(|setback| {
        rehearsal.conclude(&id, Conclusion::Failed(setback.clone()));
        match app.outgoing().filter(|_| pace.auto_revert) {
            Some((number, _)) => format!("{setback}; the app would go back to release {number}"),
            None => format!("{setback}; the rollout would halt"),
        }
    });
    let canaries = if is_new_release && in_canary(&app) { app.desired().canaries() } else { 0 };
    let deeds = rehearsal.deeds.remove(&id).unwrap_or_default();
    Turnover {
        stops_first: app.desired().stops_first(),
        waiting: grouped(waits),
        failure,
        is_cut_short: rehearsal.is_cut_short,
        ..in_batches(steps(deeds, app.version(), canaries), promoted_in)
    }
}

/// With their rounds. A start of the `current` release and a stop at its index are one step.
fn steps(deeds: Vec<Deed>, current: Option<Version>, canaries: u32) -> Vec<(u64, PlannedStep)> {
    let (mut steps, mut stops, mut canaries) = (Vec::new(), Vec::new(), 0..canaries);
    let mut replacements = BTreeMap::new();
    let blank =
        |index| PlannedStep { batch: 0, index, from: None, to: None, release: None, canary: false };
    for Deed { round, index, agent, started } in deeds {
        let Some(version) = started else {
            stops.push((round, index, agent));
            continue;
        };
        let is_current = current.as_ref() == Some(&version);
        replacements.extend(is_current.then_some((index, steps.len())));
        let (release, canary) = (version.release(), is_current && canaries.next().is_some());
        steps.push((round, PlannedStep { to: Some(agent), release, canary, ..blank(index) }));
    }
    for (round, index, agent) in stops {
        match replacements.remove(&index) {
            Some(at) => steps[at].1.from = Some(agent),
            None => steps.push((round, PlannedStep { from: Some(agent), ..blank(index) })),
        }
    }
    steps
}

fn in_batches(mut steps: Vec<(u64, PlannedStep)>, promoted_in: Option<u64>) -> Turnover {
    steps.sort_by_key(|(round, step)| (*round, step.index, step.release));
    let mut turnover = Turnover { promote_after: promoted_in.map(|_| 0), ..Turnover::default() };
    for batch in steps.chunk_by(|a, b| a.0 == b.0) {
        turnover.batches += 1;
        for (round, step) in batch {
            *match (&step.from, &step.to) {
                (Some(_), Some(_)) => &mut turnover.replaces,
                (None, _) => &mut turnover.starts,
                (_, None) => &mut turnover.stops,
            } += 1;
            if Some(*round) <= promoted_in {
                turnover.promote_after = Some(turnover.batches);
            }
            if turnover.steps.len() < MAX_PLAN_ROWS {
                turnover.steps.push(PlannedStep { batch: turnover.batches, ..step.clone() });
            }
        }
    }
    turnover
}

fn grouped(waits: BTreeMap<Index, Wait>) -> Vec<Stranded> {
    let mut groups: BTreeMap<String, Stranded> = BTreeMap::new();
    for (index, wait) in waits {
        let note = wait.to_string();
        let group = groups.entry(note.clone());
        group.or_insert(Stranded { indices: Vec::new(), wait, note }).indices.push(index);
    }
    groups.into_values().collect()
}

pub fn outlook(apps: &[AppPlan]) -> Outlook {
    let of = |app: &AppPlan| {
        let Some(turnover) = &app.instances else { return Outlook::Refused };
        let waits = turnover.waiting.iter().map(|it| outlook_of(&it.wait));
        let failure = turnover.failure.as_ref().map(|_| Outlook::NeedsAPerson);
        let cut_short = turnover.is_cut_short.then_some(Outlook::CutShort);
        waits.chain(failure).chain(cut_short).max().unwrap_or(Outlook::Fits)
    };
    apps.iter().map(of).max().unwrap_or(Outlook::Fits)
}
