//! One real manager, with scripted agents, users and database around it and no latency.
//!
//! An instance is written `web/0:x`, for app, index and id; `web/0:x@2` gives it release 2 and not
//! the current one. A decision that comes some way into a step begins with that time, as in `+5s`.
//! No controller answers and no agent obeys unless a step says so.

mod agents;
mod questions;
mod transcript;
mod users;

use std::collections::{BTreeMap, VecDeque};

use upkeep_manager_core::{Action, Config, Input, Lease, Legacy, Manager, Stored};
use upkeep_model::{AgentId, App, AppId, Claim, Epoch, Index, SlotRecord, Span, Time};
use upkeep_protocol::{Message, Op, Request, ToAgent};
use upkeep_scenario::{brief, parsed};

use self::{agents::Agent, transcript::Transcript};

const PULSE_PERIOD: Span = Span::secs(1);

pub struct World {
    manager: Manager,
    config: Config,
    now: Time,
    next_pulse_at: Time,
    epoch: Epoch,
    /// No other manager has taken it, so one that has stood down gets it back.
    holds_lease: bool,
    apps: BTreeMap<AppId, App>,
    pub slots: BTreeMap<(AppId, Index), SlotRecord>,
    claims: BTreeMap<(AppId, Index), (AppId, Index, Claim)>,
    /// `Some` while the database is stalled.
    stalled_reads: Option<Vec<AppId>>,
    agents: BTreeMap<AgentId, Agent>,
    inbox: VecDeque<(String, Vec<u8>)>,
    deaf: bool,
    losing_next: bool,
    /// While `Some`, gets a copy of each message sent.
    tap: Option<Vec<Message>>,
    batching: bool,
    transcript: Transcript,
    recoveries: Vec<String>,
    pub requests: Vec<Request>,
    pub briefings: Vec<Message>,
    pub is_candidate: bool,
    /// The number of each one's last pulse.
    pub routers: BTreeMap<String, u64>,
}

impl World {
    /// `web` runs as `w0` on agent `a1` and `w1` on `a2`, and the leader has long been listening.
    pub fn running() -> World {
        World::running_with("{}", |_| {})
    }

    pub fn running_with(settings: &str, configure: impl FnOnce(&mut Config)) -> World {
        let mut config = Config::new(parsed("ours"));
        configure(&mut config);
        let now = Time(1_000_000);
        let mut world = World {
            manager: Manager::new(config.clone(), 0, now),
            config,
            now,
            next_pulse_at: now + PULSE_PERIOD,
            epoch: Epoch(0),
            holds_lease: false,
            apps: BTreeMap::new(),
            slots: BTreeMap::new(),
            claims: BTreeMap::new(),
            stalled_reads: None,
            agents: BTreeMap::new(),
            inbox: VecDeque::new(),
            deaf: false,
            losing_next: false,
            tap: None,
            batching: false,
            transcript: Transcript::new(now),
            recoveries: Vec::new(),
            requests: Vec::new(),
            briefings: Vec::new(),
            is_candidate: false,
            routers: BTreeMap::new(),
        };
        world.new_leader();
        world.push_with("web", 2, settings);
        world.runs("a1", "web/0:w0");
        world.runs("a2", "web/1:w1");
        world.wait("1m");
        world.transcript();
        world
    }

    /// What was decided since the last call. Every step of every table also checks the totals.
    pub fn transcript(&mut self) -> Vec<String> {
        if !self.batching {
            self.check_totals();
        }
        self.transcript.take(self.now)
    }

    pub fn wait(&mut self, span: &str) {
        let end = self.now + parsed::<Span>(span);
        while self.now < end {
            self.now = self.manager.next_deadline(self.now).min(self.next_pulse_at).min(end);
            if self.now == self.next_pulse_at {
                self.next_pulse_at = self.now + PULSE_PERIOD;
                self.pulse_all();
            }
            self.settle();
        }
    }

    /// The manager's process stands still, and what is sent to it meanwhile is lost.
    pub fn freeze(&mut self, span: &str) {
        self.now = self.now + parsed::<Span>(span);
        self.next_pulse_at = self.now + PULSE_PERIOD;
        self.settle();
    }

    /// Messages stop reaching the manager, and nothing tells it so.
    pub fn deafen(&mut self) {
        self.deaf = true;
    }

    pub fn hear_again(&mut self) {
        self.deaf = false;
    }

    pub fn lose_next_message(&mut self) {
        self.losing_next = true;
    }

    /// The steps up to [`World::decide`] are taken in together.
    pub fn batch(&mut self) {
        self.batching = true;
    }

    pub fn decide(&mut self) {
        self.batching = false;
        self.settle();
    }

