//! What the webhook is sent, and what became of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use upkeep_model::{AgentId, Index};
use utoipa::{IntoParams, ToSchema};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NotificationKind {
    Flapping,
    GaveUp,
    Failed,
    RolloutReverted,
    RolloutHalted,
    AgentLost,
    SilenceBrake,
    DatabaseBrake,
    Test,
}

/// The body of a request to the webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Notification {
    /// The same in every attempt.
    pub id: String,
    pub kind: NotificationKind,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// The app's name.
    pub app: Option<String>,
    pub index: Option<Index>,
    pub agent: Option<AgentId>,
    /// 1, or how many notifications this one sums up.
    pub count: u32,
    /// For a chat: what happened and what to run, with no live markup from apps or agents.
    pub text: String,
    /// What to run next.
    pub command: String,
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
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryState {
    Pending,
    Delivered,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    #[serde(flatten)]
    pub notification: Notification,
    pub state: DeliveryState,
    pub attempts: u32,
    /// While it is pending.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt: Option<Timestamp>,
    /// Of the last attempt that failed, even if a later one succeeded.
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deliveries {
    /// The controller that answered has a webhook.
    pub enabled: bool,
    /// Oldest first.
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DeliveryQuery {
    /// How many of the latest. Default 20; 1,000 are kept.
    pub limit: Option<u32>,
}
