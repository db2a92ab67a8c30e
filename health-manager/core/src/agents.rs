//! Which of our agents are alive, and whether our picture of each is whole.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use upkeep_model::{Agenda, AgentId, AppId, Event, Happening, Span, StartReason, Time};
use upkeep_protocol::{Message, Pulse, Stamp, ToAgent};

use crate::{Manager, app::Sender, brake::Brake, hearing::Silence, repeats::Expectation};

/// A fleet that answered all at once would overrun the manager's subscription.
const MAX_PULLS: usize = 32;
const PULL_TIMEOUT: Span = Span::secs(1);

#[derive(Default)]
pub struct Agents {
    roster: IndexMap<AgentId, Agent>,
    /// Those of which we may have missed a change.
    behind: BTreeSet<AgentId>,
    to_pull: BTreeSet<AgentId>,
    pulling: Agenda<AgentId>,
    by_list_hash: BTreeMap<u64, AgentId>,
    deadlines: Agenda<AgentId>,
    overdue: BTreeSet<AgentId>,
    pub brake: Brake,
    /// Apps with a decision that waits for an agent to come back.
    awaited: BTreeMap<AgentId, BTreeSet<AppId>>,
    /// The start of the silence of the last agent to be lost without our ever hearing its list.
    last_unheard_loss: Option<Time>,
}

#[derive(Default)]
pub struct Agent {
    seen: Stamp,
    heard: Time,
    /// Of its last complete list, while nothing has happened since.
    list_hash: Option<u64>,
    pub of_other_cluster: bool,
    pub apps: BTreeSet<AppId>,
    pub expected: Expectation,
    /// Apps with a decision that waits for this agent's next sign of life.
    awaited_by: BTreeSet<AppId>,
}

impl Agent {
    pub fn sender(&self) -> Sender {
        if self.of_other_cluster { Sender::OtherCluster } else { Sender::Ours }
    }

