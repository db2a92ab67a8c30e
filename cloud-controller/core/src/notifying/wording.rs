//! The sentences that a chat shows.

use std::fmt::Display;

use upkeep_api::{Notification, NotificationKind as Kind};
use upkeep_model::{Time, count};

const LONGEST_QUOTE: usize = 300;

pub fn notification(kind: Kind, at: Time, told: &str, app: Option<&str>) -> Notification {
    let command = match (kind, app) {
        (_, Some(app)) => format!("upkeep why {app}"),
        (Kind::SilenceBrake | Kind::DatabaseBrake, _) => "upkeep status".into(),
        (Kind::Test, _) => "upkeep notifications".into(),
        _ => "upkeep why".into(),
    };
    Notification {
        id: String::new(),
        kind,
        time: at.timestamp(),
        app: None,
        index: None,
        agent: None,
        count: 1,
        text: format!("{told}. Run {}", quoted(&command)),
        command,
    }
}

pub fn summary(kind: Kind, at: Time, held: u32, names: &[String]) -> Notification {
    let mut told = format!("{} of the kind {}", count(held, "more notification"), quoted(kind));
    if !names.is_empty() {
        told += &format!(", for {}", Vec::from_iter(names.iter().map(quoted)).join(", "));
        if let unnamed @ 1.. = (held as usize).saturating_sub(names.len()) {
            told += &format!(" and {}", count(unnamed, "other"));
        }
    }
    Notification { count: held, ..notification(kind, at, &told, None) }
}

pub fn test(at: Time, by: &str) -> Notification {
    notification(
        Kind::Test,
        at,
        &format!("This is a test of upkeep's webhook, by {}", quoted(by)),
        None,
    )
}

/// Text that others wrote, as one span of code. Chats differ in what they escape, and in whether a
/// span stops mentions and links, so whatever could begin one becomes a character that looks like it.
pub fn quoted(text: impl Display) -> String {
    let text = text.to_string().replace("://", ":∕∕");
    let mut letters = text.chars().map(|letter| match letter {
        '`' | '\\' => '\'',
        '<' => '‹',
        '>' => '›',
        '&' => '＆',
        '@' => '＠',
        _ if letter.is_control() || letter.is_whitespace() => ' ',
        // These reorder the text around them.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => ' ',
        _ => letter,
    });
    let kept = String::from_iter(letters.by_ref().take(LONGEST_QUOTE));
    format!("`{}{}`", kept.trim(), if letters.next().is_some() { "…" } else { "" })
}