    pub fn observe(&mut self, input: Input) {
        match input {
            Input::Elected(..) => self.holds_lease = true,
            Input::Deposed => self.holds_lease = false,
            _ => {}
        }
        self.manager.observe(self.now, input);
        self.settle();
    }

    pub fn hear(&mut self, message: Message) {
        self.send(message);
        self.settle();
    }

    pub fn raw(&mut self, subject: &str, payload: &str) {
        self.inbox.push_back((subject.into(), payload.into()));
        self.settle();
    }

    /// A manager that knows nothing starts, loads the apps and does not get the lease.
    pub fn new_standby(&mut self) {
        self.holds_lease = false;
        self.manager = Manager::new(self.config.clone(), self.epoch.0.into(), self.now);
        for (id, app) in &self.apps {
            self.manager.observe(self.now, Input::App(id.clone(), Stored::Here(app.desired())));
        }
        self.manager.observe(self.now, Input::Loaded);
        self.observe(Input::Connected);
    }

    pub fn new_leader(&mut self) {
        self.new_standby();
        self.elect();
    }

    pub fn elect(&mut self) {
        self.epoch.0 += 1;
        let slots = self.slots.clone().into_iter().map(|((app, i), record)| (app, i, record));
        let (lease, roster) = (self.lease("24h"), self.agents.keys().cloned().collect());
        self.observe(Input::Elected(
            lease,
            Legacy {
                slots: slots.collect(),
                claims: self.claims.values().cloned().collect(),
                roster,
            },
        ));
    }

    pub fn renew_for(&mut self, span: &str) {
        self.observe(Input::Renewed(self.lease(span)));
    }

    fn lease(&self, span: &str) -> Lease {
        Lease { epoch: self.epoch, until: self.now + parsed::<Span>(span) }
    }

    fn send(&mut self, message: Message) {
        if let Some(tap) = &mut self.tap {
            tap.push(message.clone());
        }
        if !std::mem::take(&mut self.losing_next) {
            self.inbox.push_back((message.subject(), message.payload()));
        }
    }

    fn note(&mut self, line: String) {
        self.transcript.note(self.now, line);
    }

    fn settle(&mut self) {
        for _ in 0..100 {
            while let Some((subject, payload)) = self.inbox.pop_front() {
                if !self.deaf {
                    for answer in self.manager.receive(self.now, &subject, &payload) {
                        self.note(format!("answer {}", brief(&answer)));
                    }
                }
            }
            if self.batching {
                return;
            }
            let actions = self.manager.decide(self.now);
            if actions.is_empty() {
                return assert!(self.manager.next_deadline(self.now) > self.now, "it spins");
            }
            actions.into_iter().for_each(|action| self.carry_out(action));
        }
        panic!("the manager never comes to rest");
    }

    fn carry_out(&mut self, action: Action) {
        self.transcript.describe(self.now, &action);
        match action {
            Action::Publish(echo @ Message::Echo(_)) => self.send(echo),
            Action::Publish(Message::ManagerStarted(_)) => self.pulse_all(),
            Action::Publish(Message::Request(_, request)) => {
                assert_ne!(
                    request.op,
                    Op::Conclude,
                    "it could overtake the events that explain it"
                );
                self.requests.push(request);
            }
            Action::PublishOnceStored(Message::Request(_, request)) => self.requests.push(request),
            Action::Publish(Message::ToAgent(id, ToAgent::Sync)) => self.on_pull(&id),
            Action::Publish(Message::ToAgent(id, ToAgent::Verdict(verdict)))
            | Action::PublishOnceStored(Message::ToAgent(id, ToAgent::Verdict(verdict))) => {
                self.on_verdict(&id, &verdict.instance);
            }
            Action::Recovered(failure, took) => {
                self.recoveries.push(format!("{} {took}", failure.name()));
            }
            Action::Read(id) => self.read(id),
            Action::Campaign(stands) => {
                self.is_candidate = stands;
                if stands && self.holds_lease {
                    self.manager.observe(self.now, Input::Renewed(self.lease("24h")));
                }
            }
            Action::Publish(briefing @ Message::Briefing(_)) => self.briefings.push(briefing),
            Action::SaveLost(app, revision, _) => {
                self.apps.entry(app).and_modify(|app| app.lost_revision = revision);
            }
            Action::SaveClaim(app, index, claim) => {
                self.claims.remove(&(app.clone(), index));
                self.claims.extend(claim.map(|claim| ((app.clone(), index), (app, index, claim))));
            }
            Action::SaveSlot(app, index, Some(record)) => {
                self.slots.insert((app, index), record);
            }
            Action::SaveSlot(app, index, None) => drop(self.slots.remove(&(app, index))),
            _ => {}
        }
    }
}
