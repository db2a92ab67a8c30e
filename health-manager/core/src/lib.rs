//! The health manager's decisions: what must start, and what must stop.
//!
//! Inputs only change the picture and mark the apps that they touch. [`Manager::decide`] then
//! applies the rules to those apps alone. A message, a timer and a sweep therefore share one path,
//! and an input that changes nothing costs no decision.
//!
//! Every manager keeps the picture. Only the one with the lease acts on it.

mod agents;
mod app;
mod brake;
mod change;
mod config;
mod desire;
mod diagnosis;
mod fleet;
mod hearing;
mod idleness;
mod leadership;
mod mentions;
mod notes;
mod observe;
mod orders;
mod outage;
mod repeats;
mod rollout;
mod rules;
mod starts;
mod survey;
mod totals;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use indexmap::IndexMap;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use upkeep_model::{
    Agenda, AgentId, AppId, Claim, Desired, Epoch, Event, Index, Revision, SlotRecord, Span, Time,
};
use upkeep_protocol::{Answer, Echo, ManagerStarted, Message, Rejection, Stamp, subject};

use crate::{
    agents::Agents, app::Tracked, hearing::Hearing, idleness::Idleness, mentions::Mentions,
    starts::Starts,
};
pub use crate::{
    config::Config,
    outage::Failure,
    survey::{AppFigures, Survey},
    totals::{Census, Group, Totals},
    views::Summary,
};

/// What the shell has learnt, other than from the bus.
#[derive(Clone, Debug)]
pub enum Input {
    /// The result of [`Action::Read`], or one row of the first load.
    App(AppId, Stored),
    /// The first load is complete: whatever changes from here on changed while we listened.
    Loaded,
    /// One slice of the sweep. It makes up for a lost `droplet.updated`.
    Swept(Vec<Generation>),
    /// The sweep has reached the end of the table.
    SweptAll,
    /// Whether an operator has paused all healing.
    Paused(bool),
    /// We took the lease, and this is what earlier leaders left.
    Elected(Lease, Legacy),
    /// What the leader has stored, for a standby to answer questions by.
    Recalled(Vec<(AppId, Index, SlotRecord)>),
    Renewed(Lease),
    /// Another manager holds the lease.
    Deposed,
    Connected,
    /// The link dropped, or messages did.
    Deafened,
}

#[derive(Clone, Debug, Default)]
pub struct Legacy {
    pub slots: Vec<(AppId, Index, SlotRecord)>,
    pub claims: Vec<(AppId, Index, Claim)>,
    /// The agents that were alive.
    pub roster: Vec<AgentId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Here(Desired),
    /// In another partition.
    Elsewhere,
    /// `newer` if the id is above any that the database has issued.
    Absent {
        newer: bool,
    },
}

