//! The bodies of the HTTP API. Their doc comments become the OpenAPI document.

mod draining;
mod notifications;
mod plans;
mod progress;
mod releases;
mod routes;
mod secrets;
mod uploads;
mod users;
mod why;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use upkeep_model::{
    AgentId, AppId, AppSpec, AppState, Digest, Driver, Enforcement, Exit, Index, InstanceId,
    PackageState, Partition, Runtime, SlotState, Version, Wait,
    spec::{AppName, Command, Instances, ProcessName, Route, TokenName},
};
use utoipa::{IntoParams, ToSchema};

pub use crate::{
    draining::*, notifications::*, plans::*, progress::*, releases::*, routes::*, secrets::*,
    uploads::*, users::*, why::*,
};

/// Every path starts with this.
pub const PREFIX: &str = "/api/v1";

/// The body of every error.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub error: String,
    /// The last lines of a build or release command that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Info {
    pub user: String,
    pub version: String,
    pub partition: Partition,
    pub manager_answers: bool,
}

/// Whether the cluster is being healed, and all that holds that back. A list has at most 2,000.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub partition: Partition,
    /// Null while no manager leads.
    pub epoch: Option<u32>,
    /// The manager has heard the bus for long enough to call something missing.
    pub trusts_its_view: bool,
    pub agents: u32,
    /// All healing is paused.
    pub paused: bool,
    pub paused_apps: Vec<String>,
    /// How many, while the silence brake is on.
    pub silent_agents: Option<u32>,
    /// Until that brake begins to come off by itself.
    pub silence_remaining_ms: Option<u64>,
    /// The database brake: agents that belong to another cluster's database.
    pub foreign_agents: Vec<AgentId>,
    /// The database brake: apps whose instances are newer than the database. `#ID` if it lacks them.
    pub newer_apps: Vec<String>,
    /// Silent agents on which an `at_most_one` app may still run.
    pub unconfirmed_agents: Vec<AgentId>,
    /// The agents that are draining or drained.
    pub drains: Vec<Agent>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Brake {
    Silence,
    Database,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Done {
    /// In words.
    pub done: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub user: String,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: TokenName,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub name: TokenName,
    /// Shown this once.
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct App {
    pub id: AppId,
    pub name: AppName,
    pub state: AppState,
    pub package_state: PackageState,
    /// As on the bus. Null until the app is staged.
    pub version: Option<Version>,
    pub release: Option<u32>,
    /// Null once that release has proved healthy.
    pub rollout: Option<Rollout>,
    /// How many are wanted.
    pub instances: u32,
    /// How many wanted indices have a ready instance, of any release. Null if no manager answered,
    /// and in the answer to a change, which does not ask one.
    pub running: Option<u32>,
    /// How many wanted indices have finished their work, either way.
    pub succeeded: u32,
    pub failed: u32,
    pub routes: Vec<Route>,
    /// It is stopped for being idle, and a request starts it again.
    pub asleep: bool,
    /// An operator has paused its healing.
    pub paused: bool,
    /// Rises with each change. Send it as `If-Match` to refuse a change made on stale knowledge.
    pub generation: u64,
    pub partition: Partition,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppDetail {
    #[serde(flatten)]
    pub app: App,
    pub spec: AppSpec,
    /// How many indices of a rollout have been found healthy.
    pub rolled: u32,
    /// One for each wanted index: about the current release, or about what serves there until its
    /// turn. Empty if no manager answered.
    pub slots: Vec<Slot>,
    /// Live instances that fill no slot: old releases, duplicates, and those being stopped.
    pub extras: Vec<Slot>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Slot {
    pub index: Index,
    pub state: SlotState,
    pub instance: Option<InstanceId>,
    pub version: Option<Version>,
    pub agent: Option<AgentId>,
    pub pid: Option<u32>,
    pub port: Option<u16>,
    /// How long the instance has been in this state.
    pub age_ms: Option<u64>,
    /// The crashes that count towards this index's back-off.
    pub crashes: u32,
    /// How often the instance's processes have been restarted in place.
    pub restarts: u32,
    /// What is wrong with the instance, in its check's own words.
    pub concern: Option<String>,
    /// How its agent enforces limits.
    pub enforcement: Option<Enforcement>,
    /// Why nothing runs here yet, for programs.
    #[schema(value_type = Option<Object>)]
    pub wait: Option<Wait>,
    /// What is wrong or awaited here, or why an extra instance is kept, for people.
    pub note: Option<String>,
}

/// Makes a release from an upload or an image, after the app's build and release commands.
/// The settings and the release change together, or not at all.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    /// The SHA-256 that the upload returned. None for an image.
    pub package: Option<Digest>,
    /// The app's `upkeep.yml`. Keys that the previous one had and this one lacks are unset.
    #[schema(value_type = Option<AppSpec>)]
    pub manifest: Option<Map<String, Value>>,
    /// A JSON merge patch of the spec, applied after the manifest.
    #[serde(default)]
    #[schema(value_type = AppSpec)]
    pub settings: Map<String, Value>,
    /// Also start the app.
    #[serde(default)]
    pub start: bool,
    /// Answer with lines of `Progress` as it goes, the last of which has the result.
    #[serde(default)]
    pub stream: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Staged {
    pub app: App,
    /// The last lines of the build and the release command, unless they were streamed.
    pub output: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub command: Command,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Ran {
    #[schema(value_type = Object)]
    pub exit: Exit,
    /// The exit code, or 128 plus the signal. Null if the command never ran.
    pub exit_status: Option<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    pub instances: Instances,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises in the order in which events become visible, so it is safe as a cursor.
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub app: Option<AppId>,
    /// Null for an app that the database does not know.
    pub app_name: Option<String>,
    pub index: Option<Index>,
    pub instance: Option<InstanceId>,
    pub agent: Option<AgentId>,
    pub kind: String,
    pub message: String,
    /// The same as `message`, for programs.
    #[schema(value_type = Object)]
    pub detail: Value,
}

/// Apps come in the order of their ids.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AppQuery {
    /// Give the apps after this id.
    pub after: Option<i64>,
    /// Default and at most 1,000.
    pub limit: Option<u32>,
}

impl AppQuery {
    pub const MAX_LIMIT: u32 = 1000;
}

/// Events come oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// Give the first events after this id. Without it, the latest.
    pub after: Option<i64>,
    /// Default 100, at most 10,000.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Crash {
    /// The id of its event.
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub index: Option<Index>,
    pub instance: Option<InstanceId>,
    pub agent: Option<AgentId>,
    pub version: Version,
    #[schema(value_type = Object)]
    pub exit: Exit,
    /// The exit code, or 128 plus the signal.
    pub exit_status: Option<i32>,
    /// What the manager decided, in words.
    pub next: String,
}

/// A bus message that a daemon rejected or ignored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BusRejection {
    /// When it last happened.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub daemon: String,
    pub subject: String,
    /// Malformed, as opposed to well formed but not acted on.
    pub malformed: bool,
    pub cause: String,
    pub times: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub id: AgentId,
    pub state: AgentState,
    /// The rest is from its advertisement, and null while it has none. Memory is in megabytes.
    pub instances: Option<u32>,
    pub available_memory: Option<u32>,
    pub max_memory: Option<u32>,
    pub runtimes: Option<Vec<Runtime>>,
    pub drivers: Option<Vec<Driver>>,
    pub prod: Option<bool>,
    pub zone: Option<String>,
    /// Until the deadline of its drain, as of that advertisement.
    pub drain_remaining_ms: Option<u64>,
    pub enforcement: Option<Enforcement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum AgentState {
    Live,
    Draining,
    /// Up and empty, and takes nothing until it is undrained.
    Drained,
    /// Stopping its instances.
    Leaving,
    Left,
    Lost,
    /// A sender without our fields: a Cloud Foundry DEA, or a person.
    Baseline,
}

/// Asks for log lines. To follow, ask again with the cursors of the last answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    /// Read crashed instances and not live ones.
    pub crashed: bool,
    /// Only this instance, whether live or crashed.
    pub instance: Option<InstanceId>,
    /// How many last lines to give of each instance. Default 100. Ignored when following.
    pub tail: Option<u32>,
    /// When following: give what came after these, and all of any instance that is new.
    pub cursors: Option<Cursors>,
}

pub type Cursors = BTreeMap<String, BTreeMap<String, u64>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Logs {
    /// Oldest first.
    pub lines: Vec<LogLine>,
    pub cursors: Cursors,
    /// Instances of which earlier lines are left out: rotated away, or too many for one answer.
    pub gaps: Vec<InstanceId>,
    /// Agents whose lines are missing here, and why.
    pub unreachable: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub index: Index,
    pub instance: InstanceId,
    /// Absent for the app's own process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sidecar: Option<ProcessName>,
    pub stream: Stream,
    /// As the app wrote it, control characters included.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}
