//! An app's page.

use std::ops::Range;

use maud::{Markup, html};
use serde::Deserialize;
use upkeep_api::{App, EventQuery, Release, ReleaseState, Slot};
use upkeep_daemon::clock;
use upkeep_model::{
    AppState, Index, SlotState, Span,
    spec::{AppName, Instances},
};

use super::{
    Result, apps, logs,
    page::{Page, Tab, live},
    parts::{
        self, Text, action, address, age, agent_link, app_path, empty, or_empty, pager, section,
        table, time,
    },
    request::{Fields, Named, Visitor},
    timeline::{self, Window},
    tone::state,
    verdict,
};
use crate::operations::Slice;

pub const INDICES_PER_PAGE: u32 = 20;
const EVENTS_PER_INDEX: u32 = 60;
const LATEST_EVENTS: u32 = 15;
const LATEST_RELEASES: usize = 10;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Picks the page of indices, and whose logs are shown.
    index: Option<Index>,
    /// How far back the timeline goes.
    window: Option<Span>,
}

impl Choice {
    fn indices(self) -> Range<u32> {
        let start = self.index.map_or(0, |index| index.0 - index.0 % INDICES_PER_PAGE);
        start..start + INDICES_PER_PAGE
    }

    fn address(self, app: &App, section: &str) -> String {
        let fields = [("index", or_empty(self.index)), ("window", or_empty(self.window))];
        format!("{}#{section}", address(&app_path(&app.name), &fields))
    }
}

pub async fn show(
    Visitor(user): Visitor,
    Named(name): Named<AppName>,
    Fields(choice): Fields<Choice>,
) -> Result<Page> {
    let (why, slice, all_releases, events) = tokio::try_join!(
        user.why(&name),
        user.slice(&name, choice.indices(), EVENTS_PER_INDEX),
        user.releases(&name),
        user.events(Some(&name), EventQuery { after: None, limit: Some(LATEST_EVENTS) }),
    )?;
    let app = &slice.app;
    let whose = html! {
        span.muted { (logs::extent(app.instances, choice.index)) }
        @if choice.index.is_some() && app.instances <= INDICES_PER_PAGE {
            a href=(Choice { index: None, ..choice }.address(app, "output")) { "Show all" }
        }
    };
    let body = html! {
        header.title {
            div {
                h1 { (name) }
                p.facts { (apps::readiness(app)) span { (apps::release(app)) } span { (apps::routes(app)) } }
            }
            (actions(app))
        }
        (verdict::of_app(&why, user.is_admin()))
        (indices(&slice, choice, user.is_admin()))
        (section("output", "Logs", whose, logs::placeholder(&name, choice.index)))
        (releases(&name, &all_releases))
        (parts::events(&events, |event| html! { @if let Some(index) = event.index { "index " (index) } }))
    };
    Ok(live(&user, Tab::Apps, &format!("{name}: {}", why.health), body))
}

