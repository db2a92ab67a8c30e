//! What an operator is told about the brakes, and the words that overrule them.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_model::{AgentId, Penalty, Time, count};
use upkeep_protocol::{Message, OperatorOrder, Stamp, Standing, ToAgent};

use crate::{
    Action, Manager,
    app::{Step, Tracked},
    hearing::Silence,
};

/// Keeps an answer inside one bus message.
const LONGEST_LIST: usize = 2000;

impl Manager {
    pub(crate) fn standing(&self, now: Time) -> Standing {
        let summary = self.summary(now);
        let apps_that = |test: fn(&Tracked) -> bool| {
            self.unusual_apps()
                .filter(|(_, app)| test(app))
                .map(|(id, _)| id.clone())
                .take(LONGEST_LIST)
                .collect()
        };
        let claims = self.claims.values().flat_map(|claims| claims.values());
        let unconfirmed: BTreeSet<_> =
            claims.map(|it| &it.agent).filter(|id| !self.agents.contains(id)).collect();
        Standing {
            epoch: summary.epoch,
            trusts_its_view: summary.trusted,
            trusts_in: self.config.agent_timeout - self.hearing.listened_for(now),
            paused: self.paused,
            paused_apps: apps_that(|app| app.desired().is_some_and(|desired| desired.paused)),
            agents: summary.agents as u32,
            silence: self.mass_silence(now),
            foreign_agents: self.agents.foreign().take(LONGEST_LIST).cloned().collect(),
            ahead: apps_that(|app| app.ahead.as_ref().is_some_and(|ahead| ahead.is_confirmed())),
            unconfirmed_agents: unconfirmed.into_iter().take(LONGEST_LIST).cloned().collect(),
        }
    }

    /// Says what was done, or why it was not.
    pub(crate) fn obey(&mut self, now: Time, order: OperatorOrder) -> Result<String, String> {
        let fence = self.fence(now).ok_or("no manager leads at the moment")?;
        let timeout = self.config.agent_timeout;
        let mut silent: BTreeMap<_, _> =
            self.agents.silent(now, timeout).map(|(id, heard)| (id.clone(), heard)).collect();
        match order {
            OperatorOrder::ReleaseSilence if !self.agents.is_braking() => {
                Err("that brake is not on".into())
            }
            OperatorOrder::ReleaseSilence => {
                // The order ends the long wait, and not the need to have been listening.
                silent.retain(|_, heard| {
                    self.hearing.silence(now, Some(*heard), timeout) == Silence::Proven
                });
                silent.keys().for_each(|id| self.lose(now, id));
                Ok(format!("{} given up for lost", count(silent.len(), "silent agent")))
            }
            OperatorOrder::Enlist => {
                let foreign: Vec<_> = self.agents.foreign().cloned().collect();
                for id in &foreign {
                    self.publish(Message::ToAgent(id.clone(), ToAgent::Enlist(fence.clone())));
                }
                Ok(format!("{} told to join this cluster", count(foreign.len(), "agent")))
            }
            OperatorOrder::DeclareDead(id)
                if self.agents.contains(&id) && !silent.contains_key(&id) =>
            {
                Err(format!("{id} is not dead: it was heard a moment ago"))
            }
            OperatorOrder::DeclareDead(id) => {
                self.lose(now, &id);
                self.void_claims(now, &id, None);
                self.stop_waiting_for(now, &id);
                Ok(format!("{id} declared dead"))
            }
        }
    }

    /// Nothing runs on the agent any more, or did when it made the report `as_of`.
    pub(crate) fn void_claims(&mut self, now: Time, agent: &AgentId, as_of: Option<Stamp>) {
        if self.leading(now).is_none() {
            return;
        }
        for (app, claims) in &mut self.claims {
            let is_covered = |known_by| as_of.is_none_or(|at| (at.run, at.seq) >= known_by);
            for (index, _) in
                claims.extract_if(.., |_, it| it.agent == *agent && is_covered(it.known_by))
            {
                self.out.push(Action::SaveClaim(app.clone(), index, None));
                self.dirty.insert(app.clone());
            }
        }
    }

    fn stop_waiting_for(&mut self, now: Time, agent: &AgentId) {
        // The waits that the loss has just begun have to exist before they can be ended.
        for id in self.dirty.clone() {
            self.reconcile(now, &id);
        }
        for (id, app) in &mut self.apps {
            for (_, need) in
                app.needs_mut().filter(|(_, need)| need.avoid.last().is_none_or(|it| it == agent))
            {
                if let Step::Penalised(Penalty::AgentAway(until)) = &mut need.step {
                    *until = now;
                    self.dirty.insert(id.clone());
                }
            }
        }
    }
}
