//! The one table from subjects to payloads and back.

use serde::{Serialize, de::DeserializeOwned};
use upkeep_model::{AgentId, AppId, Partition, from_json};

use crate::{subject::*, *};

/// NATS's default limit, which a heartbeat, a start or a list of apps may need.
const MAX_LARGE_BYTES: usize = 1024 * 1024;
const MAX_SMALL_BYTES: usize = 64 * 1024;
const MAX_CAUSE_BYTES: usize = 300;

/// Serialises as its payload.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Message {
    Heartbeat(Heartbeat),
    Pulse(Pulse),
    Exited(Exited),
    Note(Box<Note>),
    Updated(Updated),
    ManagerStarted(ManagerStarted),
    Echo(Echo),
    /// Whoever hears it refuses all earlier leaders.
    Leader(Fence),
    /// The lease is free.
    Resigned,
    Briefing(Box<Briefing>),
    /// A hint to read the cluster's own settings again.
    SettingsChanged,
    Status(StatusQuery),
    Health(HealthQuery),
    Placement(Placement),
    #[serde(serialize_with = "payload_only")]
    Query(Partition, Query),
    #[serde(serialize_with = "payload_only")]
    Request(Partition, Request),
    Advertise(Advertisement),
    Locate,
    Discover(Discover),
    Hello(Hello),
    #[serde(serialize_with = "payload_only")]
    ToAgent(AgentId, ToAgent),
    Stop(Filter),
    Update(Update),
    Find(Filter),
    AgentStatus,
    InstanceStatus,
    Register(Route),
    Unregister(Route),
    RouterStarted,
    RouterPulse(RouterPulse),
    ActiveApps(ActiveApps),
    Directory(Directory),
    Lookup(Lookup),
    Wake(Wake),
}

/// `dea.<id>.<verb>`.
#[derive(Clone, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(untagged)]
#[strum(serialize_all = "lowercase")]
pub enum ToAgent {
    Start(Box<Start>),
    Stop(Filter),
    /// Publish a complete heartbeat.
    Sync,
    Verdict(Verdict),
    Permit(Permit),
    Clear(Clearance),
    /// On an operator's word: stop all that another cluster started here, and join this one.
    Enlist(Fence),
    /// A retry: forget the app's failures, and restart now what waits.
    Forgive(Updated),
    /// The note with this stamp is in the event log.
    Noted(Stamp),
    Withdrawn(Withdrawn),
    Once(Box<OneOff>),
    Drain(Drain),
    Undrain,
    Evacuate(Evacuate),
    /// Only asks for the answer that those three get.
    Departures,
    Ping,
    /// From a starting agent: if anyone answers, the id is taken.
    Claim,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Answer {
    Status(StatusAnswer),
    Health(HealthAnswer),
    App(AppView),
    Views(Vec<AppView>),
    Diagnosis(crate::Diagnosis),
    Troubled(crate::Troubled),
    Fleet(Vec<crate::Residents>),
    Running(Vec<Tally>),
    Apps(Vec<AppId>),
    Standing(Box<Standing>),
    Obeyed(Result<String, String>),
    Agents(Vec<AgentId>),
    Start(StartAnswer),
    Hello(Hello),
    Door(Door),
    Departures(Departures),
    AgentStatus(AgentStatus),
    InstanceStatus(InstanceStatus),
    Found(Box<Found>),
}

/// Why a message, or a part of one, had no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub subject: String,
    pub malformed: bool,
    pub cause: String,
}

impl Rejection {
    pub fn malformed(subject: &str, cause: impl ToString) -> Rejection {
        Rejection { malformed: true, ..Rejection::ignored(subject, cause) }
    }

    pub fn ignored(subject: &str, cause: impl ToString) -> Rejection {
        Rejection {
            subject: printable(subject),
            malformed: false,
            cause: printable(&cause.to_string()),
        }
    }
}

/// A cause may quote its sender, at any length, and is bound for logs and terminals.
fn printable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_CAUSE_BYTES)].replace(char::is_control, "\u{fffd}")
}

fn payload_only<S: serde::Serializer>(
    _address: &impl Sized,
    payload: &impl Serialize,
    out: S,
) -> Result<S::Ok, S::Error> {
    payload.serialize(out)
}

impl Message {
    pub fn subject(&self) -> String {
        let fixed = match self {
            Message::Query(partition, _) => return query(partition),
            Message::Request(partition, _) => return requests(partition),
            Message::ToAgent(id, verb) => return format!("dea.{id}.{}", <&str>::from(verb)),
            Message::Heartbeat(_) => HEARTBEAT,
            Message::Pulse(_) => PULSE,
            Message::Exited(_) => EXITED,
            Message::Note(_) => NOTE,
            Message::Updated(_) => UPDATED,
            Message::ManagerStarted(_) => MANAGER_START,
            Message::Echo(_) => ECHO,
            Message::Leader(_) => LEADER,
            Message::Resigned => RESIGNED,
            Message::Briefing(_) => BRIEFING,
            Message::SettingsChanged => SETTINGS_CHANGED,
            Message::Status(_) => STATUS,
            Message::Health(_) => HEALTH,
            Message::Placement(_) => PLACEMENT,
            Message::Advertise(_) => ADVERTISE,
            Message::Locate => LOCATE,
            Message::Discover(_) => DISCOVER,
            Message::Hello(_) => HELLO,
            Message::Stop(_) => STOP,
            Message::Update(_) => UPDATE,
            Message::Find(_) => FIND,
            Message::AgentStatus => AGENT_STATUS,
            Message::InstanceStatus => INSTANCE_STATUS,
            Message::Register(_) => REGISTER,
            Message::Unregister(_) => UNREGISTER,
            Message::RouterStarted => ROUTER_START,
            Message::RouterPulse(_) => ROUTER_PULSE,
            Message::ActiveApps(_) => ACTIVE_APPS,
            Message::Directory(_) => DIRECTORY,
            Message::Lookup(_) => LOOKUP,
            Message::Wake(_) => WAKE,
        };
        fixed.into()
    }

