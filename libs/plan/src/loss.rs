//! What follows when agents fall silent together and stay so.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use upkeep_api::{LossPlan, MAX_PLAN_ROWS, Outlook, PlannedMove};
use upkeep_model::{AgentId, App, AppId, Index, SlotState, Span, Wait};
use upkeep_protocol::{AppView, InstanceView, OperatorOrder};

use crate::{Snapshot, outlook_of, rehearsal::Rehearsal};

/// Once an agent is given up, whatever does not wait is started at once.
const AFTERMATH: Span = Span::secs(1);

type Moves = BTreeMap<AppId, BTreeMap<Index, PlannedMove>>;

/// `lost` are agents on the snapshot's roster.
pub fn lose(
    snapshot: Snapshot,
    lost: BTreeSet<AgentId>,
    is_out_of_time: &dyn Fn() -> bool,
) -> LossPlan {
    let mut moves: Moves = snapshot
        .apps
        .iter()
        .map(|(app, view)| (app.id.clone(), struck(app, view, &lost)))
        .collect();
    let dark = snapshot.apps.iter().filter(|(_, view)| goes_dark(view, &lost));
    let not_serving = BTreeSet::from_iter(dark.map(|(app, _)| app.name.clone()));

    let mut rehearsal = Rehearsal::new(snapshot, &lost, is_out_of_time);
    let are_given_up = |it: &Rehearsal| lost.is_subset(&it.given_up);
    rehearsal.run_until(|it| it.brake.is_some() || are_given_up(it));
    // Each wait is noted and then ended as an operator would, to see what comes after it.
    rehearsal.order(OperatorOrder::ReleaseSilence);
    rehearsal.run_until(are_given_up);
    note_waits(&mut rehearsal, &mut moves, |it, wait| {
        it.wait = Some(wait).filter(|wait| !matches!(wait, Wait::Room(_)))
    });
    if moves.values().flat_map(BTreeMap::values).any(|it| it.wait.is_some()) {
        lost.iter().for_each(|agent| rehearsal.order(OperatorOrder::DeclareDead(agent.clone())));
        rehearsal.resume_healing();
    }
    rehearsal.run_until(|it| it.is_quiet_for(AFTERMATH));
    note_waits(&mut rehearsal, &mut moves, |it, wait| it.stuck = Some(wait));

    for (app, deeds) in std::mem::take(&mut rehearsal.deeds) {
        for deed in deeds.into_iter().filter(|it| it.started.is_some()) {
            if let Some(it) = moves.get_mut(&app).and_then(|it| it.get_mut(&deed.index)) {
                it.to.get_or_insert(deed.agent);
                it.stuck = None;
            }
        }
    }
    let mut moves = Vec::from_iter(moves.into_values().flat_map(BTreeMap::into_values));
    let is_cut_short = rehearsal.is_cut_short;
    let instances = moves.len() as u32;
    moves.retain(|it| !is_cut_short || it.to.is_some() || it.wait.is_some());
    moves.sort_by_cached_key(|it| (Reverse((outlook(it), it.wait.is_some())), it.app.clone()));
    let count = |test: fn(&PlannedMove) -> bool| moves.iter().filter(|it| test(it)).count() as u32;
    let least = if is_cut_short { Outlook::CutShort } else { Outlook::Fits };
    LossPlan {
        outlook: moves.iter().map(outlook).fold(least, Outlook::max),
        agents: lost.into_iter().collect(),
        brake: rehearsal.brake,
        instances,
        moving: count(|it| it.wait.is_none() && it.to.is_some()),
        waiting: count(|it| it.wait.is_some()),
        not_fitting: count(|it| matches!(it.stuck, Some(Wait::Room(_)))),
        moves: moves.into_iter().take(MAX_PLAN_ROWS).collect(),
        not_serving: not_serving.into_iter().collect(),
        is_cut_short,
    }
}

fn staying(view: &AppView) -> impl Iterator<Item = (Index, &InstanceView)> {
    let all = view.slots.iter().chain(&view.extras).filter(|it| it.state != SlotState::Stopping);
    all.filter_map(|it| Some((it.index, it.instance.as_ref()?)))
}

fn struck(app: &App, view: &AppView, lost: &BTreeSet<AgentId>) -> BTreeMap<Index, PlannedMove> {
    let on_lost = staying(view).filter_map(|(index, instance)| {
        let (app, from) = (app.name.clone(), lost.get(instance.agent.as_ref()?)?.clone());
        Some((index, PlannedMove { app, index, from, wait: None, to: None, stuck: None }))
    });
    on_lost.collect()
}

fn goes_dark(view: &AppView, lost: &BTreeSet<AgentId>) -> bool {
    let mut serving = staying(view).filter(|(_, it)| it.ready).peekable();
    serving.peek().is_some()
        && serving.all(|(_, it)| it.agent.as_ref().is_some_and(|agent| lost.contains(agent)))
}

fn note_waits(rehearsal: &mut Rehearsal, moves: &mut Moves, note: fn(&mut PlannedMove, Wait)) {
    if rehearsal.is_cut_short {
        return;
    }
    for (app, moves) in moves {
        for (index, wait) in rehearsal.waits(app) {
            moves.entry(index).and_modify(|it| note(it, wait));
        }
    }
}

fn outlook(planned: &PlannedMove) -> Outlook {
    planned.wait.iter().chain(&planned.stuck).map(outlook_of).max().unwrap_or(Outlook::Fits)
}
