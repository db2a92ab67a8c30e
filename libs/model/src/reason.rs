//! Why upkeep acts, and why it waits. One value feeds the log, the stored event, the metric label
//! and the status that a user reads.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use crate::{AgentId, InstanceId, Megabytes, Runtime, Span, count};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[serde(tag = "reason", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StartReason {
    NewRelease {
        release: u32,
    },
    Reverted {
        release: u32,
    },
    AppStarted,
    ScaledUp,
    Retried,
    Crashed {
        crashes: u32,
    },
    /// After a crash, and away from where it crashed.
    Moved {
        crashes: u32,
    },
    PlatformFault,
    AgentLost {
        agent: AgentId,
        silent: Span,
    },
    /// A baseline DEA stopped mentioning the instance.
    InstanceSilent {
        silent: Span,
    },
    /// The agent's complete list no longer has the instance.
    InstanceGone,
    AgentShutdown,
    Evacuation,
    StoppedByOthers,
    ProdMismatch,
    Missing,
}

impl StartReason {
    pub fn for_change(from: Option<u32>, release: u32) -> StartReason {
        if from > Some(release) { Self::Reverted { release } } else { Self::NewRelease { release } }
    }

    /// An instance has gone, or has to, and no crash or change of the app tells of that.
    pub fn follows_a_loss(&self) -> bool {
        use StartReason::*;
        matches!(
            self,
            AgentLost { .. }
                | InstanceSilent { .. }
                | InstanceGone
                | AgentShutdown
                | Evacuation
                | StoppedByOthers
                | ProdMismatch
        )
    }

    /// It is for what a user has made of the app, and mends nothing.
    pub fn follows_a_change(&self) -> bool {
        use StartReason::*;
        matches!(self, NewRelease { .. } | Reverted { .. } | AppStarted | ScaledUp)
    }

    /// Nobody asked for it, so a pause holds it back.
    pub fn is_healing(&self) -> bool {
        !self.follows_a_change() && !matches!(self, Self::Retried | Self::Evacuation)
    }
}

impl fmt::Display for StartReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NewRelease { release } => write!(f, "release {release} is new"),
            Self::Reverted { release } => write!(f, "the app has gone back to release {release}"),
            Self::AppStarted => f.write_str("the app was started"),
            Self::ScaledUp => f.write_str("the app was scaled up"),
            Self::Retried => f.write_str("a retry was asked for"),
            Self::Crashed { crashes } => write!(f, "its instance crashed (crash {crashes})"),
            Self::Moved { crashes } => {
                write!(f, "its instance crashed (crash {crashes}) and another agent may do better")
            }
            Self::PlatformFault => f.write_str("its agent could not keep it running"),
            Self::AgentLost { agent, silent } => {
                write!(f, "its agent {agent} was lost (silent for {})", silent.rough())
            }
            Self::InstanceSilent { silent } => {
                write!(f, "its instance was lost (in no heartbeat for {})", silent.rough())
            }
            Self::InstanceGone => f.write_str("its agent no longer has the instance"),
            Self::AgentShutdown => f.write_str("its agent is shutting down"),
            Self::Evacuation => f.write_str("its agent is being evacuated"),
            Self::StoppedByOthers => f.write_str("its instance was stopped but is still wanted"),
            Self::ProdMismatch => f.write_str("it is on an agent reserved for prod apps"),
            Self::Missing => f.write_str("nothing runs at this index"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[serde(tag = "reason", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StopReason {
    AppStopped,
    AppDeleted,
    UnknownApp,
    IndexTooHigh { instances: u32 },
    OldVersion,
    ProdMismatch,
    Duplicate { kept: InstanceId },
    Evacuated,
    WorkDone,
}

impl StopReason {
    /// Nobody asked for it, so a pause holds it back.
    pub fn is_healing(&self) -> bool {
        matches!(
            self,
            Self::UnknownApp | Self::ProdMismatch | Self::Duplicate { .. } | Self::WorkDone
        )
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AppStopped => f.write_str("the app is stopped"),
            Self::AppDeleted => f.write_str("the app is deleted"),
            Self::UnknownApp => f.write_str("the database has never heard of the app"),
            Self::IndexTooHigh { instances } => {
                write!(f, "the app wants {}, so this index is extra", count(*instances, "instance"))
            }
            Self::WorkDone => f.write_str("the work of its index is done"),
            Self::OldVersion => f.write_str("it is not the current version"),
            Self::ProdMismatch => f.write_str("its agent is reserved for prod apps"),
            Self::Duplicate { kept } => write!(f, "it duplicates instance {}", kept.short()),
            Self::Evacuated => f.write_str("its agent is being evacuated"),
        }
    }
}

/// Why an instance that looks extra is left running for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    AwaitsTurn,
    ReplacementNotReady,
    OthersNotReady,
    OtherCopyNotHeard,
    OtherCluster,
    NewerThanDatabase,
    Paused,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::AwaitsTurn => "serves until it is its turn to be replaced",
            Self::ReplacementNotReady => "kept until its replacement is ready",
            Self::OthersNotReady => "kept until the indices that remain are ready",
            Self::OtherCopyNotHeard => "kept until the other copy is heard from again",
            Self::Paused => "kept because healing is paused",
            Self::OtherCluster => "left alone: its agent belongs to another cluster's database",
            Self::NewerThanDatabase => "left alone: it is newer than the database (a restore?)",
        })
    }
}

