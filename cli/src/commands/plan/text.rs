//! A plan in words. No list is longer than a screen; `--json` has more.

use std::fmt::Display;

use serde_json::Value;
use upkeep_api::{
    AppPlan, Braking, FieldChange, FilesChange, LossPlan, Outlook, PlannedMove, PlannedStep,
    PushEffect, PushPlan, Turnover,
};
use upkeep_model::{Wait, count, excerpt};

const LINES: usize = 40;
const NAMES: usize = 10;

pub fn of_pushes(plan: &PushPlan) -> Vec<String> {
    let apps = plan.apps.iter().flat_map(|app| [of_app(app), vec![String::new()]].concat());
    apps.chain([verdict(plan.outlook)]).collect()
}

fn of_app(app: &AppPlan) -> Vec<String> {
    let (name, release) = (&app.name, app.release.unwrap_or_default());
    let mut lines = vec![match app.effect {
        PushEffect::NewApp => format!("{name}: a new app"),
        PushEffect::NewRelease => format!("{name}: a new release, number {release}"),
        PushEffect::InPlace => format!("{name}: changed in place, and still at release {release}"),
        PushEffect::Unchanged => format!("{name}: unchanged, and still at release {release}"),
        PushEffect::Refused => format!("{name}: the push would be refused"),
    }];
    lines.extend(app.files.map(|files| match files {
        FilesChange::New => "  files: new".into(),
        FilesChange::Changed => "  files: changed".into(),
        FilesChange::Unchanged => "  files: unchanged".into(),
    }));
    lines.extend(first(app.changes.iter().map(of_change), app.changes.len()));
    lines.extend(app.refusals.iter().map(|it| format!("Refused: {it}")));
    lines.extend(app.instances.iter().flat_map(of_turnover));
    lines.extend(app.assumptions.iter().map(|it| format!("Assumed: {it}.")));
    lines
}

fn of_change(FieldChange { field, old, new }: &FieldChange) -> String {
    let shown = |value: &Option<Value>| match value {
        None => "(not set)".into(),
        Some(Value::String(text)) if !text.is_empty() && *text == excerpt(text) => text.clone(),
        Some(other) => excerpt(&other.to_string()),
    };
    format!("  {field}: {} → {}", shown(old), shown(new))
}

fn of_turnover(it: &Turnover) -> Vec<String> {
    let counts = [("starts", it.starts), ("replaces", it.replaces), ("stops", it.stops)];
    let done = counts.iter().filter(|(_, n)| *n > 0);
    let done = Vec::from_iter(done.map(|(verb, n)| format!("{verb} {}", count(*n, "instance"))));
    let batches = if it.batches > 1 { format!(", in {} batches", it.batches) } else { "".into() };
    let order = match it.stops_first {
        _ if it.replaces == 0 => "",
        true => ". Each old one stops first",
        false => ". Each old one stops once its replacement is healthy (surge)",
    };
    let mut lines = vec![match done.is_empty() {
        true => "It starts and stops nothing.".into(),
        false => format!("It {}{batches}{order}:", done.join(", ")),
    }];
    let all = (it.starts + it.replaces + it.stops) as usize;
    lines.extend(first(it.steps.iter().map(of_step), all));
    lines.extend(it.promote_after.map(|batch| match batch {
        0 => "The rollout waits for `upkeep promote` first.".into(),
        _ => format!("After batch {batch} the rollout waits for `upkeep promote`."),
    }));
    let waiting = it.waiting.iter().map(|it| {
        let does = if matches!(it.wait, Wait::Room(_)) { "Does not fit" } else { "Waits" };
        let noun = if it.indices.len() == 1 { "index" } else { "indices" };
        format!("{does}: {noun} {}: {}", list(&it.indices), it.note)
    });
    lines.extend(first(waiting, it.waiting.len()));
    lines.extend(it.failure.iter().map(|why| format!("The rollout would fail: {why}.")));
    lines
}

fn of_step(PlannedStep { batch, index, from, to, release, canary }: &PlannedStep) -> String {
    let release = release.unwrap_or_default();
    let what = match (from, to) {
        (Some(from), Some(to)) => format!("replace index {index}: {from} → {to}"),
        (None, Some(to)) => format!("start index {index} on {to}, at release {release}"),
        (Some(from), None) => format!("stop index {index} on {from}"),
        (None, None) => format!("index {index}"),
    };
    format!("  batch {batch}: {what}{}", if *canary { " (canary)" } else { "" })
}

pub fn of_loss(plan: &LossPlan) -> Vec<String> {
    let LossPlan { instances, moving, waiting, not_fitting, .. } = plan;
    let mut lines = vec![format!(
        "Losing {} takes {}: {moving} would move, {waiting} would wait, {not_fitting} would not fit.",
        list(&plan.agents),
        count(*instances, "instance")
    )];
    lines.extend(plan.brake.map(|Braking { silent, roster, wait }| {
        format!(
            "With {silent} of {roster} agents silent, the brake holds everything for {wait}, and \
             then lets it move a few agents at a time. `upkeep brake release silence` ends that."
        )
    }));
    lines.extend(first(plan.moves.iter().map(of_move), *instances as usize));
    if !plan.not_serving.is_empty() {
        lines.push(format!("Nothing would serve meanwhile for: {}.", list(&plan.not_serving)));
    }
    lines.extend([String::new(), verdict(plan.outlook)]);
    lines
}

fn of_move(PlannedMove { app, index, from, wait, to, stuck }: &PlannedMove) -> String {
    let at_first = wait.as_ref().map(|wait| format!("waits ({wait}), then ")).unwrap_or_default();
    let at_last = match (to, stuck) {
        (Some(to), _) => format!("moves to {to}"),
        (None, Some(why @ Wait::Room(_))) => format!("does not fit: {why}"),
        (None, Some(why)) => format!("stays down: {why}"),
        (None, None) => "needs no new instance".into(),
    };
    format!("  {app}/{index} on {from} {at_first}{at_last}")
}

fn verdict(outlook: Outlook) -> String {
    let found = match outlook {
        Outlook::Fits => "Everything fits",
        Outlook::CutShort => "Planning took too long, so this is only the beginning",
        Outlook::NeedsAPerson => "Something would stay down until a person acts",
        Outlook::DoesNotFit => "Not everything fits",
        Outlook::Refused => "A push would be refused",
    };
    format!("{found}. Nothing was changed.")
}

/// `all` counts those too that `lines` lacks.
fn first(lines: impl Iterator<Item = String>, all: usize) -> Vec<String> {
    let mut shown = Vec::from_iter(lines.take(LINES));
    shown.extend((all > shown.len()).then(|| format!("  … and {} more", all - shown.len())));
    shown
}

fn list(items: &[impl Display]) -> String {
    let shown = Vec::from_iter(items.iter().take(NAMES).map(ToString::to_string)).join(", ");
    match items.len().saturating_sub(NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
