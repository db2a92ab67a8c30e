//! The first page: the cluster's verdict, and for an admin the fleet.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde::Deserialize;
use upkeep_api::Agent;
use upkeep_model::SlotState;
use upkeep_protocol::{FleetQuery, Residents};

use super::{
    HOME, Result, agent, apps,
    page::{Page, Tab, live},
    parts::{Text, address, agent_link, empty, index_path, pager, search, section},
    request::{Fields, Visitor},
    tone::{Tone, state},
    verdict,
};
use crate::operations::Admin;

const AGENTS_PER_PAGE: usize = FleetQuery::MAX_AGENTS;
const CELLS_PER_AGENT: u32 = 150;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Part of an agent's id, or its whole zone or state.
    find: String,
    skip: usize,
}

impl Choice {
    fn includes(&self, agent: &Agent) -> bool {
        let find = self.find.trim();
        agent.id.as_str().contains(find)
            || agent.zone.as_deref() == Some(find)
            || agent.state.to_string().eq_ignore_ascii_case(find)
    }
}

pub async fn show(Visitor(user): Visitor, Fields(choice): Fields<Choice>) -> Result<Page> {
    if !user.is_admin() {
        let (why, apps) =
            (user.why_cluster().await?, apps::list(&user, &Default::default()).await?);
        let body = html! { h1.unseen { "Overview" } (verdict::of_cluster(&why, false)) (apps) };
        return Ok(live(&user, Tab::Overview, "Overview", body));
    }
    let admin = user.into_admin()?;
    let (why, fleet) = tokio::join!(admin.why_cluster(), fleet(&admin, &choice));
    let body = html! { h1.unseen { "Overview" } (verdict::of_cluster(&why?, true)) (fleet?) };
    Ok(live(&admin, Tab::Overview, "Overview", body))
}

async fn fleet(admin: &Admin, choice: &Choice) -> Result<Markup> {
    let all = admin.agents().await?;
    let mut found = Vec::from_iter(all.iter().filter(|agent| choice.includes(agent)));
    found.sort_by_key(|agent| Tone::from(agent.state));
    let start = if choice.skip < found.len() { choice.skip } else { 0 };
    let end = found.len().min(start + AGENTS_PER_PAGE);
    let shown = &found[start..end];

    let agents = shown.iter().map(|agent| agent.id.clone()).collect();
    let query = FleetQuery { agents, from: None, limit: CELLS_PER_AGENT, details: false };
    // The verdict says so if no manager answers.
    let residents = admin.residents(query).await.unwrap_or_default();

    let page =
        |skip: usize| address(HOME, &[("find", choice.find.clone()), ("skip", skip.to_string())]);
    let links = [
        ("Previous", (start > 0).then(|| page(start.saturating_sub(AGENTS_PER_PAGE)))),
        ("Next", (end < found.len()).then(|| page(end))),
    ];
    let tools = html! {
        span.tally {
            @for ((tone, word), agents) in tally(all.iter().map(|agent| agent.state)) {
                a data-key=(word) href=(address(HOME, &[("find", word.clone())])) { (tone.label(&format!("{agents} {word}"))) }
            }
        }
        (search(HOME, "Agent, zone or state", &choice.find))
    };
    let body = html! {
        @if all.is_empty() { (empty(html! { "No agent has joined yet. " code { "upkeep dea-agent" } " runs one." })) }
        @else if shown.is_empty() { (empty("No agent matches.")) }
        @else {
            ul.fleet { @for (at, agent) in shown.iter().enumerate() { (card(agent, residents.get(at))) } }
            (pager(&format!("Agents {} to {end} of {}", start + 1, found.len()), links))
        }
    };
    Ok(section("fleet", "Fleet", tools, body))
}

/// How many there are in each state, the worst first.
fn tally<S: Into<Tone> + ToString>(
    states: impl Iterator<Item = S>,
) -> BTreeMap<(Tone, String), u32> {
    let mut counts = BTreeMap::new();
    for state in states {
        let word = state.to_string().to_lowercase();
        *counts.entry((state.into(), word)).or_default() += 1;
    }
    counts
}

fn card(agent: &Agent, held: Option<&Residents>) -> Markup {
    html! {
        li class={ "card " (Tone::from(agent.state).class()) } data-key=(agent.id) {
            header {
                h3 { (agent_link(&agent.id, true)) }
                @if let Some(zone) = &agent.zone { span.muted { (Text(zone)) } }
                (state(agent.state))
            }
            @if let Some(held) = held { (cells(held)) } @else { p.muted { "Its instances are unknown" } }
            (agent::memory(agent))
        }
    }
}

/// Thousands of tab stops would help nobody: the agent's page lists the same instances.
fn cells(held: &Residents) -> Markup {
    let word = |state: SlotState| state.to_string().to_lowercase();
    html! {
        div.cells aria-hidden="true" {
            @for it in &held.residents {
                a class={ "mark " (Tone::from(it.state).class()) } tabindex="-1"
                    href=[index_path(&it.app, Some(it.index))]
                    title={ (Text(&it.app)) "/" (it.index) " " (word(it.state)) } {}
            }
        }
        p.tally {
            @for ((tone, word), instances) in tally(held.residents.iter().map(|it| it.state)) {
                (tone.label(&format!("{instances} {word}")))
            }
            @if held.more.is_some() { span.muted { "and more" } }
            @else if held.residents.is_empty() { span.muted { "No instances" } }
        }
    }
}
