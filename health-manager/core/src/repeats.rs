//! Complete lists that hold no news.
//!
//! An agent reports each change as it happens, and its whole list every ten seconds all the same.
//! In a busy fleet few lists are byte for byte the last, and reading them all would be most of the
//! manager's work. This only decides whether to read one. In any doubt, it is read.

use std::collections::BTreeSet;

use upkeep_model::{AgentId, AppId, Partition};
use upkeep_protocol::Glance;

use crate::{
    Manager,
    app::{Instance, Life},
};

/// What we expect an agent's next complete list to have.
#[derive(Default)]
pub struct Expectation {
    /// The sum of the hashes of its instances' ids.
    ids: u64,
    /// Apps of which it has told something that may since have ended without a word.
    pub eventful: BTreeSet<AppId>,
}

impl Expectation {
    pub fn add(&mut self, instance: &str) {
        self.ids = self.ids.wrapping_add(hash(instance));
    }

    pub fn remove(&mut self, instance: &str) {
        self.ids = self.ids.wrapping_sub(hash(instance));
    }
}

fn hash(instance: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(instance.as_bytes())
}

impl Manager {
    pub(crate) fn is_no_news(&self, Glance { dea, upkeep, droplets }: &Glance) -> bool {
        let Some(agent) = self.agents.in_step_at(dea, upkeep.stamp).filter(|_| upkeep.complete)
        else {
            return false;
        };
        let mut listed = Expectation::default();
        let (own, usual) = (self.config.partition.as_str(), Partition::default());
        for mark in droplets.iter().filter(|it| it.cc_partition.unwrap_or(usual.as_str()) == own) {
            if !mark.is_settled() {
                return false;
            }
            listed.add(mark.instance);
        }
        let eventful = agent.expected.eventful.iter().filter_map(|id| self.apps.get(id));
        listed.ids == agent.expected.ids
            && !agent.of_other_cluster
            && upkeep.cluster.as_ref().is_none_or(|id| *id == self.config.cluster)
            && !eventful.flat_map(|app| &app.instances).any(|it| awaits_word(it, dea))
    }
}

fn awaits_word(instance: &Instance, agent: &AgentId) -> bool {
    let is_open = match &instance.life {
        Life::Crashed(crash) => !crash.judged || crash.fallback.is_some(),
        Life::Running(health) => health.is_some() || instance.leaving.is_some(),
        Life::Starting(_) | Life::Gone(_) => true,
    };
    is_open && instance.is_reported_by(agent)
}
