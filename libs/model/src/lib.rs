//! The words that every part of upkeep shares. Nothing here does I/O or reads a clock.

mod agenda;
mod app;
pub mod check;
mod departure;
mod event;
mod evidence;
mod exit;
mod expansion;
mod id;
mod listing;
mod mask;
mod memory;
mod phase;
mod portion;
mod reason;
mod release;
pub mod restart;
pub mod rollout;
mod scalar;
mod secrets;
mod signal;
mod slot;
mod source;
pub mod spec;
mod time;

pub use agenda::Agenda;
pub use app::{App, AppState, Desired, Needs, PackageState};
pub use departure::Departure;
pub use event::{Effect, Event, Happening, Next};
pub use evidence::{Failures, Witness};
pub use exit::{Excess, Exit};
pub use expansion::expand;
pub use id::{
    AgentId, AppId, AttemptId, ClusterId, Digest, Epoch, Index, InstanceId, Partition, Revision,
    RouterId, Runtime, SecretsId, Version,
};
pub use listing::Listing;
pub use mask::Mask;
pub use memory::Megabytes;
pub use phase::{Phase, Progress};
pub use portion::Portion;
pub use reason::{Hold, NoRoom, Refusal, StartReason, StopReason, Wait};
pub use release::{Enforcement, Enforcer, Limits, Process, Readiness, Release};
pub use secrets::{Sealed, SealedSecrets, Secrets};
pub use signal::Signal;
pub use slot::{Claim, Penalty, SlotRecord, SlotState};
pub use source::{Driver, Package, Payload, PinnedImage, Source};
pub use spec::AppSpec;
pub use time::{Span, Time, TokenBucket};

/// Parses JSON, and on failure says which field is wrong.
pub fn from_json<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    // Tracking the path is slow, so only a failure pays for it.
    serde_json::from_slice(json).map_err(|plain| {
        let mut again = serde_json::Deserializer::from_slice(json);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            _ if !plain.is_data() => format!("not JSON: {plain}"),
            Err(located) => located.to_string(),
            Ok(_) => plain.to_string(),
        }
    })
}

/// `1 instance`, `2 instances`.
pub fn count(n: impl TryInto<u64>, noun: &str) -> String {
    match n.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        n => format!("{n} {noun}s"),
    }
}

/// `a, b, c`, and past ten `and 5 more`.
pub fn list(items: &[impl ToString]) -> String {
    const SHOWN: usize = 10;
    let shown = Vec::from_iter(items.iter().take(SHOWN).map(ToString::to_string)).join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Heartbeats repeat causes, and must stay small.
const MAX_CAUSE_BYTES: usize = 160;

/// The start of `text`, on one line.
pub fn excerpt(text: &str) -> String {
    let text = text.trim();
    let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_CAUSE_BYTES));
    kept.replace(char::is_control, " ") + if rest.is_empty() { "" } else { "…" }
}

/// `text` as one word for a POSIX shell.
pub fn shell_word(text: impl ToString) -> String {
    let text = text.to_string();
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
