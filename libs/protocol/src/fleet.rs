//! Asking a manager what is on some agents.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use upkeep_model::{AgentId, AppId, Index, SlotState};

use crate::InstanceView;

/// Answered with [`Residents`] for each agent, in their order.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetQuery {
    /// Those past [`FleetQuery::MAX_AGENTS`] get no answer.
    pub agents: Vec<AgentId>,
    /// Residents come in the order of their places. This is the first to give.
    pub from: Option<Place>,
    /// For each agent. It is lowered to what fits one message.
    pub limit: u32,
    /// Also describe each live instance.
    pub details: bool,
}

impl FleetQuery {
    pub const MAX_AGENTS: usize = 24;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub app: AppId,
    pub index: Index,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Residents {
    pub residents: Vec<Resident>,
    /// Where to go on from, if there may be more.
    pub more: Option<Place>,
}

/// A live instance, or an index that has crashed on this agent and runs nowhere now.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resident {
    /// Its name, or `#ID` if this cluster's database lacks it.
    pub app: String,
    pub index: Index,
    pub state: SlotState,
    pub instance: Option<InstanceView>,
}
