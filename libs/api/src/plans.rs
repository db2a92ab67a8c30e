//! What a push, or the loss of agents, would do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use upkeep_model::{
    AgentId, AppSpec, Index, Package, Span, Wait,
    spec::{AppName, BindingName, VariableName},
};
use utoipa::ToSchema;

/// Of a plan's `steps` and `moves`. Its counts are always of all.
pub const MAX_PLAN_ROWS: usize = 1000;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pushes {
    /// Each is planned as if those before it had been pushed.
    pub apps: Vec<Push>,
}

// Not `Debug`, so that its secrets cannot be logged.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Push {
    pub name: AppName,
    /// The digests that its upload would have. None for an image.
    pub package: Option<Package>,
    /// As for `stage`.
    #[schema(value_type = Option<AppSpec>)]
    pub manifest: Option<Map<String, Value>>,
    #[serde(default)]
    #[schema(value_type = AppSpec)]
    pub settings: Map<String, Value>,
    /// Those that it would be bound to first.
    #[serde(default)]
    pub bindings: Vec<BindingName>,
    /// Those that would be set first. They are compared with the stored ones, and forgotten.
    #[serde(default)]
    pub secrets: BTreeMap<VariableName, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Loss {
    pub agents: Vec<AgentId>,
    pub zones: Vec<String>,
}

/// The worst of what a plan has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    /// Everything would run, if not at once.
    Fits,
    /// Planning took too long. What is listed would happen, and more may.
    CutShort,
    /// Something would stay down until a person acts.
    NeedsAPerson,
    DoesNotFit,
    Refused,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PushPlan {
    pub outlook: Outlook,
    pub apps: Vec<AppPlan>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppPlan {
    pub name: AppName,
    pub effect: PushEffect,
    /// The number of the release that would be current.
    pub release: Option<u32>,
    /// Null for an image.
    pub files: Option<FilesChange>,
    pub changes: Vec<FieldChange>,
    /// The errors that the push would meet.
    pub refusals: Vec<String>,
    /// What only the push itself can show, and what was taken for it.
    pub assumptions: Vec<String>,
    /// Null if it is refused.
    pub instances: Option<Turnover>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PushEffect {
    NewApp,
    NewRelease,
    InPlace,
    Unchanged,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FilesChange {
    /// There are none to compare with.
    New,
    Changed,
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FieldChange {
    /// A path in the settings, such as `env.MODE`; or `state`, `secret.KEY` or `binding.NAME`.
    pub field: String,
    /// Null if it is not set. A secret is `[secret]`.
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// What becomes of one app's instances.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Turnover {
    pub starts: u32,
    pub replaces: u32,
    pub stops: u32,
    pub batches: u32,
    /// An old instance goes before its replacement starts. Otherwise it goes once that is healthy.
    pub stops_first: bool,
    /// The batch after which the rollout waits for `upkeep promote`.
    pub promote_after: Option<u32>,
    /// The first 1,000, by batch.
    pub steps: Vec<PlannedStep>,
    /// What would be left without an instance.
    pub waiting: Vec<Stranded>,
    /// Why the rollout would fail, and what would follow.
    pub failure: Option<String>,
    pub is_cut_short: bool,
}

/// A start has only `to`, a stop only `from`, and a replacement both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlannedStep {
    /// From 1.
    pub batch: u32,
    pub index: Index,
    pub from: Option<AgentId>,
    pub to: Option<AgentId>,
    /// Of what is started.
    pub release: Option<u32>,
    pub canary: bool,
}

/// Indices of one app that wait for the same thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stranded {
    pub indices: Vec<Index>,
    #[schema(value_type = Object)]
    pub wait: Wait,
    /// The same in words.
    pub note: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LossPlan {
    pub outlook: Outlook,
    pub agents: Vec<AgentId>,
    /// Null unless so many fall silent that everything waits at first.
    pub brake: Option<Braking>,
    /// How many indices have an instance on those agents.
    pub instances: u32,
    /// How many of them would be replaced with no wait of their own, would wait, and would find no
    /// room. One that waits and then finds none counts twice.
    pub moving: u32,
    pub waiting: u32,
    pub not_fitting: u32,
    /// The first 1,000, the worst first.
    pub moves: Vec<PlannedMove>,
    /// Apps that serve now, and only from those agents.
    pub not_serving: Vec<AppName>,
    pub is_cut_short: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Braking {
    pub silent: u32,
    pub roster: u32,
    #[schema(value_type = String, example = "1m")]
    pub wait: Span,
}

/// With neither `to` nor `stuck`, the index needs no new instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlannedMove {
    pub app: AppName,
    pub index: Index,
    pub from: AgentId,
    /// What it waits for first, from when its agent is given up.
    #[schema(value_type = Option<Object>)]
    pub wait: Option<Wait>,
    /// Where it goes, once any wait is over.
    pub to: Option<AgentId>,
    /// Why it goes nowhere even then.
    #[schema(value_type = Option<Object>)]
    pub stuck: Option<Wait>,
}