/// Why a wanted index has no instance yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    Unstaged,
    /// The manager has not heard the bus for long enough to call anything missing.
    Listening,
    BackOff {
        crashes: u32,
        remaining: Span,
    },
    GaveUp {
        crashes: u32,
    },
    PlatformRetry {
        remaining: Span,
    },
    AgentAway {
        agent: Option<AgentId>,
        remaining: Span,
    },
    /// The app runs at most one copy, and the last may still be running.
    Unconfirmed {
        agent: AgentId,
    },
    Paused,
    DatabaseBehind,
    MassSilence,
    Succeeded,
    Failed,
    RateLimit,
    Controller,
    Agent {
        agent: AgentId,
    },
    Room(NoRoom),
}

impl Wait {
    /// Of a wait that ends by the clock.
    pub fn remaining(&self) -> Option<Span> {
        match self {
            Self::BackOff { remaining, .. }
            | Self::PlatformRetry { remaining }
            | Self::AgentAway { remaining, .. } => Some(*remaining),
            _ => None,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unstaged => f.write_str("the app has no staged package yet"),
            Self::Listening => f.write_str("the manager is listening before it calls this missing"),
            Self::BackOff { crashes, remaining } => {
                write!(
                    f,
                    "backing off after crash {crashes}; next attempt in {}",
                    remaining.rough()
                )
            }
            Self::GaveUp { crashes } => {
                write!(f, "gave up after crash {crashes}; `upkeep retry` tries again")
            }
            Self::PlatformRetry { remaining } => {
                write!(f, "agents failed to run it; next attempt in {}", remaining.rough())
            }
            Self::AgentAway { agent, remaining } => {
                let agent = agent.as_ref().map_or("an agent that may have it", AgentId::as_str);
                write!(
                    f,
                    "{agent} is silent, and the app waits another {} for it",
                    remaining.rough()
                )
            }
            Self::Unconfirmed { agent } => write!(
                f,
                "its last copy may still run on {agent}, which is silent; if that machine is surely down, run `upkeep declare-dead {agent}`"
            ),
            Self::Paused => f.write_str("healing is paused; `upkeep resume` goes on"),
            Self::DatabaseBehind => {
                f.write_str("the database is older than the app's instances; see `upkeep status`")
            }
            Self::MassSilence => f.write_str("most agents are silent; see `upkeep status`"),
            Self::Succeeded => f.write_str("its work is done; `upkeep restart` runs it again"),
            Self::Failed => f.write_str("its work has failed; `upkeep retry` tries again"),
            Self::RateLimit => f.write_str("queued behind other starts"),
            Self::Controller => f.write_str("waiting for a controller to place it"),
            Self::Agent { agent } => write!(f, "placed on {agent}, which has not reported it yet"),
            Self::Room(no_room) => no_room.fmt(f),
        }
    }
}

/// Why one agent cannot take an instance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Refusal {
    Memory {
        needed: Megabytes,
    },
    Runtime {
        runtime: Runtime,
    },
    Driver {
        driver: crate::Driver,
    },
    ProdOnly,
    Dedicated,
    Full,
    Leaving,
    /// It is still stopping an instance of the same release and index.
    StillStopping,
    /// It has the instance that is to be replaced.
    MovingAway,
    OtherCluster,
    OldLeader,
    Unreachable,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Memory { needed } => write!(f, "less than {needed} of memory free"),
            Self::Runtime { runtime } => write!(f, "no runtime {runtime}"),
            Self::Driver { driver } => write!(f, "no {driver} driver"),
            Self::ProdOnly => f.write_str("reserved for prod apps"),
            Self::Dedicated => f.write_str("dedicated to other runtimes"),
            Self::Full => f.write_str("no room for another instance"),
            Self::Leaving => f.write_str("draining or shutting down"),
            Self::StillStopping => f.write_str("still stopping the previous instance"),
            Self::MovingAway => f.write_str("has the instance that is being moved"),
            Self::OtherCluster => f.write_str("belongs to another cluster's database"),
            Self::OldLeader => f.write_str("follows a newer manager"),
            Self::Unreachable => f.write_str("not answering"),
        }
    }
}

/// Why no agent can take an instance: each cause, and how many agents it rules out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoRoom {
    pub agents: Vec<(Refusal, u32)>,
}

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.agents.is_empty() {
            return f.write_str("no room: no agent is advertising");
        }
        let causes = self.agents.iter().map(|(why, n)| format!("{why} ({})", count(*n, "agent")));
        write!(f, "no room: {}", causes.collect::<Vec<_>>().join("; "))
    }
}
