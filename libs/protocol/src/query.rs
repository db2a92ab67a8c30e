//! Questions to managers, agents and any daemon, and their answers.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use upkeep_model::{
    AgentId, AppId, Epoch, Hold, Index, InstanceId, SlotState, Span, Time, Version, Wait,
};

use crate::{Condition, InstanceState, Seconds};

/// `healthmanager.status`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusQuery {
    pub droplet: AppId,
    pub version: Option<Version>,
    pub state: Trouble,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Trouble {
    Flapping,
    Crashed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusAnswer {
    Indices(Vec<FlappingIndex>),
    Instances(Vec<CrashedInstance>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlappingIndex {
    pub index: Index,
    pub since: Seconds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CrashedInstance {
    pub instance: InstanceId,
    pub since: Seconds,
}

/// `healthmanager.health`, which gets one answer per known app.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthQuery {
    pub droplets: Vec<AppVersion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppVersion {
    pub droplet: AppId,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthAnswer {
    pub droplet: AppId,
    pub version: Version,
    pub healthy: u32,
}

/// `healthmanager.query.<partition>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Answered with an [`AppView`] of the indices from `from` on.
    App {
        app: AppId,
        from: Index,
    },
    /// Answered with the first [`AppView`] of each, for as many as fit and at least one.
    Views(Vec<AppId>),
    /// Answered with a [`Tally`] for each app.
    Running(Vec<AppId>),
    /// Answered with our agents that hold instances of the app, crashed ones included.
    Agents(AppId),
    /// Answered with a [`Diagnosis`](crate::Diagnosis).
    Diagnose(AppId),
    /// Answered with [`Troubled`](crate::Troubled) apps: those of this owner, or of all.
    Troubled(Option<String>),
    Fleet(crate::FleetQuery),
    /// Answered with apps that have restarted in place, which the database does not know.
    Restarting,
    /// Answered with a [`Standing`].
    Standing,
    /// Answered by the leader alone, with what it did or why it would not.
    Order(OperatorOrder),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperatorOrder {
    /// Replace now what the silent agents run.
    ReleaseSilence,
    /// Have the agents of another cluster's database join this one.
    Enlist,
    /// Nothing runs on this agent's machine any more.
    DeclareDead(AgentId),
}

/// Whether a manager can act, and all that holds it back. Each list may be cut short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// `None` if the manager that answers does not lead.
    pub epoch: Option<Epoch>,
    pub trusts_its_view: bool,
    /// Until it will, if it goes on hearing the bus.
    pub trusts_in: Span,
    pub paused: bool,
    pub paused_apps: Vec<AppId>,
    pub agents: u32,
    /// While most agents are silent.
    pub silence: Option<MassSilence>,
    /// At least halfway to being lost.
    pub silent_agents: Vec<AgentId>,
    pub foreign_agents: Vec<AgentId>,
    /// Apps whose instances are newer than the database.
    pub ahead: Vec<AppId>,
    /// Silent agents on which a copy that must be the only one may still run.
    pub unconfirmed_agents: Vec<AgentId>,
    /// Its settings, for a plan to go by.
    pub agent_timeout: Span,
    pub mass_loss_wait: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MassSilence {
    pub silent: u32,
    /// Until the first is given up for lost.
    pub remaining: Span,
}

/// How many of an app's wanted indices are so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppView {
    /// What the manager takes to be current, which may be a moment behind.
    pub version: Option<Version>,
    /// One for each wanted index.
    pub slots: Vec<SlotView>,
    /// Live instances that fill no slot.
    pub extras: Vec<SlotView>,
    /// How many indices of a rollout have been found healthy.
    pub rolled: u32,
    /// Where to go on from, if the rest did not fit this message.
    pub more: Option<Index>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotView {
    pub index: Index,
    pub state: SlotState,
    pub crashes: u32,
    pub instance: Option<InstanceView>,
    pub wait: Option<Wait>,
    pub hold: Option<Hold>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceView {
    pub id: InstanceId,
    pub version: Version,
    pub agent: Option<AgentId>,
    pub pid: Option<u32>,
    pub port: Option<u16>,
    pub ready: bool,
    /// How long the manager has seen it in this state.
    pub age: Span,
    pub condition: Option<Condition>,
}

/// `dea.start`, and the answer to `dea.discover`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub id: AgentId,
    pub ip: String,
    /// Of the file server.
    pub port: u16,
    pub version: f64,
}

impl Hello {
    pub const BASELINE_VERSION: f64 = 0.99;
}

/// The answer to `dea.<id>.ping`: the way in to the agent's files and logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Door {
    pub url: String,
    /// Random at each start of the agent.
    pub credentials: [String; 2],
}

/// The answer to `dea.status`. Memory is in megabytes.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AgentStatus {
    #[serde(flatten)]
    pub hello: Hello,
    pub max_memory: u32,
    pub reserved_memory: u32,
    pub used_memory: f64,
    pub num_clients: u32,
    pub state: Option<&'static str>,
}

/// One answer to `droplet.status`. Quotas are in bytes, and 0 where there is none.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InstanceStatus {
    pub name: String,
    pub host: String,
    pub port: Option<u16>,
    pub uris: Vec<String>,
    pub uptime: f64,
    pub mem_quota: u64,
    pub disk_quota: u64,
    pub fds_quota: u64,
    pub usage: Option<Usage>,
    pub cores: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Usage {
    pub time: String,
    /// Per cent of one core.
    pub cpu: f64,
    /// KiB.
    pub mem: f64,
    /// Bytes.
    pub disk: u64,
}

/// One answer to `dea.find.droplet`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Found {
    pub dea: AgentId,
    pub droplet: AppId,
    pub version: Version,
    pub instance: InstanceId,
    pub index: Index,
    pub state: InstanceState,
    pub state_timestamp: Seconds,
    pub file_uri: String,
    pub credentials: [String; 2],
    pub staged: String,
    pub stats: Option<InstanceStatus>,
}

/// One item of the answer to `vcap.component.rejections`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RejectionRecord {
    pub daemon: String,
    pub subject: String,
    /// Malformed, as opposed to well formed but not acted on.
    pub malformed: bool,
    pub cause: String,
    pub times: u64,
    pub last_at: Time,
}
