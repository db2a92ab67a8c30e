//! All printing. Much of what we print was written by apps or bus senders, so it all passes through
//! here, where it loses the power to control the terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

fn inert(text: impl Display) -> String {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    match text.to_string() {
        text if !text.contains(is_unsafe) => text,
        text => console::strip_ansi_codes(&text).replace('\r', "").replace(is_unsafe, "\u{fffd}"),
    }
}

/// A result, on standard output.
pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(text))
}

/// Progress or trouble, on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", inert(text));
}

/// What a command printed: as it was for a pipe or a file, and harmless for a terminal.
pub fn pass_on(mut out: impl Write + IsTerminal, bytes: &[u8]) -> io::Result<()> {
    if out.is_terminal() {
        out.write_all(inert(String::from_utf8_lossy(bytes)).as_bytes())?;
    } else {
        out.write_all(bytes)?;
    }
    out.flush()
}

/// For what cannot be undone. `yes` is the flag that answers beforehand.
pub fn confirm(yes: bool, question: impl Display) -> anyhow::Result<()> {
    if !yes {
        anyhow::ensure!(
            io::stdin().is_terminal(),
            "{question} This cannot be undone: confirm it with --yes"
        );
        note(format_args!("{question} [y/N]"));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        anyhow::ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was done");
    }
    Ok(())
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// Part of a list that may go on: one line for each item, as text or as JSON.
pub fn lines<T: Serialize>(
    items: &[T],
    format: Format,
    text: impl Fn(&T) -> String,
) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for item in items {
        let line = if format.json {
            serde_json::to_string(item)?
        } else {
            inert(text(item)).replace('\n', " ")
        };
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = tabwriter::TabWriter::new(Vec::new());
    for row in [header.map(String::from)].into_iter().chain(rows) {
        writeln!(table, "{}", row.map(|cell| inert(cell).replace(['\n', '\t'], " ")).join("\t"))?;
    }
    let text = table.into_inner().map_err(io::Error::other)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    String::from_utf8_lossy(&text)
        .lines()
        .try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
    out.flush()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn local_time(time: Timestamp) -> impl Display {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T%.3f").to_string()
}