impl Stored {
    fn desired(&self) -> Option<&Desired> {
        if let Stored::Here(desired) = self { Some(desired) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Generation {
    pub app: AppId,
    pub generation: u64,
    pub deleted: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub epoch: Epoch,
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Publish(Message),
    /// Publish it once all that came before is in the database, and not if that is refused.
    PublishOnceStored(Message),
    /// Read this app from the database, and keep trying until that works.
    Read(AppId),
    Record(Event),
    /// An index is ready again, this long after it failed.
    Recovered(Failure, Span),
    /// `None` deletes the record.
    SaveSlot(AppId, Index, Option<SlotRecord>),
    SaveClaim(AppId, Index, Option<Claim>),
    /// Agents run this revision and release, which the database lacks and must not give out.
    SaveLost(AppId, Revision, u32),
    ReadSettings,
    /// Whether to hold the lease, or try for it now. One that is cut off from the bus lets it go,
    /// or it would keep a standby that could act from acting.
    Campaign(bool),
    /// An agent has obeyed this epoch, so ours must rise above it.
    Outrank(Epoch),
    Reject(Rejection),
}

type Claims = BTreeMap<Index, Claim>;

pub struct Manager {
    config: Config,
    rng: Xoshiro256PlusPlus,
    /// Hashed, yet in an order that depends only on the inputs.
    apps: IndexMap<AppId, Tracked>,
    /// One copy of each name, for all its apps to share.
    owners: BTreeSet<Arc<str>>,
    loaded: bool,
    /// When the database last answered the first load or the sweep.
    swept_at: Time,
    agents: Agents,
    mentions: Mentions,
    hearing: Hearing,
    idleness: Idleness,
    starts: Starts,
    totals: Totals,
    lease: Option<Lease>,
    /// When to tell the cluster again who leads.
    proclaim_at: Time,
    /// When another manager last said that it answers questions.
    leader_heard_at: Option<Time>,
    is_candidate: bool,
    paused: bool,
    /// Stored records of apps that we have not read as far as the last leader had.
    unclaimed: Vec<(AppId, Index, SlotRecord)>,
    /// Records to delete if a lease that has lapsed is renewed.
    voided: BTreeSet<(AppId, Index)>,
    claims: BTreeMap<AppId, Claims>,
    highest_obeyed: Epoch,
    dirty: BTreeSet<AppId>,
    /// All but the apps that simply run, or are simply stopped.
    unusual: BTreeSet<AppId>,
    timers: Agenda<AppId>,
    /// Apps with a deadline that has passed, but that no echo has vouched for yet.
    awaiting_echo: BTreeSet<AppId>,
    /// The latest notes of agents, to tell a repeat by.
    noted: Agenda<(AgentId, Stamp)>,
    out: Vec<Action>,
}

impl Manager {
    pub fn new(config: Config, seed: u64, now: Time) -> Manager {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Manager {
            hearing: Hearing::new(rng.random(), config.agent_timeout, now),
            starts: Starts::new(&config, now),
            config,
            rng,
            apps: IndexMap::new(),
            owners: BTreeSet::new(),
            loaded: false,
            swept_at: now,
            agents: Agents::default(),
            mentions: Mentions::default(),
            idleness: Idleness::default(),
            totals: Totals::default(),
            lease: None,
            proclaim_at: now,
            leader_heard_at: None,
            is_candidate: false,
            paused: false,
            unclaimed: Vec::new(),
            voided: BTreeSet::new(),
            claims: BTreeMap::new(),
            highest_obeyed: Epoch::default(),
            dirty: BTreeSet::new(),
            unusual: BTreeSet::new(),
            timers: Agenda::default(),
            awaiting_echo: BTreeSet::new(),
            noted: Agenda::default(),
            out: Vec::new(),
        }
    }

    /// Takes in one bus message, and returns the replies to it.
    pub fn receive(&mut self, now: Time, subject: &str, payload: &[u8]) -> Vec<Answer> {
        let hash = (subject == subject::HEARTBEAT).then(|| xxhash_rust::xxh3::xxh3_64(payload));
        if hash.is_some_and(|hash| self.pass_over(now, hash, payload)) {
            return Vec::new();
        }
        if subject == subject::ACTIVE_APPS && self.idleness.is_unused() {
            return Vec::new();
        }
        match Message::decode(subject, payload) {
            Ok(Message::Heartbeat(heartbeat)) => self.on_heartbeat(now, heartbeat, hash),
            Ok(message) => return self.hear(now, message),
            Err(rejection) => {
                if subject == subject::ACTIVE_APPS {
                    self.idleness.start_over(now);
                }
                self.out.push(Action::Reject(rejection));
            }
        }
        Vec::new()
    }

    /// The same, for a message that is decoded already.
    pub fn hear(&mut self, now: Time, message: Message) -> Vec<Answer> {
        match message {
            Message::Heartbeat(heartbeat) => self.on_heartbeat(now, heartbeat, None),
            Message::Pulse(pulse) => self.on_pulse(now, pulse),
            Message::Exited(exited) => self.on_exit(now, exited),
            Message::Note(note) => self.on_note(now, *note),
            Message::Updated(updated) => self.on_updated(updated),
            Message::SettingsChanged => self.out.push(Action::ReadSettings),
            Message::Echo(echo) => self.on_echo(now, &echo),
            Message::Leader(fence) => self.on_rival(&fence),
            Message::Resigned => self.out.push(Action::Campaign(self.is_candidate)),
            Message::Briefing(briefing) => self.on_briefing(now, *briefing),
            Message::Advertise(advertisement) => self.on_advertisement(advertisement),
            Message::Placement(placement) => self.on_placement(now, placement),
            Message::RouterPulse(pulse) => self.on_router_pulse(now, pulse),
            Message::ActiveApps(active) => self.idleness.on_active(now, &active.0),
            question if self.is_spokesman() => {
                // Tells the standbys that this one needs no answer of theirs.
                let answers = self.answer(now, question);
                if !answers.is_empty() {
                    self.hearing.echo_by(now);
                }
                return answers;
            }
            _ => {}
        }
        Vec::new()
    }

    pub fn observe(&mut self, now: Time, input: Input) {
        match input {
            Input::App(id, stored) => {
                self.idleness.on_stored(&id, &stored);
                self.on_stored(now, id, stored);
            }
            Input::Loaded => self.on_loaded(now),
            Input::Swept(rows) => self.on_swept(now, rows),
            Input::SweptAll => self.on_swept_all(),
            Input::Paused(paused) => self.on_paused(paused),
            Input::Elected(lease, legacy) => self.on_elected(now, lease, legacy),
            Input::Recalled(slots) => self.on_recalled(now, slots),
            Input::Renewed(lease) => self.on_renewed(now, lease),
            Input::Deposed => self.lease = None,
            Input::Deafened => self.hearing.interrupt(),
            Input::Connected => {
                self.hearing.interrupt();
                self.hearing.echo_by(now);
                self.proclaim_at = now;
                self.publish(Message::ManagerStarted(ManagerStarted { pulls: true }));
            }
        }
    }

    /// Acts on everything taken in so far, and on the deadlines that have passed.
    pub fn decide(&mut self, now: Time) -> Vec<Action> {
        self.review_candidacy(now);
        self.proclaim(now);
        self.expire_agents(now);
        while let Some(app) = self.timers.pop_due(now) {
            self.dirty.insert(app);
        }
        while let Some(app) = self.dirty.pop_first() {
            self.reconcile(now, &app);
            self.review_idleness(now, &app);
        }
        self.put_idle_apps_to_sleep(now);
        self.send_starts(now);
        self.pull_lists(now);
        if let Some(echo) = self.hearing.due_echo(now) {
            let answers_for = self.is_spokesman().then(|| self.config.partition.clone());
            self.publish(Message::Echo(Echo { answers_for, ..echo }));
        }
        let actions = std::mem::take(&mut self.out);
        if self.config.observe_only {
            actions.into_iter().filter_map(Action::defused).collect()
        } else {
            actions
        }
    }

    /// When to call [`Manager::decide`] again if nothing arrives before.
    pub fn next_deadline(&self, now: Time) -> Time {
        let starts =
            self.leading(now).filter(|_| self.may_ask_for_more()).and(self.starts.next_deadline());
        let others = [self.timers.first_rank(), self.agents.next_deadline(), starts];
        others.into_iter().flatten().fold(self.hearing.next_echo_at(), Time::min)
    }

    fn on_echo(&mut self, now: Time, echo: &Echo) {
        if self.hearing.hear(now, echo) {
            self.dirty.append(&mut self.awaiting_echo);
            self.agents.review_overdue(now);
        } else if echo.answers_for.as_ref() == Some(&self.config.partition) {
            self.leader_heard_at = Some(now);
        }
    }

    fn publish(&mut self, message: Message) {
        self.out.push(Action::Publish(message));
    }

    fn ignore(&mut self, subject: &str, cause: impl ToString) {
        self.out.push(Action::Reject(Rejection::ignored(subject, cause)));
    }
}