    pub fn payload(&self) -> Vec<u8> {
        match serde_json::to_vec(self).expect("messages have only text keys") {
            nothing if nothing == b"null" => Vec::new(),
            json if matches!(self, Message::ActiveApps(_)) => ActiveApps::deflate(&json),
            json => json,
        }
    }

    pub fn decode(subject: &str, payload: &[u8]) -> Result<Message, Rejection> {
        match decode(subject, payload) {
            Ok(Some(message)) => Ok(message),
            Ok(None) => Err(Rejection::ignored(subject, "upkeep has no such subject")),
            Err(cause) => Err(Rejection::malformed(subject, cause)),
        }
    }
}

fn decode(subject: &str, payload: &[u8]) -> Result<Option<Message>, String> {
    Ok(Some(match subject {
        HEARTBEAT => Message::Heartbeat(Heartbeat::decode(within(MAX_LARGE_BYTES, payload)?)?),
        PULSE => Message::Pulse(small(payload)?),
        EXITED => Message::Exited(small(payload)?),
        NOTE => Message::Note(small(payload)?),
        UPDATED => Message::Updated(small(payload)?),
        // The baseline gives this one no body, so none can be wrong.
        MANAGER_START => Message::ManagerStarted(small(payload).unwrap_or_default()),
        ECHO => Message::Echo(small(payload)?),
        LEADER => Message::Leader(small(payload)?),
        RESIGNED => Message::Resigned,
        BRIEFING => Message::Briefing(large(payload)?),
        SETTINGS_CHANGED => Message::SettingsChanged,
        STATUS => Message::Status(small(payload)?),
        HEALTH => Message::Health(large(payload)?),
        PLACEMENT => Message::Placement(large(payload)?),
        ADVERTISE => Message::Advertise(small(payload)?),
        LOCATE => Message::Locate,
        DISCOVER => Message::Discover(small(payload)?),
        HELLO => Message::Hello(small(payload)?),
        STOP => Message::Stop(large(payload)?),
        UPDATE => Message::Update(large(payload)?),
        FIND => Message::Find(large(payload)?),
        AGENT_STATUS => Message::AgentStatus,
        INSTANCE_STATUS => Message::InstanceStatus,
        REGISTER => Message::Register(small(payload)?),
        UNREGISTER => Message::Unregister(small(payload)?),
        ROUTER_START => Message::RouterStarted,
        ROUTER_PULSE => Message::RouterPulse(small(payload)?),
        ACTIVE_APPS => Message::ActiveApps(ActiveApps::decode(within(MAX_LARGE_BYTES, payload)?)?),
        DIRECTORY => Message::Directory(large(payload)?),
        LOOKUP => Message::Lookup(small(payload)?),
        WAKE => Message::Wake(small(payload)?),
        _ => return decode_addressed(subject, payload),
    }))
}

fn decode_addressed(subject: &str, payload: &[u8]) -> Result<Option<Message>, String> {
    if let Some(partition) = subject.strip_prefix(REQUESTS_PREFIX) {
        return Ok(Some(Message::Request(partition.parse()?, large(payload)?)));
    }
    if let Some(partition) = subject.strip_prefix(QUERY_PREFIX) {
        return Ok(Some(Message::Query(partition.parse()?, large(payload)?)));
    }
    let Some((id, verb)) = subject.strip_prefix("dea.").and_then(|rest| rest.split_once('.'))
    else {
        return Ok(None);
    };
    let command = match verb {
        "start" => ToAgent::Start(large(payload)?),
        "stop" => ToAgent::Stop(large(payload)?),
        "sync" => ToAgent::Sync,
        "verdict" => ToAgent::Verdict(small(payload)?),
        "permit" => ToAgent::Permit(small(payload)?),
        "clear" => ToAgent::Clear(small(payload)?),
        "enlist" => ToAgent::Enlist(small(payload)?),
        "forgive" => ToAgent::Forgive(small(payload)?),
        "noted" => ToAgent::Noted(small(payload)?),
        "withdrawn" => ToAgent::Withdrawn(small(payload)?),
        "once" => ToAgent::Once(large(payload)?),
        "drain" => ToAgent::Drain(small(payload)?),
        "undrain" => ToAgent::Undrain,
        "evacuate" => ToAgent::Evacuate(large(payload)?),
        "departures" => ToAgent::Departures,
        "ping" => ToAgent::Ping,
        "claim" => ToAgent::Claim,
        _ => return Ok(None),
    };
    Ok(Some(Message::ToAgent(id.parse()?, command)))
}

fn within(limit: usize, payload: &[u8]) -> Result<&[u8], String> {
    match payload.len() {
        size if size > limit => {
            Err(format!("{size} bytes is over this subject's limit of {limit}"))
        }
        _ => Ok(payload),
    }
}

fn small<T: DeserializeOwned>(payload: &[u8]) -> Result<T, String> {
    from_json(within(MAX_SMALL_BYTES, payload)?)
}

fn large<T: DeserializeOwned>(payload: &[u8]) -> Result<T, String> {
    from_json(within(MAX_LARGE_BYTES, payload)?)
}
