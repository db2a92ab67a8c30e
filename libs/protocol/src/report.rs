//! What agents tell managers, and how managers answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;
use upkeep_model::{
    AgentId, AppId, ClusterId, Epoch, Exit, Happening, Index, InstanceId, Next, Partition,
    Revision, Span, Version, from_json,
};

use crate::{Fence, Seconds, as_number, is_false, null_as_default};

/// A point in one agent's story. `run` rises with each start of the agent, and `seq` with each
/// change that it reports, so a receiver can tell a late message from a gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub run: u64,
    pub seq: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub dea: AgentId,
    pub stamp: Stamp,
    /// The last pulse of an agent that has stopped its instances and is exiting.
    #[serde(default, skip_serializing_if = "is_false")]
    pub goodbye: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat<E = Entry> {
    pub dea: Option<AgentId>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub prod: bool,
    pub droplets: Vec<E>,
    pub upkeep: Option<Listing>,
    /// Why entries were left out of `droplets` when it was read.
    #[serde(skip)]
    pub unreadable: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub stamp: Stamp,
    /// Every instance is listed. Otherwise this reports one change.
    #[serde(default, skip_serializing_if = "is_false")]
    pub complete: bool,
    pub cluster: Option<ClusterId>,
    /// The highest epoch that the agent has obeyed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub epochs: BTreeMap<Partition, Epoch>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub droplet: AppId,
    pub version: Version,
    pub instance: InstanceId,
    pub index: Index,
    pub state: InstanceState,
    pub state_timestamp: Option<Seconds>,
    pub cc_partition: Option<Partition>,
    pub pid: Option<u32>,
    pub port: Option<u16>,
    /// Of its app, when it was started.
    pub revision: Option<Revision>,
    /// The reason that its exit will be reported with, once that is certain.
    pub leaving: Option<ExitReason>,
    pub exit: Option<Exit>,
    /// A manager has answered this crash, so no other must count it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub judged: bool,
    pub fallback: Option<Fallback>,
    pub condition: Option<Box<Condition>>,
}

/// Of one of our agents' complete lists, only what tells whether the rest is worth reading. It borrows
/// its text, which makes it several times cheaper to read than the whole.
#[derive(Deserialize)]
pub struct Glance<'a> {
    pub dea: AgentId,
    pub upkeep: Listing,
    #[serde(borrow)]
    pub droplets: Vec<Mark<'a>>,
}

#[derive(Deserialize)]
pub struct Mark<'a> {
    pub instance: &'a str,
    #[serde(borrow)]
    pub cc_partition: Option<&'a str>,
    state: InstanceState,
    #[serde(default)]
    judged: bool,
    fallback: Option<Fallback>,
    condition: Option<IgnoredAny>,
    leaving: Option<IgnoredAny>,
}

impl Glance<'_> {
    pub fn at(payload: &[u8]) -> Option<Glance<'_>> {
        // Anything else would be read to its end for nothing.
        let list = str::from_utf8(payload).ok().filter(|it| it.contains(r#""complete":true"#))?;
        serde_json::from_str(list).ok()
    }
}

impl Mark<'_> {
    /// Nothing about it changes, or needs an answer, without a report of its own.
    pub fn is_settled(&self) -> bool {
        self.condition.is_none()
            && self.fallback.is_none()
            && if self.judged {
                self.state == InstanceState::Crashed
            } else {
                self.state == InstanceState::Running && self.leaving.is_none()
            }
    }
}

/// What an agent does about a crash when no start comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    /// It will start a new instance by itself, unless a verdict tells it not to.
    Pending,
    Done,
}

/// Whatever is out of the ordinary about a live instance.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    /// Of its processes, in place.
    pub restarts: u32,
    /// Until the next of those.
    pub restart_in: Option<Span>,
    /// Its app runs at most one copy, and it launches nothing until it gets a [`Clearance`].
    #[serde(skip_serializing_if = "is_false")]
    pub uncleared: bool,
    /// It has been ready, and is not now.
    #[serde(skip_serializing_if = "is_false")]
    pub lapsed: bool,
    /// It listens, but not where it was told to.
    #[serde(skip_serializing_if = "is_false")]
    pub misdirected: bool,
    /// A liveness check has yet to pass for the first time.
    #[serde(skip_serializing_if = "is_false")]
    pub unproven: bool,
    /// A check calls for a kill, and the agent awaits a [`Permit`].
    #[serde(skip_serializing_if = "is_false")]
    pub condemned: bool,
    /// A check has had it killed, and it has not been ready and proven since.
    #[serde(skip_serializing_if = "is_false")]
    pub mending: bool,
    /// In words, with the check's own output.
    pub concern: Option<String>,
}

