//! What the bus and the database would do with the two cores' actions.

use std::collections::{BTreeSet, VecDeque};

use upkeep_api::Braking;
use upkeep_controller_core::{self as controller, edit::Patch, releases};
use upkeep_manager_core::Action;
use upkeep_model::{AgentId, AppId, Event, Happening, InstanceId, Time, rollout::Conclusion};
use upkeep_protocol::{Filter, Mandate, Message, Op, Outcome, Request, Start, ToAgent};

use super::{Deed, Rehearsal};

/// The controller holds a copy of the app's spread for each start that it is placing, and nothing
/// can interrupt it. So it gets no more at once.
const STARTS_AT_ONCE: usize = 128;

impl Rehearsal<'_> {
    /// Does all that is due now, and all that follows from that at once.
    pub(super) fn settle(&mut self) {
        while self.has_time() {
            let actions = self.manager.decide(self.now);
            if actions.is_empty() {
                return;
            }
            self.round += 1;
            let mut later = Vec::new();
            for action in actions {
                match action {
                    Action::Publish(Message::Request(_, it)) if it.op == Op::Start => {
                        self.place(it)
                    }
                    // A real stop takes longer than a placement, which cannot count on its room.
                    Action::Publish(request @ Message::Request(..))
                    | Action::PublishOnceStored(request @ Message::Request(..)) => {
                        later.push(request)
                    }
                    Action::Publish(echo @ Message::Echo(_)) => self.tell_manager(echo),
                    Action::Record(event) => self.note(event),
                    _ => {}
                }
            }
            later.into_iter().for_each(|request| self.tell_controller(request));
        }
    }

    fn note(&mut self, event: Event) {
        match (event.what, event.app.zip(event.index)) {
            (Happening::Starting { .. }, Some(slot)) => _ = self.asked_in.insert(slot, self.round),
            (Happening::AgentLost { .. }, _) => self.given_up.extend(event.agent),
            (Happening::MassSilence { silent, roster, wait }, _) => {
                self.brake = Some(Braking { silent, roster, wait })
            }
            _ => {}
        }
    }

    fn place(&mut self, mut request: Request) {
        let all = std::mem::take(&mut request.indices);
        let (mut rest, mut at_once) = (&all[..], STARTS_AT_ONCE);
        while !rest.is_empty() && self.has_time() {
            let indices;
            (indices, rest) = rest.split_at(at_once.min(rest.len()));
            let before = self.deeds.get(&request.droplet).map_or(0, Vec::len);
            let part = Request { indices: indices.into(), ..request.clone() };
            self.tell_controller(Message::Request(Default::default(), part));
            let placed = self.deeds.get(&request.droplet).map_or(&[][..], |it| &it[before..]);
            if let Some(Mandate { spread, .. }) = &mut request.upkeep {
                placed.iter().for_each(|it| *spread.entry(it.agent.clone()).or_default() += 1);
            }
            if placed.len() < indices.len() {
                // With no room left, one answer does for them all.
                at_once = rest.len();
            }
        }
    }

    fn tell_manager(&mut self, message: Message) {
        self.manager.hear(self.now, message);
    }

    pub(super) fn tell_controller(&mut self, message: Message) {
        use controller::{Action::*, Input};
        let mut inputs = VecDeque::from([Input::Message(Box::new(message))]);
        while let Some(input) = inputs.pop_front() {
            // Its clock stands still, so that no offer runs out.
            for action in self.controller.step(Time(0), input) {
                match action {
                    Read(id) => {
                        inputs.push_back(Input::App(id.clone(), self.apps.get(&id).cloned()))
                    }
                    Ask(ticket, Message::ToAgent(agent, ToAgent::Start(start))) => {
                        self.start(agent, *start);
                        inputs.push_back(Input::Answered(ticket, Ok(())));
                    }
                    Publish(Message::ToAgent(agent, ToAgent::Start(start))) => {
                        self.start(agent, *start)
                    }
                    Publish(Message::ToAgent(agent, ToAgent::Stop(filter))) => {
                        self.stop([agent].into(), &filter)
                    }
                    Publish(Message::Stop(filter)) => {
                        self.stop(self.machines.keys().cloned().collect(), &filter)
                    }
                    // Of a start that was placed, the manager has heard from its agent already.
                    Publish(Message::Placement(it)) if matches!(it.outcome, Outcome::NoRoom(_)) => {
                        self.tell_manager(Message::Placement(it))
                    }
                    Conclude(id, _, Conclusion::Failed(why)) => _ = self.setbacks.insert(id, why),
                    Conclude(id, _, proven) => self.conclude(&id, proven),
                    _ => {}
                }
            }
        }
    }

    /// A rollout that has failed is halted. Going back is not played through.
    pub fn conclude(&mut self, id: &AppId, conclusion: Conclusion) {
        if let Some(mut app) = self.app(id) {
            releases::conclude(&mut app, &mut Patch::new(), conclusion, None, &self.domain);
            self.store(app);
        }
    }

    fn start(&mut self, agent: AgentId, Start { droplet, version, index, .. }: Start) {
        let (Some(machine), Some(app), Some(version)) =
            (self.machines.get_mut(&agent), self.apps.get(&droplet), version)
        else {
            return;
        };
        self.instances_made += 1;
        let id: InstanceId = format!("planned-{}", self.instances_made).parse().expect("an id");
        self.manager.hear(self.now, machine.start(app, index, id, &version));
        let round = self.asked_in.get(&(droplet.clone(), index)).copied().unwrap_or(self.round);
        self.record(droplet, Deed { round, index, agent, started: Some(version) });
    }

    fn stop(&mut self, agents: BTreeSet<AgentId>, filter: &Filter) {
        for agent in agents {
            let Some(machine) = self.machines.get_mut(&agent) else { continue };
            let named = filter.instances.iter().flatten();
            let exits = Vec::from_iter(named.filter_map(|id| machine.stop(id)));
            let offer = machine.advertisement().filter(|_| !exits.is_empty());
            for exited in exits {
                let (round, index, agent) = (self.round, exited.index, agent.clone());
                self.record(exited.droplet.clone(), Deed { round, index, agent, started: None });
                self.tell_manager(Message::Exited(exited));
            }
            if let Some(offer) = offer {
                self.tell_controller(offer.clone());
                self.tell_manager(offer);
            }
        }
    }

    fn record(&mut self, app: AppId, deed: Deed) {
        self.last_deed_at = self.now;
        self.deeds.entry(app).or_default().push(deed);
    }
}
