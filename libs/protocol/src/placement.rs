//! From the manager's request to a controller's choice of agent, and back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use upkeep_model::{
    AgentId, AppId, AttemptId, Driver, Enforcement, Epoch, Index, InstanceId, Megabytes, Needs,
    NoRoom, Refusal, Runtime, Version, restart::History, rollout::Conclusion,
};

use crate::{DrainProgress, Limits, RuntimeInfo, Seconds, is_false, null_as_default};

/// `cloudcontrollers.hm.requests.<partition>`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub droplet: AppId,
    pub op: Op,
    pub last_updated: Option<Seconds>,
    pub version: Option<Version>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub indices: Vec<Index>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceId>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "is_false")]
    pub flapping: bool,
    pub upkeep: Option<Mandate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "UPPERCASE", try_from = "String")]
#[strum(ascii_case_insensitive)]
pub enum Op {
    Start,
    Stop,
    Spindown,
    /// Ours: the app's rollout is over, as the mandate says.
    Conclude,
}

impl TryFrom<String> for Op {
    type Error = String;

    fn try_from(op: String) -> Result<Op, String> {
        op.parse().map_err(|_| format!("{op:.40?} is not START, STOP, SPINDOWN or CONCLUDE"))
    }
}

/// Controllers keep no state, so a request brings what the manager knows.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mandate {
    pub epoch: Epoch,
    /// The app's generation that the decision rests on.
    pub generation: u64,
    pub attempt: Option<AttemptId>,
    /// For a start, the agent to try first. For a stop, the agent of ours that has the instances.
    pub agent: Option<AgentId>,
    /// The agents to try last, in that order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoid: Vec<AgentId>,
    /// Where the app's other instances are.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub spread: BTreeMap<AgentId, u32>,
    /// Of the indices that have crashed lately, for their agents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub histories: Vec<(Index, History)>,
    pub conclusion: Option<Conclusion>,
}

/// A controller's answer to a START.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub droplet: AppId,
    pub attempt: AttemptId,
    pub indices: Vec<Index>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Placed(AgentId),
    NoRoom(NoRoom),
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advertisement {
    pub id: AgentId,
    /// Megabytes.
    pub available_memory: u32,
    #[serde(default, deserialize_with = "null_as_default")]
    pub runtimes: Vec<Runtime>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub prod: bool,
    /// Takes only apps that ask for one of its runtimes.
    #[serde(default, skip_serializing_if = "is_false")]
    pub dedicated: bool,
    /// How many seconds this holds for.
    pub lifetime: Option<f64>,
    pub upkeep: Option<Capacity>,
}

/// Our agents advertise even when they are full, so that "no room" can say why.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub max_memory: u32,
    pub instances: u32,
    pub max_instances: u32,
    #[serde(default = "process_only")]
    pub drivers: Vec<Driver>,
    pub zone: Option<String>,
    pub enforcement: Option<Enforcement>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub leaving: bool,
    pub drain: Option<DrainProgress>,
    /// How many of its instances a rebalance is moving away.
    pub moving: Option<u32>,
}

fn process_only() -> Vec<Driver> {
    vec![Driver::Process]
}

/// What an instance that reserves nothing counts as, until its agent has measured it.
const LEAST_MEMORY: Megabytes = Megabytes(1);

impl Advertisement {
    pub fn drivers(&self) -> &[Driver] {
        self.upkeep.as_ref().map_or(&[Driver::Process], |capacity| &capacity.drivers)
    }

    pub fn is_leaving(&self) -> bool {
        self.upkeep.as_ref().is_some_and(|capacity| capacity.leaving)
    }

    /// How many more instances with these needs fit, which is at least one; or why none does.
    /// The agent, the controller and the manager all judge room by this.
    pub fn room_for(&self, needs: &Needs) -> Result<u32, Refusal> {
        let capacity = self.upkeep.as_ref();
        let free_slots = capacity.map_or(u32::MAX, |c| c.max_instances.saturating_sub(c.instances));
        let needed = needs.memory.unwrap_or(LEAST_MEMORY);
        match &needs.runtime {
            _ if self.is_leaving() => Err(Refusal::Leaving),
            _ if !self.drivers().contains(&needs.driver) => {
                Err(Refusal::Driver { driver: needs.driver })
            }
            Some(runtime) if !self.runtimes.contains(runtime) => {
                Err(Refusal::Runtime { runtime: runtime.clone() })
            }
            None if self.dedicated => Err(Refusal::Dedicated),
            _ if self.prod && !needs.prod => Err(Refusal::ProdOnly),
            _ if self.available_memory < needed.0 => Err(Refusal::Memory { needed }),
            _ if free_slots == 0 => Err(Refusal::Full),
            _ => Ok(free_slots.min(self.available_memory / needed.0.max(1))),
        }
    }

    /// Nothing fits, whatever it needs.
    pub fn is_full(&self) -> bool {
        let is_closed = |it: &Capacity| it.leaving || it.instances >= it.max_instances;
        self.available_memory < LEAST_MEMORY.0 || self.upkeep.as_ref().is_some_and(is_closed)
    }

    /// Takes off what one more instance uses.
    pub fn deduct(&mut self, needs: &Needs) {
        self.available_memory =
            self.available_memory.saturating_sub(needs.memory.unwrap_or(LEAST_MEMORY).0);
        if let Some(capacity) = &mut self.upkeep {
            capacity.instances = capacity.instances.saturating_add(1);
        }
    }
}

/// `dea.discover`: placement by asking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Discover {
    pub droplet: Option<AppId>,
    pub runtime_info: Option<RuntimeInfo>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub limits: Limits,
    #[serde(default, deserialize_with = "null_as_default")]
    pub prod: bool,
}

impl Discover {
    pub fn needs(&self) -> Needs {
        let runtime = self.runtime_info.as_ref().and_then(RuntimeInfo::required);
        Needs { memory: self.limits.memory(), runtime, driver: Driver::Process, prod: self.prod }
    }
}