fn actions(app: &App) -> Markup {
    let (name, path) = (&app.name, app_path(&app.name));
    let scale = html! {
        label { "Instances" input #instances type="number" name="instances" min="0" max=(Instances::MAX) value=(app.instances) required; }
        button { "Scale" }
    };
    let restart = match app.state {
        AppState::Started => format!("Replace every instance of {name}?"),
        _ => format!("{name} is stopped. Start it?"),
    };
    let retry = html! { button #retry title="Forget its crashes, and try again now" { "Retry" } };
    html! {
        div.actions {
            (action(format!("{path}/scale"), None, "The new count is stored.", scale))
            (action(format!("{path}/restart"), Some(restart), "Restarting.", html! { button #restart { "Restart" } }))
            (action(format!("{path}/retry"), None, "A retry is asked for: any crashes are forgotten.", retry))
        }
    }
}

fn indices(slice: &Slice, choice: Choice, is_admin: bool) -> Markup {
    let (app, Range { start, end }) = (&slice.app, choice.indices());
    let window = Window::new(clock::now(), choice.window, &slice.events);
    let at = |index, section| Choice { index: Some(Index(index)), ..choice }.address(app, section);
    let row = |index: u32| {
        let is_here = |slot: &&Slot| slot.index.0 == index;
        let (slot, extras) =
            (slice.slots.iter().find(is_here), slice.extras.iter().filter(is_here));
        let serving = extras.clone().find(|extra| extra.state == SlotState::Running);
        let events = slice.events.iter().filter(|event| event.index == Some(Index(index)));
        html! {
            tr.chosen[choice.index == Some(Index(index))] data-key=(index) {
                th.tight scope="row" { a href=(at(index, "output")) title="Show its logs" { (index) } }
                td.copies {
                    @if let Some(slot) = slot { (copy(slot, is_admin)) }
                    @else { p.muted { @if app.running.is_some() { "nothing wanted" } @else { "unknown" } } }
                    @for extra in extras { div.extra { (copy(extra, is_admin)) } }
                }
                td.wide { (timeline::lane(window, events, serving.or(slot))) }
            }
        }
    };
    let has_extras = |index| slice.extras.iter().any(|extra| extra.index.0 == index);
    let shown = Vec::from_iter((start..end).filter(|&it| it < app.instances || has_extras(it)));
    let tools = html! {
        (timeline::legend())
        @if app.instances > INDICES_PER_PAGE {
            form.inline action={ (app_path(&app.name)) "#indices" } {
                input type="number" name="index" min="0" max=(app.instances - 1) placeholder="Index" aria-label="Go to index" required;
                button { "Go" }
            }
        }
        nav.choices aria-label="How far back" {
            @for (span, label) in timeline::WINDOWS {
                a href=(Choice { window: Some(span), ..choice }.address(app, "indices"))
                    aria-current=[(span == window.span).then_some("true")] { (label) }
            }
        }
    };
    let last_page = app.instances.saturating_sub(1) / INDICES_PER_PAGE * INDICES_PER_PAGE;
    let links = [
        (
            "Previous",
            start.checked_sub(INDICES_PER_PAGE).map(|it| at(it.min(last_page), "indices")),
        ),
        ("Next", (end < app.instances).then(|| at(end, "indices"))),
    ];
    let axis = format!("The last {}, up to now", age(window.span));
    let body = html! {
        @if shown.is_empty() { (empty("No instance is wanted here.")) }
        @else { (table("indices", &["Index", "Now", &axis], html! { @for &index in &shown { (row(index)) } })) }
        (pager(&format!("From index {start}, of {}", app.instances), links))
    };
    section("indices", "Instances", tools, body)
}

fn copy(slot: &Slot, is_admin: bool) -> Markup {
    html! {
        p.facts {
            (state(slot.state))
            @if let Some(millis) = slot.age_ms { span { (age(Span::millis(millis))) } }
            @if let Some(agent) = &slot.agent { (agent_link(agent, is_admin)) }
            @if let Some(pid) = slot.pid { span { "pid " (pid) } }
            @if let Some(port) = slot.port { span { "port " (port) } }
            @if let Some(release) = slot.version.as_ref().and_then(|it| it.release()) { span title="Release" { "r" (release) } }
        }
        @if let Some(note) = &slot.note { p.note { (Text(note)) } }
    }
}

fn releases(name: &AppName, releases: &[Release]) -> Markup {
    let roll_back = |number: u32| {
        let fields = html! {
            input type="hidden" name="release" value=(number);
            button.small aria-label={ "Roll back to release " (number) } { "Roll back" }
        };
        let question = format!("Roll {name} back to release {number}?");
        action(format!("{}/rollback", app_path(name)), Some(question), "Rolling back.", fields)
    };
    let rows = html! {
        @for release in releases.iter().take(LATEST_RELEASES) {
            tr data-key=(release.number) {
                th.tight scope="row" { (release.number) }
                td.tight { (state(release.state)) }
                td.tight.muted { (time(release.created)) }
                td.wide {
                    (Text(&release.origin))
                    @if let Some(image) = &release.image { " " code { (image) } }
                    @if let Some(setback) = &release.setback { p.note { (Text(setback)) } }
                }
                td.tight {
                    @if !matches!(release.state, ReleaseState::Current | ReleaseState::Incoming) { (roll_back(release.number)) }
                }
            }
        }
    };
    let extent = html! {
        @if releases.len() > LATEST_RELEASES { span.muted { "The latest " (LATEST_RELEASES) " of " (releases.len()) } }
    };
    let body = match releases {
        [] => empty("Nothing has been pushed yet."),
        _ => table("", &["Release", "State", "Made", "Origin", "Action"], rows),
    };
    section("releases", "Releases", extent, body)
}
