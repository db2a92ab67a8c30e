//! Heartbeats that hold no news.
//!
//! An agent reports each change as it happens, and its whole list every ten seconds all the same.
//! In a busy fleet few lists are byte for byte the last, and reading them all would be most of the
//! manager's work. This only decides whether to read one. In any doubt, it is read.

use std::collections::BTreeSet;

use upkeep_model::{AgentId, AppId, Partition, Time};
use upkeep_protocol::{Entry, ExitReason, Exited, Glance, InstanceState};

use crate::{
    Manager,
    agents::Report,
    app::{Instance, Life},
};

/// What we expect an agent's next complete list to have.
#[derive(Default)]
pub struct Expectation {
    /// The sum of the hashes of its instances' ids.
    ids: u64,
    /// Apps of which it has told something that may since have ended without a word.
    eventful: BTreeSet<AppId>,
}

impl Expectation {
    pub fn note_entries(
        &mut self,
        entries: &[Entry],
        complete: bool,
        is_new: impl Fn(&Entry) -> bool,
    ) {
        if complete {
            *self = Expectation::default();
        }
        for entry in entries {
            if complete || is_new(entry) {
                self.ids = self.ids.wrapping_add(hash(entry.instance.as_str()));
            }
            let simply_runs = entry.state == InstanceState::Running
                && entry.condition.is_none()
                && entry.leaving.is_none();
            self.eventful.extend((!simply_runs).then(|| entry.droplet.clone()));
        }
    }

    pub fn note_exit(&mut self, exited: &Exited) {
        self.eventful.insert(exited.droplet.clone());
        if matches!(exited.reason, ExitReason::Stopped | ExitReason::DeaShutdown) {
            self.ids = self.ids.wrapping_sub(hash(exited.instance.as_str()));
        }
    }
}

fn hash(instance: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(instance.as_bytes())
}

impl Manager {
    /// Says whether the heartbeat needs no reading. If so, it has counted as a sign of life.
    pub(crate) fn pass_over(&mut self, now: Time, hash: u64, payload: &[u8]) -> bool {
        if let Some(agent) = self.agents.repeating(hash) {
            self.agents.touch(&agent, now, &mut self.dirty);
            return true;
        }
        if self.mentions.renew(hash, now) {
            return true;
        }
        let glance = Glance::at(payload).filter(|it| self.is_no_news(it));
        let Some(Glance { dea, upkeep, .. }) = glance else { return false };
        self.hear_agent(now, &dea, upkeep.stamp, Report::CompleteList { hash: Some(hash) });
        self.agents.get_mut(&dea).into_iter().for_each(|(_, it)| it.expected.eventful.clear());
        self.note_epoch(&upkeep);
        true
    }

    fn is_no_news(&self, Glance { dea, upkeep, droplets }: &Glance) -> bool {
        let Some(agent) = self.agents.in_step_at(dea, upkeep.stamp).filter(|_| upkeep.complete)
        else {
            return false;
        };
        let mut ids = 0u64;
        let (own, usual) = (self.config.partition.as_str(), Partition::default());
        for mark in droplets.iter().filter(|it| it.cc_partition.unwrap_or(usual.as_str()) == own) {
            if !mark.is_settled() {
                return false;
            }
            ids = ids.wrapping_add(hash(mark.instance));
        }
        let eventful = agent.expected.eventful.iter().filter_map(|id| self.apps.get(id));
        ids == agent.expected.ids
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
