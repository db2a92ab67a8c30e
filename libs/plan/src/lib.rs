//! What a push, or the loss of agents, would do.
//!
//! No rule of healing or placement is written here, so a plan cannot drift from them. A fresh
//! manager and controller are given a snapshot of the apps concerned, and run on a clock of their
//! own against stand-ins for the agents. The plan is what they are seen to do.

pub mod difference;
mod loss;
mod machines;
mod push;
mod rehearsal;

use std::collections::BTreeSet;

use upkeep_api::Outlook;
use upkeep_model::{AgentId, App, AppId, Claim, Index, SlotRecord, Wait, spec::Host};
use upkeep_protocol::{Advertisement, AppView};

pub use crate::{
    loss::lose,
    push::{outlook, push},
};

pub struct Snapshot {
    /// As the leading manager has it.
    pub config: upkeep_manager_core::Config,
    pub domain: Host,
    pub paused: bool,
    /// Our agents that are alive, whether or not they hold any of `apps`.
    pub roster: BTreeSet<AgentId>,
    pub offers: Vec<Advertisement>,
    pub apps: Vec<(App, AppView)>,
    /// On a clock that reads 0 now.
    pub slots: Vec<(AppId, Index, SlotRecord)>,
    pub claims: Vec<(AppId, Index, Claim)>,
}

fn outlook_of(wait: &Wait) -> Outlook {
    match wait {
        Wait::Room(_) => Outlook::DoesNotFit,
        Wait::Unconfirmed { .. }
        | Wait::Paused
        | Wait::DatabaseBehind
        | Wait::GaveUp { .. }
        | Wait::Failed => Outlook::NeedsAPerson,
        _ => Outlook::Fits,
    }
}
