//! The list of apps.

use maud::{Markup, html};
use serde::Deserialize;
use upkeep_api::App;
use upkeep_model::{AppState, spec::AppName};

use super::{
    Result,
    page::{Page, Tab, live},
    parts::{address, app_link, empty, or_empty, pager, search, section, table},
    request::{Fields, Visitor},
    tone::Tone,
};
use crate::operations::User;

const PATH: &str = "/console/apps";
const APPS_PER_PAGE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    find: String,
    from: Option<AppName>,
}

pub async fn show(Visitor(user): Visitor, Fields(choice): Fields<Choice>) -> Result<Page> {
    let body = html! { h1.unseen { "Apps" } (list(&user, &choice).await?) };
    Ok(live(&user, Tab::Apps, "Apps", body))
}

pub async fn list(user: &User, choice: &Choice) -> Result<Markup> {
    // No name has a NUL, which Postgres would refuse.
    let part = choice.find.trim().to_lowercase().replace('\0', " ");
    let from = or_empty(choice.from.as_ref());
    let mut apps = user.search(&part, &from, APPS_PER_PAGE as u32 + 1).await?;
    let next = apps.split_off(apps.len().min(APPS_PER_PAGE)).pop();

    let page = |from: String| address(PATH, &[("find", choice.find.clone()), ("from", from)]);
    let links = [
        ("First", choice.from.as_ref().map(|_| page(String::new()))),
        ("Next", next.map(|app| page(app.name.to_string()))),
    ];
    let rows = html! {
        @for app in &apps {
            tr data-key=(app.name) {
                th scope="row" { (app_link(app.name.as_str(), None)) }
                td { (readiness(app)) }
                td.muted { (release(app)) }
                td.wide.muted { (routes(app)) }
            }
        }
    };
    let body = html! {
        @if !apps.is_empty() { (table("apps", &["App", "Instances", "Release", "Routes"], rows)) }
        @else if part.is_empty() && from.is_empty() {
            (empty(html! { "There are no apps yet. " code { "upkeep push NAME" } " makes one." }))
        } @else { (empty("No app matches.")) }
        (pager("", links))
    };
    Ok(section("apps", "Apps", search(PATH, "Part of a name", &choice.find), body))
}

pub fn readiness(app: &App) -> Markup {
    let wanted = app.instances.saturating_sub(app.succeeded);
    let (tone, text) = match app.running {
        _ if app.asleep => (Tone::Quiet, "asleep".into()),
        _ if app.state != AppState::Started => (Tone::Quiet, "stopped".into()),
        None => (Tone::Warn, format!("{} wanted, state unknown", app.instances)),
        Some(_) if app.instances == 0 => (Tone::Quiet, "none wanted".into()),
        Some(_) if wanted == 0 => (Tone::Quiet, "succeeded".into()),
        Some(ready) => {
            let short = if ready == 0 { Tone::Bad } else { Tone::Warn };
            (if ready < wanted { short } else { Tone::Good }, format!("{ready} of {wanted} ready"))
        }
    };
    tone.label(&if app.paused { format!("{text}, healing paused") } else { text })
}

pub fn release(app: &App) -> String {
    match (app.release, app.rollout.as_ref().and_then(|rollout| rollout.from)) {
        (None, _) => "not staged".into(),
        (Some(number), None) => format!("release {number}"),
        (Some(number), Some(from)) => format!("release {from} → {number}"),
    }
}

pub fn routes(app: &App) -> String {
    Vec::from_iter(app.routes.iter().map(ToString::to_string)).join(", ")
}
