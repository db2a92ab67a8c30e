//! `upkeep why`.

use jiff::{Timestamp, tz::TimeZone};
use upkeep_api::{Advice, ClusterWhy, LastWords, Restart, Trouble, Why};
use upkeep_model::{Span, list, spec::AppName};

use crate::{
    client::Client,
    output::{self, Format, local_time},
};

#[derive(clap::Args)]
pub struct Args {
    /// [default: the whole cluster]
    name: Option<AppName>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { name, format }: Args) -> anyhow::Result<()> {
    let client = Client::current()?;
    match name {
        Some(name) => {
            show(&client.get(format_args!("/apps/{name}/why")).send().await?, format, of_app)
        }
        None => show(&client.get("/why").send().await?, format, of_cluster),
    }
}

fn show<T: serde::Serialize>(
    why: &T,
    format: Format,
    text: fn(&T) -> Vec<String>,
) -> anyhow::Result<()> {
    // Line by line, so that nothing an app printed can pose as a line of ours.
    if format.json { output::json(why) } else { output::lines(&text(why), format, String::clone) }
}

fn of_app(why: &Why) -> Vec<String> {
    let mut lines = vec![why.verdict.clone()];
    lines.extend(why.troubles.iter().flat_map(|it| trouble(it, &why.verdict)));
    if !why.restarts.is_empty() {
        lines.extend([String::new(), "What happened:".into()]);
        lines.extend(why.restarts.iter().flat_map(restart));
    }
    lines.extend(why.last_words.iter().flat_map(last_words));
    if let Some(change) = &why.last_change {
        lines.extend([
            String::new(),
            format!("Last change: {}  {}", local_time(change.time), change.message),
        ]);
    }
    lines
}

fn of_cluster(why: &ClusterWhy) -> Vec<String> {
    let mut lines = vec![why.verdict.clone()];
    lines.extend(why.troubles.iter().flat_map(|it| trouble(it, &why.verdict)));
    for app in &why.apps {
        lines.extend([String::new(), app.verdict.clone()]);
        lines.extend(app.next.iter().map(|next| labelled("Next", next)));
        lines.push(labelled("More", format!("upkeep why {}", app.app)));
    }
    if let more @ 1.. = (why.troubled_apps as usize).saturating_sub(why.apps.len()) {
        lines.extend([
            String::new(),
            format!("And {more} more; `upkeep apps --all` lists them all."),
        ]);
    }
    for suspect in &why.suspects {
        lines.extend([String::new(), suspect.what.clone(), labelled("Apps", list(&suspect.apps))]);
        lines.extend(suspect.advice.iter().map(advice));
    }
    lines
}

fn trouble(trouble: &Trouble, verdict: &str) -> Vec<String> {
    let when = trouble.next_at.map(|at| format!(" That is at {}.", clock(at))).unwrap_or_default();

    let mut lines = if trouble.ends(verdict) {
        Vec::new()
    } else {
        vec![String::new(), format!("Also, {}.", trouble.what)]
    };
    lines.extend(trouble.evidence.iter().map(|fact| labelled("Note", fact)));
    lines.push(labelled("Next", format!("{}{when}", trouble.next)));
    lines.extend(trouble.advice.iter().map(advice));
    lines
}

fn advice(Advice { text, command }: &Advice) -> String {
    match command {
        Some(command) => labelled("You", format!("{}: {command}", text.trim_end_matches('.'))),
        None => labelled("You", text),
    }
}

fn restart(it: &Restart) -> Vec<String> {
    let place = it.agent.as_ref().map(|agent| format!(" on {agent}")).unwrap_or_default();
    let mut lines =
        vec![format!("  {}  index {}{place}: {}", local_time(it.time), it.index, it.cause)];
    let check = it.check_output.as_ref().filter(|output| !it.cause.contains(*output));
    lines.extend(check.map(|output| format!("    last check: {output}")));
    let sequel = match (it.recovered, it.next_attempt) {
        (Some(at), _) => {
            let took = Span::millis((at.as_millisecond() - it.time.as_millisecond()).max(0) as u64);
            let place = it.recovered_on.as_ref().map(|agent| format!(" on {agent}"));
            format!("; ready again {} later{}", took.rough(), place.unwrap_or_default())
        }
        (None, Some(at)) if at > it.time => format!(" (at {})", clock(at)),
        (None, _) => String::new(),
    };
    lines.push(format!("    {}{sequel}", it.rule));
    lines
}

fn last_words(it: &LastWords) -> Vec<String> {
    let whose = format!("index {} ({})", it.index, it.instance.short());
    let heading = match &it.missing {
        Some(why) => format!("The last lines of {whose} cannot be read from {why}."),
        None if it.lines.is_empty() => format!("Nothing was printed by {whose}."),
        None => format!("Last lines of {whose}:"),
    };
    [String::new(), heading]
        .into_iter()
        .chain(it.lines.iter().map(|line| format!("  | {line}")))
        .collect()
}

fn labelled(label: &str, text: impl std::fmt::Display) -> String {
    format!("  {label:<5} {text}")
}

fn clock(time: Timestamp) -> String {
    let is_near = time.as_second().abs_diff(Timestamp::now().as_second()) < 12 * 3600;
    time.to_zoned_datetime(TimeZone::system())
        .strftime(if is_near { "%T" } else { "%F %T" })
        .to_string()
}
