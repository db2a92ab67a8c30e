//! Explanations, of an app and of the cluster.

use maud::{Markup, html};
use upkeep_api::{Advice, ClusterWhy, Health, LastWords, Restart, Trouble, Why};
use upkeep_model::spec::AppName;

use super::{
    parts::{Text, agent_link, app_link, index_path, section, table, time},
    tone::{Tone, state},
};

pub fn of_app(why: &Why, is_admin: bool) -> Markup {
    let details = html! {
        @for it in &why.troubles { (trouble(it, Some(&why.app), &why.verdict)) }
        @if let Some(words) = &why.last_words { (last_words(words)) }
        @if let Some(change) = why.last_change.as_ref().filter(|_| !why.troubles.is_empty()) {
            dl #last-change {
                dt { "Last change" }
                dd { (Text(&change.message)) " " span.muted { "(" (time(change.time)) ")" } }
            }
        }
        @if !why.restarts.is_empty() {
            details #restarts {
                summary { "Latest restarts (" (why.restarts.len()) ")" }
                ol { @for it in why.restarts.iter().rev() { (restart(it, is_admin)) } }
            }
        }
    };
    verdict(why.health, &why.verdict, details)
}

pub fn of_cluster(why: &ClusterWhy, is_admin: bool) -> Markup {
    let details = html! {
        @for it in &why.troubles { (trouble(it, None, &why.verdict)) }
        @for suspect in &why.suspects {
            div.trouble data-key=(suspect.agent) {
                h3 { (Text(&suspect.what)) }
                dl {
                    dt { "Agent" } dd { (agent_link(&suspect.agent, is_admin)) }
                    dt { "Apps" } dd.links { @for app in &suspect.apps { (app_link(app, None)) } }
                    (advice(&suspect.advice))
                }
            }
        }
    };
    let rows = html! {
        @for app in &why.apps {
            tr data-key=(app.app) {
                th.tight scope="row" { (app_link(app.app.as_str(), None)) }
                td.tight { (state(app.health)) }
                td.wide { (Text(&app.verdict)) @if let Some(next) = &app.next { " " span.muted { (Text(next)) } } }
            }
        }
    };
    let extent = html! {
        @if why.troubled_apps as usize > why.apps.len() {
            span.muted { "The worst " (why.apps.len()) " of " (why.troubled_apps) }
        }
    };
    html! {
        (verdict(why.health, &why.verdict, details))
        @if !why.apps.is_empty() {
            (section("troubled", "Apps to look at", extent, table("", &["App", "Health", "Why"], rows)))
        }
    }
}

fn verdict(health: Health, sentence: &str, details: Markup) -> Markup {
    html! {
        section #verdict class={ "card " (Tone::from(health).class()) } data-health=(health) aria-label="Verdict" {
            header { (state(health)) h2 { (Text(sentence)) } }
            (details)
        }
    }
}

fn trouble(trouble: &Trouble, app: Option<&AppName>, verdict: &str) -> Markup {
    let unlisted = (trouble.count as usize).saturating_sub(trouble.indices.len());
    html! {
        div.trouble data-key=(format!("{:?}", trouble.cause)) {
            @if !trouble.ends(verdict) { h3 { (Text(&trouble.what)) } }
            dl {
                @if let Some(app) = app.filter(|_| !trouble.indices.is_empty()) {
                    dt { "At index" }
                    dd.links {
                        @for &index in &trouble.indices { a href=[index_path(app.as_str(), Some(index))] { (index) } }
                        @if unlisted > 0 { span.muted { "and " (unlisted) " more" } }
                    }
                }
                @if !trouble.evidence.is_empty() {
                    dt { "Evidence" }
                    dd { @for line in &trouble.evidence { p { (Text(line)) } } }
                }
                dt { "Next" }
                dd { (Text(&trouble.next)) @if let Some(at) = trouble.next_at { " " span.muted { "(" (time(at)) ")" } } }
                (advice(&trouble.advice))
            }
        }
    }
}

fn advice(advice: &[Advice]) -> Markup {
    html! {
        @if !advice.is_empty() {
            dt { "You can" }
            dd { @for it in advice {
                p { (Text(&it.text)) @if let Some(command) = &it.command { " " code { (Text(command)) } } }
            } }
        }
    }
}

fn last_words(words: &LastWords) -> Markup {
    html! {
        dl #last-words .trouble {
            dt { "Last lines" }
            dd {
                p.muted { "Of instance " (Text(words.instance.short())) " at index " (words.index) }
                @if let Some(missing) = &words.missing { p { (Text(missing)) } }
                @else if words.lines.is_empty() { p { "It printed nothing." } }
                @else { pre { @for line in &words.lines { (Text(line)) "\n" } } }
            }
        }
    }
}

fn restart(restart: &Restart, is_admin: bool) -> Markup {
    html! {
        li data-key={ (restart.index) " " (restart.time) } {
            span.muted { (time(restart.time)) }
            div {
                p {
                    b { "Index " (restart.index) }
                    @if let Some(agent) = &restart.agent { " on " (agent_link(agent, is_admin)) }
                    ": " (Text(&restart.cause))
                }
                @if let Some(output) = &restart.check_output { p { "Its check said: " (Text(output)) } }
                p.muted {
                    (Text(&restart.rule))
                    @if let Some(at) = restart.recovered {
                        " · ready again at " (time(at))
                        @if let Some(agent) = &restart.recovered_on { " on " (agent_link(agent, is_admin)) }
                    } @else if let Some(at) = restart.next_attempt { " · next attempt at " (time(at)) }
                }
            }
        }
    }
}
