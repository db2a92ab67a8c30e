//! Which events need a person, and which of those are repeats.
//!
//! Trouble is told of once for each episode. The time is always that at which an event is read, by
//! the database's clock: an event's own is some manager's, and cannot be compared with it.

mod trouble;
mod wording;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use upkeep_api::{Notification, NotificationKind as Kind};
use upkeep_model::{Event, Happening, Span, Time};

use self::trouble::{Trouble, topic};
pub use self::wording::test;

/// The kinds of event that [`Memory::judge`] has any use for.
pub const EVENT_KINDS: [&str; 7] =
    ["crashed", "rollout_failed", "agent_lost", "agent_joined", "mass_silence", "held", "changed"];
/// With [`retry_after`], these last about three and a half hours.
pub const MAX_ATTEMPTS: u32 = 30;
const LONGEST_RETRY: Span = Span::secs(600);
/// More than this many of one kind in one window are summed up.
const SENT_SINGLY: u32 = 5;
const NAMED_IN_A_SUMMARY: usize = 10;
/// The changes that clear an app's crashes and make no release, in the words of [`crate::edit`].
const FRESH_STARTS: [&str; 3] = ["crash history cleared", "started", "pushed"];

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// An episode is over once its trouble has not recurred for this long.
    pub quiet: Span,
}

impl Policy {
    fn window(self) -> Span {
        self.quiet.scaled(0.1)
    }
}

/// What has been told already.
#[derive(Debug, Default)]
pub struct Memory {
    /// When each ends, by [`subject`] and topic. Only the subjects being judged need be here.
    pub episodes: BTreeMap<(String, String), Time>,
    pub bursts: BTreeMap<Kind, Burst>,
}

/// One window's notifications of one kind.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Burst {
    ends_at: Time,
    sent: u32,
    held: u32,
    names: Vec<String>,
}

/// What an event's episodes are kept under.
pub fn subject(event: &Event) -> String {
    match (&event.what, &event.app, &event.agent) {
        (Happening::Held { .. }, ..) | (_, None, None) => "cluster".into(),
        (_, Some(app), _) => format!("app {app}"),
        (_, None, Some(agent)) => format!("agent {agent}"),
    }
}

impl Memory {
    /// `events` come with their apps' names. The notifications have no ids yet.
    pub fn judge(
        &mut self,
        policy: Policy,
        now: Time,
        events: &[(Event, Option<String>)],
    ) -> Vec<Notification> {
        self.episodes.retain(|_, ends_at| now < *ends_at);
        let mut out = self.sum_up(policy, now);
        // A failed rollout tells of the crashes that failed it, which may be stored just before it.
        for (event, _) in events {
            if let Happening::RolloutFailed { release, .. } = event.what {
                let flapping = (subject(event), topic(Kind::Flapping, release));
                self.begins_an_episode(flapping, now, policy.quiet);
            }
        }
        for (event, app) in events {
            if let Some(within) = recovery(policy, &event.what) {
                self.end_episodes(subject(event), now, within);
            } else if let Some(Trouble { topic, wait, notification }) =
                Trouble::of(event, app.as_deref())
                && self.begins_an_episode((subject(event), topic), now, wait + policy.quiet)
            {
                out.extend(self.unless_in_a_flood(policy, now, notification));
            }
        }
        out
    }

    fn end_episodes(&mut self, subject: String, now: Time, within: Span) {
        let from_its_first = self.episodes.range_mut((subject.clone(), String::new())..);
        for (_, ends_at) in from_its_first.take_while(|((of, _), _)| *of == subject) {
            *ends_at = (*ends_at).min(now + within);
        }
    }

    /// If not, it prolongs one.
    fn begins_an_episode(&mut self, key: (String, String), now: Time, lasts: Span) -> bool {
        let ends_at = self.episodes.entry(key).or_insert(now);
        let is_new = *ends_at <= now;
        *ends_at = (*ends_at).max(now + lasts);
        is_new
    }

    fn unless_in_a_flood(
        &mut self,
        policy: Policy,
        now: Time,
        notification: Notification,
    ) -> Option<Notification> {
        let new = || Burst { ends_at: now + policy.window(), ..Burst::default() };
        let burst = self.bursts.entry(notification.kind).or_insert_with(new);
        if burst.sent < SENT_SINGLY {
            burst.sent += 1;
            return Some(notification);
        }
        burst.held += 1;
        if burst.names.len() < NAMED_IN_A_SUMMARY {
            burst.names.extend(notification.app.or(notification.agent.map(|it| it.to_string())));
        }
        None
    }

    /// A flood that goes on gets only a summary in each further window.
    fn sum_up(&mut self, policy: Policy, now: Time) -> Vec<Notification> {
        let mut summaries = Vec::new();
        self.bursts.retain(|&kind, burst| {
            if burst.ends_at <= now && burst.held > 0 {
                summaries.push(wording::summary(kind, now, burst.held, &burst.names));
                let ends_at = now + policy.window();
                *burst = Burst { ends_at, sent: SENT_SINGLY, ..Burst::default() };
            }
            now < burst.ends_at
        });
        summaries
    }
}

/// How soon this ends the episodes of its subject, if it does.
fn recovery(policy: Policy, what: &Happening) -> Option<Span> {
    match what {
        // Not at once, or a poor link would be news each time that it broke.
        Happening::AgentJoined => Some(policy.window()),
        // Whoever has another try wants to hear if that fails too.
        Happening::Changed { change, .. } => {
            change.split("; ").any(|it| FRESH_STARTS.contains(&it)).then_some(Span::ZERO)
        }
        _ => None,
    }
}

/// The wait after this many failed attempts. `None` gives up.
pub fn retry_after(attempts: u32) -> Option<Span> {
    (attempts < MAX_ATTEMPTS)
        .then(|| (Span::secs(1) * (1 << attempts.saturating_sub(1))).min(LONGEST_RETRY))
}
