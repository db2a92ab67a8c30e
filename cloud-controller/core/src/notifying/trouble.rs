//! The events that need a person.

use std::fmt::Display;

use upkeep_api::{Notification, NotificationKind as Kind};
use upkeep_model::{Event, Happening, Hold, Next, Span, count};

use super::wording::{notification, quoted};

/// Some presets wait before every restart in place, and one or two of those are routine.
const FLAPS_IN_PLACE: u32 = 3;

pub struct Trouble {
    /// Tells it from other trouble with the same subject.
    pub topic: String,
    /// For this long it cannot recur, so quiet is no sign of recovery.
    pub wait: Span,
    pub notification: Notification,
}

impl Trouble {
    pub fn of(event: &Event, app_name: Option<&str>) -> Option<Trouble> {
        match &event.what {
            Happening::Crashed { version, exit, next } => {
                let (kind, wait, did) = of_crash(*next)?;
                let (index, release) = (event.index?, version.release().unwrap_or_default());
                let told = format!("{did} at index {index}: {}", quoted(exit));
                Some(Trouble { wait, ..about_app(event, app_name?, kind, release, &told) })
            }
            Happening::RolloutFailed { release, why, back_to } => {
                let (kind, outcome) = match back_to {
                    Some(to) => (Kind::RolloutReverted, format!("went back to release {to}")),
                    None => (Kind::RolloutHalted, "has its rollout halted".into()),
                };
                let told = format!("{outcome}, as release {release} failed: {}", quoted(why));
                let mut trouble = about_app(event, app_name?, kind, *release, &told);
                trouble.notification.index = Some(why.index);
                Some(trouble)
            }
            Happening::AgentLost { silent, instances } => {
                let (agent, with) = (quoted(event.agent.as_ref()?), count(*instances, "instance"));
                let told =
                    format!("Agent {agent} was lost with {with}, silent for {}", silent.rough());
                Some(about_cluster(event, Kind::AgentLost, "", &told))
            }
            Happening::MassSilence { wait, .. } => {
                let told = format!("The silence brake is on: {}", event.what);
                Some(Trouble { wait: *wait, ..about_cluster(event, Kind::SilenceBrake, "", &told) })
            }
            Happening::Held { why } => {
                let (cause, found) = match why {
                    Hold::OtherCluster => ("other", "agents belong to another cluster's database"),
                    Hold::NewerThanDatabase => ("older", "apps are newer than the database"),
                    _ => return None,
                };
                let told = format!("The database brake is on: {found}, and are left alone");
                Some(about_cluster(event, Kind::DatabaseBrake, cause, &told))
            }
            _ => None,
        }
    }
}

pub fn topic(kind: Kind, release_or_cause: impl Display) -> String {
    format!("{kind} {release_or_cause}")
}

fn of_crash(next: Next) -> Option<(Kind, Span, String)> {
    let flapping = |crashes, after| {
        Some((Kind::Flapping, after, format!("is flapping, with crash {crashes}")))
    };
    match next {
        Next::Restart { after: Span::ZERO, .. }
        | Next::Move { after: Span::ZERO, .. }
        | Next::InPlace { after: Span::ZERO, .. } => None,
        Next::Restart { crashes, after } | Next::Move { crashes, after } => {
            flapping(crashes, after)
        }
        Next::InPlace { failures: failures @ FLAPS_IN_PLACE.., after } => flapping(failures, after),
        Next::GiveUp { crashes } => {
            Some((Kind::GaveUp, Span::ZERO, format!("was given up after crash {crashes}")))
        }
        Next::Fail => Some((Kind::Failed, Span::ZERO, "has failed".into())),
        _ => None,
    }
}

fn about_app(event: &Event, app: &str, kind: Kind, release: u32, told: &str) -> Trouble {
    let told = format!("App {} {told}", quoted(app));
    let notification = Notification {
        app: Some(app.into()),
        index: event.index,
        agent: event.agent.clone(),
        ..notification(kind, event.at, &told, Some(app))
    };
    Trouble { topic: topic(kind, release), wait: Span::ZERO, notification }
}

/// It names no app. Under the database brake, an app's id may be another app's in this database.
fn about_cluster(event: &Event, kind: Kind, cause: &str, told: &str) -> Trouble {
    let agent = event.agent.clone().filter(|_| kind == Kind::AgentLost);
    let notification = Notification { agent, ..notification(kind, event.at, told, None) };
    Trouble { topic: topic(kind, cause), wait: Span::ZERO, notification }
}
