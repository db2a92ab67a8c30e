//! Offers each start to one agent after another, until one takes it or none is left.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex},
};

use upkeep_model::{
    AgentId, App, AppId, AttemptId, Epoch, Index, Needs, NoRoom, Refusal, Time, Version,
    restart::History,
};
use upkeep_protocol::{Advertisement, Message, Outcome, Placement, Request, ToAgent};

use crate::{
    Action, Controller,
    choice::{Choice, Wishes},
};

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
    /// Shared by all of one request, so that those that are refused spread out too.
    wishes: Arc<Mutex<Wishes>>,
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
        let wishes = Wishes {
            prefer: mandate.agent,
            avoid: mandate.avoid,
            spread: mandate.spread,
            // Only ours wait to be cleared, or can fetch secrets.
            ours_only: release.at_most_one || release.secrets.is_some(),
        };
        let ticket = |index| Ticket { app: app.id.clone(), version: version.clone(), index };
        let (needs, none_refused) = (app.needs(release), BTreeMap::new());
        let mut choice = Choice::new(&needs, wishes, &none_refused);
        let (mut chosen, mut left_over) = (Vec::new(), None);
        for (position, &index) in indices.iter().enumerate() {
            if let Some(placing) = self.placing.get_mut(&ticket(index)) {
                // Asking a second agent now could start two.
                if attempt.is_some() && attempt != placing.job.attempt {
                    (placing.job.attempt, placing.job.epoch) = (attempt.clone(), epoch);
                    placing.superseded = true;
                }
                continue;
            }
            match choice.take(&mut self.offers) {
                Ok(agent) => chosen.push((index, agent)),
                Err(why) => {
                    left_over = Some((&indices[position..], why));
                    break;
                }
            }
        }
        let wishes = Arc::new(Mutex::new(choice.into_wishes()));
        for (index, agent) in chosen {
            let history = mandate.histories.iter().find(|(of, _)| *of == index);
            let job = Job {
                app: app.clone(),
                needs: needs.clone(),
                epoch,
                attempt: attempt.clone(),
                flapping: request.flapping,
                history: history.map(|(_, it)| it.clone()),
                wishes: wishes.clone(),
                refused: BTreeMap::new(),
            };
            self.offer(agent, ticket(index), job);
        }
        if let Some((indices, why)) = left_over {
            self.report(&app.id, attempt, indices, Outcome::NoRoom(why));
        }
    }

    fn choose_again(&mut self, job: &Job, refuser: &AgentId) -> Result<AgentId, NoRoom> {
        let mut wishes = job.wishes.lock().expect("nothing panics with this held");
        wishes.spread.entry(refuser.clone()).and_modify(|count| *count = count.saturating_sub(1));
        let taken = std::mem::take(&mut *wishes);
        let mut choice = Choice::new(&job.needs, taken, &job.refused);
        let chosen = choice.take(&mut self.offers);
        *wishes = choice.into_wishes();
        chosen
    }

    /// Only our agents answer.
    fn offer(&mut self, agent: AgentId, ticket: Ticket, job: Job) {
        if self.offers.of(&agent).is_some_and(|offer| offer.upkeep.is_some()) {
            self.ask(agent, ticket, job);
        } else {
            self.out.extend(self.start_message(&agent, &ticket, &job).map(Action::Publish));
            self.report(&ticket.app, job.attempt, &[ticket.index], Outcome::Placed(agent));
        }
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
                job.refused.insert(asked.clone(), why);
                match self.choose_again(&job, &asked) {
                    Ok(agent) => return self.offer(agent, ticket, job),
                    Err(why) => Outcome::NoRoom(why),
                }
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
