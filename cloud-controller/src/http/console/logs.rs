//! An app's last lines. They are a page of their own, which the app's page takes in, so that a slow
//! agent holds up nothing else. Asking for a tail each time bounds the work, however much it prints.

use maud::{Markup, html};
use serde::Deserialize;
use upkeep_api::{LogQuery, Logs, Stream};
use upkeep_model::{Index, spec::AppName};

use super::{
    Result,
    app::INDICES_PER_PAGE,
    page::{Page, Tab, live},
    parts::{Text, address, app_link, app_path, or_empty, time},
    request::{Fields, Named, Visitor},
};
use crate::operations::User;

const LINES_SHOWN: u32 = 200;
const LINES_PER_CRASH: u32 = 10;

#[derive(Deserialize)]
pub struct Choice {
    index: Option<Index>,
}

/// The one index to read. A large app's lines would have to come from every agent.
fn only(instances: u32, chosen: Option<Index>) -> Option<Index> {
    chosen.or((instances > INDICES_PER_PAGE).then_some(Index(0)))
}

pub fn extent(instances: u32, chosen: Option<Index>) -> String {
    only(instances, chosen).map_or("All instances".into(), |index| format!("Index {index}"))
}

pub fn placeholder(name: &AppName, index: Option<Index>) -> Markup {
    let source = address(&format!("{}/logs", app_path(name)), &[("index", or_empty(index))]);
    frame(Some(&source), html! { a href=(source) { "Show the logs" } })
}

fn frame(source: Option<&str>, lines: Markup) -> Markup {
    html! { div #logs .card data-live=[source] tabindex="0" role="group" aria-label="Log lines" { (lines) } }
}

pub async fn show(
    Visitor(user): Visitor,
    Named(name): Named<AppName>,
    Fields(choice): Fields<Choice>,
) -> Result<Page> {
    let instances = user.find(&name).await?.spec.instance_count();
    let logs = match only(instances, choice.index) {
        Some(index) => user.logs_at(&name, index, LINES_SHOWN).await?,
        None => of_all(&user, &name, instances).await?,
    };
    let shown = &logs.lines[logs.lines.len().saturating_sub(LINES_SHOWN as usize)..];
    let lines = html! {
        @for line in shown {
            p.stderr[line.stream == Stream::Stderr] data-key={ (line.instance) " " (line.time) } {
                (time(line.time))
                span.source {
                    (line.index) " " (Text(line.instance.short()))
                    @if let Some(sidecar) = &line.sidecar { " " (sidecar) }
                    @if line.stream == Stream::Stderr { " err" } @else { " out" }
                }
                samp { (Text(&line.text)) }
            }
        }
        @for (agent, why) in &logs.unreachable { p.note { "The lines from " (Text(agent)) " are missing: " (Text(why)) } }
        @if shown.is_empty() && logs.unreachable.is_empty() { p.muted { "No running or crashed instance has printed anything." } }
    };
    let body = html! {
        header.title { h1 { "Logs of " (app_link(name.as_str(), choice.index)) } }
        (frame(None, lines))
    };
    Ok(live(&user, Tab::Apps, &format!("Logs of {name}"), body))
}

async fn of_all(user: &User, name: &AppName, instances: u32) -> Result<Logs> {
    let ask = |crashed, tail| {
        user.logs(name, LogQuery { crashed, tail: Some(tail), ..LogQuery::default() })
    };
    let (mut logs, crashed) =
        tokio::try_join!(ask(false, LINES_SHOWN / instances.max(1)), ask(true, LINES_PER_CRASH))?;
    // One may have crashed between the two answers.
    logs.lines.retain(|line| crashed.lines.iter().all(|other| other.instance != line.instance));
    logs.lines.extend(crashed.lines);
    logs.lines.sort_by_key(|line| line.time);
    Ok(logs)
}
