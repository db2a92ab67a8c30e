//! What an explanation rests on, besides events.

use crate::{AgentId, AppId, Index, InstanceId};

/// The recent failures of one app on one agent.
pub struct Failures {
    pub app: String,
    pub agent: AgentId,
    /// They went with the agent, and did not fail by themselves.
    pub with_agent: bool,
    pub indices: u32,
    /// The platform failed them, or the app has other instances that did not fail there.
    pub points_at_agent: bool,
}

/// An instance whose log may tell what went wrong.
pub struct Witness {
    pub app: AppId,
    pub index: Index,
    pub instance: InstanceId,
    pub agent: AgentId,
    pub is_alive: bool,
}
