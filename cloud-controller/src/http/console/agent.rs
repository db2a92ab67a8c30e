//! An agent's page.

use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use upkeep_api::{Agent, AgentState};
use upkeep_model::{AgentId, AppId, Index, Megabytes, Span, count};
use upkeep_protocol::{Drain, FleetQuery, Place, Residents};

use super::{
    Result,
    page::{Failure, Page, Tab, live},
    parts::{self, Text, action, address, age, agent_path, app_link, empty, pager, section, table},
    request::{Fields, Named, Visitor},
    tone::state,
};

const INSTANCES_PER_PAGE: u32 = 50;
const LATEST_EVENTS: u32 = 30;

/// Where the page of instances begins.
#[derive(Deserialize)]
pub struct Choice {
    app: Option<AppId>,
    index: Option<Index>,
}

pub async fn show(
    Visitor(user): Visitor,
    Named(id): Named<AgentId>,
    Fields(choice): Fields<Choice>,
) -> Result<Page> {
    let admin = user.into_admin()?;
    let from = choice.app.zip(choice.index).map(|(app, index)| Place { app, index });
    let is_first = from.is_none();
    let query =
        FleetQuery { agents: vec![id.clone()], from, limit: INSTANCES_PER_PAGE, details: true };
    let (agents, held, events) =
        tokio::join!(admin.agents(), admin.residents(query), admin.events_on(&id, LATEST_EVENTS));
    let unknown = || Failure::Refused(StatusCode::NOT_FOUND, format!("there is no agent {id}"));
    let agent = agents?.into_iter().find(|agent| agent.id == id).ok_or_else(unknown)?;
    let list = match held {
        Ok(_) if agent.state == AgentState::Lost => {
            empty("It is silent, so what still runs there is not known.")
        }
        Ok(mut held) => instances(&id, &held.pop().unwrap_or_default(), is_first),
        Err(error) => empty(Text(&format!("Its instances are unknown: {error}"))),
    };
    let body = html! {
        header.title {
            div {
                h1 { (Text(id.as_str())) }
                div.facts {
                    (state(agent.state))
                    @if let Some(left) = agent.drain_remaining_ms { span { (age(Span::millis(left))) " until the deadline" } }
                    @if let Some(instances) = agent.instances { span { (count(instances, "instance")) } }
                    @if let Some(zone) = &agent.zone { span { "zone " (Text(zone)) } }
                    (memory(&agent))
                }
            }
            (actions(&agent))
        }
        (section("instances", "Instances", html! {}, list))
        (parts::events(&events?, |event| html! { @if let Some(app) = &event.app_name { (app_link(app, event.index)) } }))
    };
    Ok(live(&admin, Tab::Overview, id.as_str(), body))
}

pub fn memory(agent: &Agent) -> Markup {
    html! {
        @if let Some((free, all)) = agent.available_memory.zip(agent.max_memory) {
            @let taken = all.saturating_sub(free);
            label.memory { "Memory" progress value=(taken) max=(all) {} (size(taken)) " of " (size(all)) }
        }
    }
}

fn size(megabytes: u32) -> String {
    match megabytes {
        0 => "0M".into(),
        1..1024 => Megabytes(megabytes).to_string(),
        _ => format!("{:.1}G", f64::from(megabytes) / 1024.0),
    }
}

fn actions(agent: &Agent) -> Markup {
    let path = agent_path(&agent.id);
    let drain = html! {
        label { "Deadline" input #deadline name="deadline" size="5" placeholder=(Drain::USUAL_DEADLINE); }
        button #drain { "Drain" }
    };
    let question =
        format!("Move every instance off {}, and stop what is left at the deadline?", agent.id);
    html! {
        div.actions {
            @if matches!(agent.state, AgentState::Live | AgentState::Draining) {
                (action(format!("{path}/drain"), Some(question), "Draining.", drain))
            }
            @if matches!(agent.state, AgentState::Draining | AgentState::Drained) {
                (action(format!("{path}/undrain"), None, "It takes instances again.", html! { button #undrain { "Undrain" } }))
            }
        }
    }
}

fn instances(agent: &AgentId, held: &Residents, is_first: bool) -> Markup {
    let rows = html! {
        @for it in &held.residents {
            tr data-key={ (it.app) "/" (it.index) } {
                th scope="row" { (app_link(&it.app, Some(it.index))) }
                td { (state(it.state)) }
                td.wide {
                    @if let Some(instance) = &it.instance {
                        p.facts {
                            span { (age(instance.age)) }
                            code { (Text(instance.id.short())) }
                            @if let Some(pid) = instance.pid { span { "pid " (pid) } }
                            @if let Some(port) = instance.port { span { "port " (port) } }
                        }
                        @if let Some(concern) = instance.condition.as_ref().and_then(|it| it.concern.as_ref()) { p.note { (Text(concern)) } }
                    } @else { span.muted { "It last ran here." } }
                }
            }
        }
    };
    let path = agent_path(agent);
    let page = |it: &Place| {
        address(&path, &[("app", it.app.to_string()), ("index", it.index.to_string())])
    };
    html! {
        @if held.residents.is_empty() { (empty("Nothing runs here.")) }
        @else { (table("residents", &["Index", "State", "Instance"], rows)) }
        (pager("", [("First", (!is_first).then(|| path.clone())), ("Next", held.more.as_ref().map(page))]))
    }
}
