//! The pieces that several pages have.

use jiff::Timestamp;
use maud::{Markup, Render, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use upkeep_api::Event;
use upkeep_model::{AgentId, Index, Span, spec::AppName};

use super::tone::Tone;

const MAX_TEXT_BYTES: usize = 2000;
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// What an app or a bus sender may have written. Templates escape markup by themselves; this also
/// drops escape sequences, shows what would hide or reorder text, and cuts it to size.
pub struct Text<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render_to(&self, page: &mut String) {
        let (kept, rest) = self.0.split_at(self.0.floor_char_boundary(MAX_TEXT_BYTES));
        let is_unsafe = |c: char| {
            matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
                || c.is_control() && c != '\n' && c != '\t'
        };
        let plain = ::console::strip_ansi_codes(kept);
        plain.replace('\r', "").replace(is_unsafe, "\u{fffd}").render_to(page);
        if !rest.is_empty() {
            format!("… ({} more bytes)", rest.len()).render_to(page);
        }
    }
}

/// Leaves out the fields that are empty.
pub fn address(path: &str, fields: &[(&str, String)]) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    match query.extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty())).finish() {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}

pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn app_path(name: &AppName) -> String {
    format!("/console/apps/{name}")
}

/// `None` for what is no app's name, such as `#12`.
pub fn index_path(app: &str, index: Option<Index>) -> Option<String> {
    Some(address(&app_path(&app.parse().ok()?), &[("index", or_empty(index))]))
}

pub fn app_link(app: &str, index: Option<Index>) -> Markup {
    html! { a href=[index_path(app, index)] { (Text(app)) @if let Some(index) = index { "/" (index) } } }
}

pub fn agent_path(agent: &AgentId) -> String {
    format!("/console/agents/{}", utf8_percent_encode(agent.as_str(), ESCAPED_IN_PATHS))
}

/// Only an admin may open an agent's page.
pub fn agent_link(agent: &AgentId, is_admin: bool) -> Markup {
    html! { a href=[is_admin.then(|| agent_path(agent))] { (Text(agent.as_str())) } }
}

/// In UTC, until the script puts it in the reader's zone.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at.strftime("%FT%T%.3fZ")) { (at.strftime("%F %T UTC")) } }
}

/// In its largest unit only, so that it seldom changes under the reader's eyes.
pub fn age(span: Span) -> String {
    match span.as_millis() / 1000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `tools` go beside the title.
pub fn section(id: &str, title: &str, tools: Markup, body: Markup) -> Markup {
    html! { section id=(id) aria-label=(title) { header { h2 { (title) } (tools) } (body) } }
}

pub fn empty(text: impl Render) -> Markup {
    html! { p.card.empty { (text) } }
}

/// On a narrow screen its rows wrap, and its headings are for screen readers only.
pub fn table(class: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.card.flush {
            table class=(class) {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// The links to other pages of a list, as label and address.
pub fn pager(position: &str, links: [(&str, Option<String>); 2]) -> Markup {
    html! {
        @if links.iter().any(|(_, address)| address.is_some()) {
            nav.pager aria-label="Pages" {
                span { (position) }
                @for (label, address) in links { a.button href=[address] { (label) } }
            }
        }
    }
}

pub fn search(path: &str, label: &str, text: &str) -> Markup {
    html! {
        form.inline role="search" action=(path) {
            input type="search" name="find" value=(text) placeholder=(label) aria-label=(label) maxlength="128";
            button { "Find" }
        }
    }
}

/// A form that changes something. The script asks `question` first, and says `done` after.
pub fn action(path: String, question: Option<String>, done: &str, fields: Markup) -> Markup {
    html! {
        form.inline method="post" action=(path) data-key=(path) data-confirm=[question] data-done=(done) { (fields) }
    }
}

/// The newest first. `subject` says what each is about.
pub fn events(events: &[Event], subject: impl Fn(&Event) -> Markup) -> Markup {
    let tone = |event: &Event| match &*event.kind {
        "crashed" | "agent_lost" | "rollout_failed" | "cut_off" => Tone::Bad,
        "checked" | "waiting" | "kill_held" | "pre_stop_failed" | "requests_cut_off" => Tone::Warn,
        "starting" => Tone::Busy,
        "running" | "ready_again" | "rolled_out" | "agent_joined" => Tone::Good,
        _ => Tone::Quiet,
    };
    let rows = html! {
        @for event in events.iter().rev() {
            tr data-key=(event.id) {
                td.tight.muted { (time(event.time)) }
                td.tight { (subject(event)) }
                td.wide { span.marked { (tone(event).mark()) span { (Text(&event.message)) } } }
            }
        }
    };
    let list = match events {
        [] => empty("Nothing has happened yet."),
        _ => table("events", &["Time", "Of", "What happened"], rows),
    };
    section("events", "Latest events", html! {}, list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let long = "€".repeat(1000);
        for (text, shown) in [
            ("<b a=\"1\">&", "&lt;b a=&quot;1&quot;&gt;&amp;"),
            ("\x1b[31mred\x1b[0m\r\n", "red\n"),
            ("a\0\x07\u{202e}b", "a\u{fffd}\u{fffd}\u{fffd}b"),
            (&long, &format!("{}… (1002 more bytes)", "€".repeat(666))),
        ] {
            assert_eq!(Text(text).render().into_string(), shown);
        }
    }

    #[test]
    fn an_agents_id_stays_one_part_of_a_path() {
        assert_eq!(agent_path(&"a-1/\"?#".parse().unwrap()), "/console/agents/a-1%2F%22%3F%23");
    }
}