    fn is_silent(&self, now: Time, timeout: Span) -> bool {
        now.since(self.heard) > timeout.scaled(0.5)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Report {
    Pulse,
    Change,
    CompleteList { hash: Option<u64> },
}

impl Agents {
    pub fn len(&self) -> usize {
        self.roster.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = &AgentId> {
        self.roster.keys()
    }

    pub fn contains(&self, id: &AgentId) -> bool {
        self.roster.contains_key(id)
    }

    /// Also gives the roster's own copy of the id, for all its instances to share.
    pub fn get_mut(&mut self, id: &AgentId) -> Option<(AgentId, &mut Agent)> {
        self.roster.get_full_mut(id).map(|(_, id, agent)| (id.clone(), agent))
    }

    /// In order, beginning at `from`. It may name some that the agent no longer holds.
    pub fn apps_on(
        &self,
        id: &AgentId,
        from: Option<&AppId>,
    ) -> impl Iterator<Item = &AppId> + use<'_> {
        let apps = self.roster.get(id).map(|agent| &agent.apps);
        apps.map(|apps| from.map_or(apps.range(..), |from| apps.range(from..))).unwrap_or_default()
    }

    pub fn is_braking(&self) -> bool {
        self.brake.is_on()
    }

    pub fn any_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    /// The agent that would be saying nothing new with a heartbeat of this hash.
    pub fn repeating(&self, hash: u64) -> Option<AgentId> {
        self.by_list_hash.get(&hash).cloned()
    }

    /// The agent, if we have had every report of its up to this one, and no later.
    pub fn in_step_at(&self, id: &AgentId, stamp: Stamp) -> Option<&Agent> {
        self.roster.get(id).filter(|agent| agent.seen == stamp && !self.behind.contains(id))
    }

    pub fn touch(&mut self, id: &AgentId, now: Time, dirty: &mut BTreeSet<AppId>) {
        if let Some(agent) = self.roster.get_mut(id) {
            agent.heard = now;
            dirty.append(&mut agent.awaited_by);
        }
    }

    /// Do we know the agent's state as of `at`? If not, `app` is examined again when we may.
    pub fn heard_since(&mut self, id: &AgentId, at: Time, app: &AppId) -> bool {
        let Some(agent) = self.roster.get_mut(id) else { return false };
        let heard = agent.heard >= at && !self.behind.contains(id);
        if !heard {
            agent.awaited_by.insert(app.clone());
        }
        heard
    }

    /// The report up to which we know all that the agent has, if there is no gap in that.
    /// Otherwise `app` is examined again when there may be none.
    pub fn known_up_to(&mut self, id: &AgentId, app: &AppId) -> Option<Stamp> {
        match self.roster.get_mut(id) {
            Some(agent) => {
                agent.awaited_by.insert(app.clone());
                (!self.behind.contains(id)).then_some(agent.seen)
            }
            None => {
                self.awaited.entry(id.clone()).or_default().insert(app.clone());
                None
            }
        }
    }

    pub fn last_unheard_loss(&self) -> Option<Time> {
        self.last_unheard_loss
    }

    pub fn foreign(&self) -> impl Iterator<Item = &AgentId> {
        self.roster.iter().filter(|(_, agent)| agent.of_other_cluster).map(|(id, _)| id)
    }

    /// Each agent that is at least halfway to being lost, and when it was last heard. Agents that
    /// fell silent together have deadlines up to a pulse apart.
    pub fn silent(&self, now: Time, timeout: Span) -> impl Iterator<Item = (&AgentId, Time)> {
        let silent = self.roster.iter().filter(move |(_, agent)| agent.is_silent(now, timeout));
        silent.map(|(id, agent)| (id, agent.heard))
    }

    pub fn is_silent(&self, id: &AgentId, now: Time, timeout: Span) -> bool {
        self.roster.get(id).is_some_and(|agent| agent.is_silent(now, timeout))
    }

    /// Counts an agent as alive from now on, with nothing known about it.
    pub fn expect(&mut self, id: &AgentId, now: Time) {
        let awaited_by = self.awaited.remove(id).unwrap_or_default();
        self.roster.insert(id.clone(), Agent { heard: now, awaited_by, ..Agent::default() });
        self.behind.insert(id.clone());
        self.deadlines.set(id, Some(now));
    }

    pub fn doubt(&mut self, id: &AgentId) {
        self.remember_list(id, None);
        self.behind.insert(id.clone());
        if self.pulling.rank(id).is_none() {
            self.to_pull.insert(id.clone());
        }
    }

    fn remember_list(&mut self, id: &AgentId, hash: Option<u64>) {
        let Some(agent) = self.roster.get_mut(id) else { return };
        if let Some(old) = std::mem::replace(&mut agent.list_hash, hash) {
            self.by_list_hash.remove(&old);
        }
        self.by_list_hash.extend(hash.map(|hash| (hash, id.clone())));
    }

    fn stop_doubting(&mut self, id: &AgentId) {
        self.behind.remove(id);
        self.to_pull.remove(id);
        self.pulling.set(id, None);
    }

    fn remove(&mut self, id: &AgentId) -> Option<Agent> {
        self.remember_list(id, None);
        self.stop_doubting(id);
        self.deadlines.set(id, None);
        self.overdue.remove(id);
        self.roster.swap_remove(id)
    }

    pub fn review_overdue(&mut self, now: Time) {
        for id in std::mem::take(&mut self.overdue) {
            self.deadlines.set(&id, Some(now));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first_rank().into_iter().chain(self.pulling.first_rank()).min()
    }
}

impl Manager {
    /// Takes note of a stamped message, and says whether nothing newer came before it.
    pub(crate) fn hear_agent(
        &mut self,
        now: Time,
        id: &AgentId,
        stamp: Stamp,
        report: Report,
    ) -> bool {
        let before = self.agents.roster.get(id).map(|agent| (agent.seen, agent.heard));
        if before.is_none() {
            self.agents.expect(id, now);
        }
        let (mut seen, heard) = before.unwrap_or_default();
        if stamp < seen {
            // Pulses that stay behind are not late: the stamp that we hold was never the agent's.
            let lone_voice = now.since(heard) > self.config.agent_timeout.scaled(0.4);
            if report != Report::Pulse || !lone_voice {
                return false;
            }
            seen = Stamp::default();
        }
        let restarted = stamp.run > seen.run && seen != Stamp::default();
        if before.is_none() || restarted {
            self.record_agent(now, id, Happening::AgentJoined);
        }
        self.agents.touch(id, now, &mut self.dirty);
        if let Some(agent) = self.agents.roster.get_mut(id) {
            agent.seen = stamp;
        }
        let follows_on = match report {
            Report::Pulse => stamp == seen,
            // A list with an unreadable entry comes as a change, and takes no number of its own.
            Report::Change => stamp.run == seen.run && stamp.seq - seen.seq <= 1,
            Report::CompleteList { hash } => {
                self.agents.stop_doubting(id);
                self.agents.remember_list(id, hash);
                return true;
            }
        };
        if !follows_on || self.agents.behind.contains(id) {
            self.agents.doubt(id);
        } else if report == Report::Change {
            self.agents.remember_list(id, None);
        }
        true
    }

    pub(crate) fn on_pulse(&mut self, now: Time, pulse: Pulse) {
        if self.hear_agent(now, &pulse.dea, pulse.stamp, Report::Pulse) && pulse.goodbye {
            self.drop_agent(&pulse.dea, &StartReason::AgentShutdown);
            self.void_claims(now, &pulse.dea, Some(pulse.stamp));
            self.record_agent(now, &pulse.dea, Happening::AgentLeft);
        }
    }

    pub(crate) fn expire_agents(&mut self, now: Time) {
        let (timeout, mut counted) = (self.config.agent_timeout, false);
        while let Some(id) = self.agents.deadlines.pop_due(now) {
            let heard = self.agents.roster[&id].heard;
            match self.hearing.silence(now, Some(heard), timeout) {
                Silence::TooShortUntil(at) => self.agents.deadlines.set(&id, Some(at)),
                Silence::Unproven => drop(self.agents.overdue.insert(id)),
                Silence::Proven => {
                    if !std::mem::replace(&mut counted, true) {
                        self.count_the_silent(now);
                    }
                    if self.brake_holds(now, heard) {
                        self.agents.overdue.insert(id);
                    } else {
                        self.lose(now, &id);
                    }
                }
            }
        }
        if self.agents.overdue.is_empty() {
            self.agents.brake = Brake::default();
        }
    }

    pub(crate) fn lose(&mut self, now: Time, id: &AgentId) {
        let Some(&Agent { heard, seen, .. }) = self.agents.roster.get(id) else { return };
        if seen == Stamp::default() {
            self.agents.last_unheard_loss = Some(heard);
        }
        let silent = now.since(heard);
        let instances = self.drop_agent(id, &StartReason::AgentLost { agent: id.clone(), silent });
        self.record_agent(now, id, Happening::AgentLost { silent, instances });
    }

    fn drop_agent(&mut self, id: &AgentId, why: &StartReason) -> u32 {
        let Some(mut agent) = self.agents.remove(id) else { return 0 };
        self.dirty.append(&mut agent.awaited_by);
        agent.apps.iter().map(|app| self.drop_instances(app, id, why, |_| true)).sum()
    }

    pub(crate) fn pull_lists(&mut self, now: Time) {
        // An agent that did not answer is asked again at its next pulse.
        while self.agents.pulling.pop_due(now).is_some() {}
        while self.agents.pulling.len() < MAX_PULLS
            && let Some(id) = self.agents.to_pull.pop_first()
        {
            self.agents.pulling.set(&id, Some(now + PULL_TIMEOUT));
            self.publish(Message::ToAgent(id, ToAgent::Sync));
        }
    }

    pub(crate) fn record_agent(&mut self, now: Time, id: &AgentId, what: Happening) {
        self.record(now, Event { agent: Some(id.clone()), ..Event::new(now, what) });
    }
}
