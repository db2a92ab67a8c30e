//! Offers each start to one agent after another, until one takes it or none is left.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use upkeep_model::{
    AgentId, App, AppId, AttemptId, Epoch, Index, Needs, NoRoom, Refusal, Time, Version,
    restart::History,
};
use upkeep_protocol::{Advertisement, Message, Outcome, Placement, Request, ToAgent};

use crate::{Action, Controller, offers::Wishes};

/// One instance that is being placed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    app: AppId,
    version: Version,
    index: Index,
}

pub struct Placing {
    job: Job,
    asked: AgentId,
    /// A later attempt has taken over the job since the agent was asked.
    superseded: bool,
}

struct Job {
    app: Arc<App>,
    needs: Needs,
    epoch: Option<Epoch>,
    attempt: Option<AttemptId>,
    flapping: bool,
    history: Option<History>,
    wishes: Wishes,
    refused: BTreeMap<AgentId, Refusal>,
}

impl Controller {
    pub(crate) fn on_advertisement(&mut self, now: Time, mut advertisement: Advertisement) {
        // It cannot have counted what it has not answered yet.
        for ticket in self.asked.get(&advertisement.id).into_iter().flatten() {
            advertisement.deduct(&self.placing[ticket].job.needs);
        }
        self.offers.insert(now, advertisement);
    }

    pub(crate) fn place_all(
        &mut self,
        request: &Request,
        app: &Arc<App>,
        version: &Version,
        mut indices: Vec<Index>,
    ) {
        let Some(release) = app.live_release(version) else { return };
        indices.sort();
        indices.dedup();
        let mandate = request.upkeep.clone().unwrap_or_default();
        let (epoch, attempt) = (request.upkeep.as_ref().map(|m| m.epoch), mandate.attempt);
        let mut wishes = Wishes {
            prefer: mandate.agent,
            avoid: mandate.avoid,
            spread: mandate.spread,
            // Only ours wait to be cleared, or can fetch secrets.
            ours_only: release.at_most_one || release.secrets.is_some(),
        };
        for (position, &index) in indices.iter().enumerate() {
            let ticket = Ticket { app: app.id.clone(), version: version.clone(), index };
            if let Some(placing) = self.placing.get_mut(&ticket) {
                // Asking a second agent now could start two.
                if attempt.is_some() && attempt != placing.job.attempt {
                    (placing.job.attempt, placing.job.epoch) = (attempt.clone(), epoch);
                    placing.superseded = true;
                }
                continue;
            }
            let job = Job {
                app: app.clone(),
                needs: app.needs(release),
                epoch,
                attempt: attempt.clone(),
                flapping: request.flapping,
                history: mandate
                    .histories
                    .iter()
                    .find(|(of, _)| *of == index)
                    .map(|(_, it)| it.clone()),
                wishes: wishes.clone(),
                refused: BTreeMap::new(),
            };
            match self.place(ticket, job) {
                Ok(agent) => {
                    let there = wishes.spread.entry(agent).or_default();
                    *there = there.saturating_add(1);
                }
                Err(why) => {
                    return self.report(
                        &app.id,
                        attempt,
                        &indices[position..],
                        Outcome::NoRoom(why),
                    );
                }
            }
        }
    }

    fn place(&mut self, ticket: Ticket, job: Job) -> Result<AgentId, NoRoom> {
        let chosen = self.offers.choose(&job.needs, &job.wishes, &job.refused)?;
        let (agent, answers) = (chosen.id.clone(), chosen.upkeep.is_some());
        self.offers.deduct(&agent, &job.needs);
        if answers {
            self.ask(agent.clone(), ticket, job);
        } else {
            self.out.extend(self.start_message(&agent, &ticket, &job).map(Action::Publish));
            self.report(&ticket.app, job.attempt, &[ticket.index], Outcome::Placed(agent.clone()));
        }
        Ok(agent)
    }

    fn ask(&mut self, agent: AgentId, ticket: Ticket, job: Job) {
        if let Some(message) = self.start_message(&agent, &ticket, &job) {
            self.out.push(Action::Ask(ticket.clone(), message));
            self.asked.entry(agent.clone()).or_default().insert(ticket.clone());
            self.placing.insert(ticket, Placing { job, asked: agent, superseded: false });
        }
    }

    pub(crate) fn on_answer(&mut self, ticket: Ticket, answer: Result<(), Refusal>) {
        let Some(Placing { mut job, asked, superseded }) = self.placing.remove(&ticket) else {
            return;
        };
        if let Entry::Occupied(mut open) = self.asked.entry(asked.clone()) {
            open.get_mut().remove(&ticket);
            if open.get().is_empty() {
                open.remove();
            }
        }
        if superseded && matches!(answer, Ok(()) | Err(Refusal::OldLeader)) {
            // This answers the earlier attempt, whose instance may have crashed already. If it
            // has not, asking the same agent again starts nothing.
            return self.ask(asked, ticket, job);
        }
        let attempt = job.attempt.clone();
        let outcome = match answer {
            Ok(()) => Outcome::Placed(asked),
            Err(Refusal::OldLeader) => {
                return self.ignore(format!(
                    "START for app {}: {asked} follows a newer manager",
                    ticket.app
                ));
            }
            Err(why) => {
                if why == Refusal::Unreachable {
                    self.offers.remove(&asked);
                }
                job.refused.insert(asked, why);
                let Err(why) = self.place(ticket.clone(), job) else { return };
                Outcome::NoRoom(why)
            }
        };
        self.report(&ticket.app, attempt, &[ticket.index], outcome);
    }

    fn report(
        &mut self,
        app: &AppId,
        attempt: Option<AttemptId>,
        indices: &[Index],
        outcome: Outcome,
    ) {
        match (attempt, outcome) {
            (Some(attempt), outcome) => {
                let placement =
                    Placement { droplet: app.clone(), attempt, indices: indices.to_vec(), outcome };
                self.out.push(Action::Publish(Message::Placement(placement)));
            }
            (None, Outcome::NoRoom(why)) => self.ignore(format!("START for app {app}: {why}")),
            (None, Outcome::Placed(_)) => {}
        }
    }

    fn start_message(&self, agent: &AgentId, ticket: &Ticket, job: &Job) -> Option<Message> {
        let release = job.app.live_release(&ticket.version)?;
        let mut start = self.config.start_of(&job.app, &ticket.version, release);
        (start.index, start.flapping) = (ticket.index, job.flapping);
        if let Some(order) = &mut start.upkeep {
            (order.epoch, order.attempt) = (job.epoch, job.attempt.clone());
            order.history = job.history.clone();
        }
        Some(Message::ToAgent(agent.clone(), ToAgent::Start(start)))
    }
}