/// Something for the event log that only an agent can know. It is repeated until it is noted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub dea: AgentId,
    /// Notes are numbered apart from changes.
    pub stamp: Stamp,
    pub cc_partition: Partition,
    pub droplet: AppId,
    pub index: Index,
    pub instance: InstanceId,
    /// How long ago it happened, as no two clocks agree on when.
    pub age: Span,
    pub what: Happening,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum InstanceState {
    Starting,
    Running,
    Crashed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ExitReason {
    Stopped,
    Crashed,
    DeaShutdown,
    /// Not an end: the instance serves on until it is replaced.
    DeaEvacuation,
}

impl Heartbeat {
    pub(crate) fn decode(payload: &[u8]) -> Result<Heartbeat, String> {
        let heartbeat = serde_json::from_slice(payload).or_else(|_| Self::salvage(payload))?;
        if heartbeat.upkeep.is_some() && heartbeat.dea.is_none() {
            return Err("dea: missing, which `upkeep` needs".into());
        }
        Ok(heartbeat)
    }

    /// Reads each entry by itself, so that a bad one costs nothing but itself.
    fn salvage(payload: &[u8]) -> Result<Heartbeat, String> {
        let Heartbeat::<&RawValue> { dea, prod, droplets: raw, mut upkeep, .. } =
            from_json(payload)?;
        let (mut droplets, mut unreadable) = (Vec::with_capacity(raw.len()), Vec::new());
        for (position, entry) in raw.into_iter().enumerate() {
            if unreadable.len() == MAX_UNREADABLE {
                return Err(format!(
                    "over {MAX_UNREADABLE} bad entries, such as {}",
                    unreadable[0]
                ));
            }
            match from_json(entry.get().as_bytes()) {
                Ok(entry) => droplets.push(entry),
                Err(cause) => unreadable.push(format!("droplets[{position}]: {cause}")),
            }
        }
        if let Some(listing) = &mut upkeep {
            // What we could not read may well be alive.
            listing.complete &= unreadable.is_empty();
        }
        Ok(Heartbeat { dea, prod, droplets, upkeep, unreadable })
    }
}

/// More than an agent can hold: past this the message is junk, not a list with mistakes.
const MAX_UNREADABLE: usize = 2048;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exited {
    pub droplet: AppId,
    pub version: Version,
    pub instance: InstanceId,
    pub index: Index,
    pub reason: ExitReason,
    pub cc_partition: Option<Partition>,
    pub crash_timestamp: Option<Seconds>,
    pub exit_status: Option<i32>,
    pub exit_description: Option<String>,
    pub upkeep: Option<ExitDetail>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExitDetail {
    pub dea: AgentId,
    pub stamp: Stamp,
    pub exit: Option<Exit>,
    pub fallback: Option<Fallback>,
}

impl Exited {
    pub fn exit(&self) -> Exit {
        let ours = self.upkeep.as_ref().and_then(|detail| detail.exit.clone());
        ours.or(self.exit_status.map(|code| Exit::Code { code })).unwrap_or_default()
    }
}

/// The manager's answer to a crash report.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub instance: InstanceId,
    pub next: Next,
    pub upkeep: Option<Fence>,
}

/// The manager's answer to an instance that is [`Condition::condemned`].
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    pub instance: InstanceId,
    /// Without it, kill now. A hold runs out, so that a manager that has gone holds nothing.
    pub hold_for: Option<Span>,
    pub upkeep: Option<Fence>,
}

/// The manager has made sure that no other copy of the instance's index can be running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clearance {
    pub instance: InstanceId,
    pub upkeep: Fence,
}

/// A hint to read an app from Postgres again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Updated {
    #[serde(serialize_with = "as_number")]
    pub droplet: AppId,
    #[serde(default, deserialize_with = "null_as_default")]
    pub cc_partition: Partition,
}
