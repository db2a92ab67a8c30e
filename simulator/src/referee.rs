//! The promises, checked at each step against what is really so. A broken one is a panic.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_agent_core::{Agent, Mode, Phase};
use upkeep_manager_core::{Action, Config};
use upkeep_model::{
    App, AppId, AppState, Desired, Epoch, Event, Happening, Index, InstanceId, Next, SlotState,
    Span, StartReason, Time, Version,
};
use upkeep_protocol::{Answer, AppView, Message, Op, Query, Request, SlotView, ToAgent};

use crate::{
    Simulation, Weather,
    database::{LEASE_TERM, Lease},
    queue::Node,
};

/// A slot may get this many instances at once, and one more each second.
const STARTS_AT_ONCE: u64 = 8;
/// What a delay can lose by being stored, handed over and read back.
const ROUNDING: Span = Span::millis(50);

type Slot = (AppId, Index);

#[derive(Default)]
pub struct Referee {
    /// The manager is acting on an operator's word.
    pub is_ordered: bool,
    leaders: BTreeMap<Epoch, usize>,

    /// Until then two managers may each think that they lead, and only fencing stands between them.
    leases_overlap_until: Time,
    has_jumped: bool,
    /// While no machine or app fails: how many rollouts and drains may be at work at once.
    pub changes_at_once: Option<u32>,
    pub was_restored: bool,
    /// Where a process has been bound to exit with 0.
    pub finishers: BTreeSet<Slot>,
    /// The highest epoch that each agent has been told of.
    told: BTreeMap<usize, Epoch>,
    /// Instances whose agent has had trouble of its own since they began.
    disturbed: BTreeSet<InstanceId>,
    /// The last moment at which each agent had trouble, or may have been made to seem so.
    troubled_at: BTreeMap<usize, Time>,
    stormy_until: Time,
    /// Verdicts that hold starts back, by the instance, until they are stored.
    sentences: BTreeMap<InstanceId, (Slot, Version, Time)>,
    /// Stored ones, unless something has happened at the slot since.
    delays: BTreeMap<Slot, (Version, Time)>,
    /// For each slot and version, the moment by which its starts so far would be paid off.
    start_debts: BTreeMap<(Slot, Version), Time>,
}

impl Referee {
    /// What a command can change in an agent: how many instances it has, and how many are going.
    pub fn effects(&self, agent: &Agent) -> (usize, usize) {
        (
            agent.instances().count(),
            agent.instances().filter(|it| it.stopping.is_some() || !it.is_live()).count(),
        )
    }
}

impl Simulation {
    pub(crate) fn see_decision(&mut self, n: usize, action: &Action, silence: (usize, usize)) {
        match action {
            Action::Publish(Message::Request(_, request))
            | Action::PublishOnceStored(Message::Request(_, request)) => {
                self.only_one_epoch_acts(n, request);
                match request.op {
                    Op::Start => self.starts_are_wanted_and_due(n, request),
                    _ => self.stops_spare_what_is_needed(n, request),
                }
            }
            Action::Record(event) => {
                self.nothing_healthy_is_replaced_without_cause(n, event);
                self.mass_silence_is_waited_out(event, silence);
                self.note_sentence(n, event);
            }
            _ => {}
        }
    }

    fn only_one_epoch_acts(&self, n: usize, request: &Request) {
        let (it, epoch) =
            (&self.referee, request.upkeep.as_ref().expect("ours has a mandate").epoch);
        assert!(
            it.was_restored || it.leaders.get(&epoch) == Some(&n),
            "one epoch acts: manager{n} acts in {epoch:?}, which is not its own"
        );
        let Lease { epoch: latest, holder, .. } = self.database.tables.lease;
        let is_own_successor = holder.is_some_and(|(holder, _)| holder == n);
        let may_overlap = self.now <= it.leases_overlap_until || is_own_successor;
        assert!(
            epoch == latest || may_overlap,
            "one epoch acts: manager{n} acts in {epoch:?}, after {latest:?} began"
        );
    }

    pub(crate) fn see_obeyed(&mut self, n: usize, message: &Message, before: (usize, usize)) {
        let (epoch, is_command) = match message {
            Message::Leader(fence) => (Some(fence.epoch), false),
            Message::ToAgent(_, ToAgent::Start(start)) => {
                (start.upkeep.as_ref().and_then(|it| it.epoch), true)
            }
            Message::ToAgent(_, ToAgent::Stop(filter)) => {
                (filter.upkeep.as_ref().map(|it| it.epoch), true)
            }
            _ => return,
        };
        let after = self.machines[n].agent.as_ref().map(|agent| self.referee.effects(agent));
        let (epoch, told) = (epoch.unwrap_or_default(), self.referee.told.entry(n).or_default());
        let has_acted = is_command && after != Some(before);
        assert!(
            !has_acted || epoch >= *told,
            "one epoch acts: agent{n} obeys {epoch:?}, having heard of {told:?}"
        );
        if has_acted || !is_command {
            *told = epoch.max(*told);
        }
    }

    /// What the manager itself takes to be wanted, and to run.
    pub(crate) fn belief(&mut self, n: usize, app: &AppId) -> (Option<Desired>, AppView) {
        let now = self.clock(Node::Manager(n));
        let core = self.managers[n].core.as_mut().expect("it has just decided");
        let desired = core.apps().find(|(id, _)| *id == app).map(|(_, desired)| desired.clone());
        let question =
            Message::Query(Default::default(), Query::App { app: app.clone(), from: Index(0) });
        match core.answer_in_its_stead(now, Time(i64::MAX), question).pop() {
            Some(Answer::App(view)) => (desired, view),
            other => panic!("manager{n} answers {other:?}"),
        }
    }

    fn has_read_the_latest(&self, n: usize, app: &AppId) -> bool {
        let mut known = self.managers[n].core.iter().flat_map(|core| core.apps());
        known.find(|(id, _)| *id == app).map(|(_, it)| it.generation)
            == self.database.tables.apps.get(app).map(|it| it.generation)
    }

    fn starts_are_wanted_and_due(&mut self, n: usize, request: &Request) {
        let (app, (desired, view)) = (&request.droplet, self.belief(n, &request.droplet));
        for &index in &request.indices {
            let mut lanes = desired.iter().flat_map(|it| [Some(it), it.outgoing()]).flatten();
            let is_wanted = lanes.any(|it| it.wants(index) && it.version == request.version);
            let fills = |slot: &SlotView| {
                slot.index == index
                    && slot
                        .instance
                        .as_ref()
                        .is_some_and(|it| Some(&it.version) == request.version.as_ref())
            };
            let is_empty = !view.slots.iter().any(fills);
            assert!(
                is_wanted && is_empty,
                "re-check at send: manager{n} starts {app}/{index}, which it knows is not needed"
            );

            if let Some((version, until)) = self.referee.delays.get(&(app.clone(), index)) {
                let is_due =
                    *until <= self.now + ROUNDING || request.version.as_ref() != Some(version);
                assert!(
                    is_due || !self.has_read_the_latest(n, app),
                    "back-off: manager{n} starts {app}/{index} {} early",
                    until.since(self.now)
                );
            }
        }
    }

    fn stops_spare_what_is_needed(&mut self, n: usize, request: &Request) {
        let (app, (desired, view)) = (&request.droplet, self.belief(n, &request.droplet));
        for doomed in view.slots.iter().chain(&view.extras) {
            let Some(instance) =
                doomed.instance.as_ref().filter(|it| request.instances.contains(&it.id))
            else {
                continue;
            };
            let index = doomed.index;
            let is_needed = desired.as_ref().is_some_and(|it| it.wants(index) && !it.stops_first());
            let is_covered = view.slots.iter().chain(&view.extras).any(|slot| {
                slot.index == index
                    && matches!(slot.state, SlotState::Running | SlotState::Succeeded)
            });
            assert!(
                !instance.ready || !is_needed || is_covered,
                "last ready copy: manager{n} stops {} at {app}/{index}",
                instance.id
            );
        }
        // A restored database knows less than the agents do, and must not overrule them.
        let known = desired.map(|it| it.revision);
        let is_deleted =
            self.database.tables.apps.get(app).is_some_and(|it| it.state == AppState::Deleted);
        for record in request
            .instances
            .iter()
            .flat_map(|id| self.machines.iter().filter_map(|it| it.records.get(id)))
        {
            let was_forgotten = self.referee.was_restored && known.is_none();
            assert!(
                record.job.revision <= known || is_deleted || was_forgotten || !record.is_live(),
                "database brake: manager{n} stops {}, which is newer than the database",
                record.id
            );
        }
    }

    fn nothing_healthy_is_replaced_without_cause(&self, manager: usize, event: &Event) {
        match &event.what {
            Happening::AgentLost { silent, .. } if !self.referee.is_ordered => {
                let n = self
                    .machines
                    .iter()
                    .position(|it| Some(&it.config.id) == event.agent.as_ref())
                    .expect("it is one of ours");
                let had_trouble = self.is_troubled(n)
                    || self.referee.troubled_at.get(&n).is_some_and(|&at| at + *silent >= self.now);
                assert!(
                    had_trouble || self.referee.stormy_until + *silent >= self.now,
                    "freshness: agent{n} is lost, though nothing was wrong with it"
                );
            }
            Happening::Starting {
                why:
                    why @ (StartReason::Missing
                    | StartReason::AgentLost { .. }
                    | StartReason::InstanceGone),
            } => {
                let app = event.app.as_ref().and_then(|app| self.database.tables.apps.get(app));
                // The event does not say which release it starts.
                let is_of_one_release =
                    |it: &App| it.outgoing().is_none() && self.has_read_the_latest(manager, &it.id);
                let Some(app) =
                    app.filter(|it| !self.referee.was_restored && is_of_one_release(it))
                else {
                    return;
                };
                let healthy = self.processes().into_iter().find(|it| {
                    (&it.app, Some(it.index), Some(&it.version))
                        == (&app.id, event.index, app.version().as_ref())
                        && it.listening
                        && self.machines[it.agent]
                            .agent
                            .as_ref()
                            .is_none_or(|it| it.mode() == Mode::Serving)
                        && it.age >= Config::AGENT_TIMEOUT
                        && !self.referee.disturbed.contains(&it.instance)
                });
                assert!(healthy.is_none(), "freshness: {healthy:?} is replaced, because {why}");
            }
            _ => {}
        }
    }

    fn mass_silence_is_waited_out(&self, event: &Event, (silent, roster): (usize, usize)) {
        if let Happening::AgentLost { silent: lasted, .. } = event.what {
            let is_mass_silence = roster >= 3 && silent * 2 > roster;
            let is_allowed =
                !is_mass_silence || lasted >= Config::MASS_LOSS_WAIT || self.referee.is_ordered;
            assert!(
                is_allowed,
                "silence brake: an agent is lost after {lasted}, with {silent} of {roster} silent"
            );
        }
    }

    fn note_sentence(&mut self, n: usize, event: &Event) {
        let Happening::Crashed { version, next, .. } = &event.what else { return };
        let until = match *next {
            Next::Restart { after, .. } | Next::Move { after, .. } => self.now + after,
            Next::GiveUp { .. } | Next::Fail => Time(i64::MAX),
            _ => return,
        };
        let (Some(slot), Some(instance)) =
            (event.app.clone().zip(event.index), event.instance.clone())
        else {
            return;
        };
        // The outgoing release's delays are not stored, and a revert or a rollout drops those that were.
        let app = self.database.tables.apps.get(&slot.0);
        if app.is_none_or(|app| app.version().as_ref() != Some(version)) {
            return;
        }
        // A later verdict overrules an earlier one, and a live copy ends any wait once it is heard of.
        self.lift_delay(&slot);
        let records = self.machines.iter().flat_map(|machine| machine.records.values());
        let unsaved = self.machines.iter().flat_map(|it| &it.agent).flat_map(Agent::live);
        let is_alone = records
            .chain(unsaved)
            .filter(|it| (&it.job.app, it.job.index) == (&slot.0, slot.1) && it.id != instance)
            .all(|it| it.remains().is_some_and(|it| it.reported));
        let is_calm = !self.referee.has_jumped && self.referee.stormy_until < self.now;
        if is_alone && is_calm && self.has_read_the_latest(n, &slot.0) {
            self.referee.sentences.insert(instance, (slot, version.clone(), until));
        }
    }

    fn lift_delay(&mut self, slot: &Slot) {
        self.referee.delays.remove(slot);
        self.referee.sentences.retain(|_, (other, ..)| other != slot);
    }

    pub(crate) fn see_stored(&mut self, message: &Message) {
        if let Message::ToAgent(_, ToAgent::Verdict(verdict)) = message
            && let Some((slot, version, until)) = self.referee.sentences.remove(&verdict.instance)
        {
            self.referee.delays.insert(slot, (version, until));
        }
    }

    pub(crate) fn see_instance(&mut self, n: usize, id: &InstanceId) {
        let Some(job) =
            self.machines[n].agent.as_ref().and_then(|agent| Some(&agent.instance(id)?.job))
        else {
            return;
        };
        let (slot, version) = ((job.app.clone(), job.index), job.version.clone());
        self.lift_delay(&slot);
        if self.is_troubled(n) || self.now <= self.referee.stormy_until {
            self.referee.disturbed.insert(id.clone());
        }
        let debt = self.referee.start_debts.entry((slot.clone(), version)).or_default();
        *debt = self.now.max(*debt) + Span::secs(1);
        assert!(
            debt.since(self.now) <= Span::secs(STARTS_AT_ONCE),
            "bounded starts: {}/{} gets one instance after another",
            slot.0,
            slot.1
        );
    }

    pub(crate) fn see_spawn(&self, n: usize, id: &InstanceId) {
        let job = &self.machines[n].records[id].job;

        if job.release.at_most_one {
            let other = self
                .processes()
                .into_iter()
                .find(|it| (&it.app, it.index) == (&job.app, job.index) && it.instance != *id);
            assert!(other.is_none(), "at most one: {id} begins on agent{n} beside {other:?}");
        }
    }

    pub(crate) fn see_withdrawal(&self, app: &AppId) {
        let Some(changes) = self.referee.changes_at_once else { return };
        let desired = self.database.tables.apps[app].desired();
        let instances = self.machines.iter().flat_map(|it| &it.agent).flat_map(Agent::live);
        let serving = instances
            .filter(|it| it.job.app == *app && it.phase == Phase::Ready && it.stopping.is_none());
        let ready = BTreeSet::from_iter(serving.map(|it| it.job.index)).len() as u32;
        let at_a_time = desired.pace().max_parallel.of(desired.instances);
        let spared = if desired.stops_first() { at_a_time * changes } else { 0 };
        assert!(
            ready + spared >= desired.wanted(),
            "ready count: {app} is down to {ready} of {}",
            desired.wanted()
        );
    }

    pub(crate) fn see_finisher(&mut self, n: usize, id: &InstanceId) {
        let job = &self.machines[n].records[id].job;
        self.referee.finishers.insert((job.app.clone(), job.index));
    }

    pub(crate) fn see_edit(&mut self, app: &AppId) {
        self.referee.delays.retain(|(other, _), _| other != app);
        self.referee.sentences.retain(|_, ((other, _), ..)| other != app);
        self.referee.start_debts.retain(|((other, _), _), _| other != app);
    }

    pub(crate) fn see_election(&mut self, n: usize, epoch: Epoch) {
        self.referee.leaders.insert(epoch, n);
    }

    fn is_troubled(&self, n: usize) -> bool {
        let host = &self.hosts[&Node::Agent(n)];
        !host.is_up || host.parked.is_some() || host.link.cannot_send || host.link.cannot_hear
    }

    /// Trouble with the control plane is no cause for anything, so only an agent's is noted.
    pub(crate) fn see_fault(&mut self, node: Node) {
        if let Node::Agent(n) = node {
            // It takes a moment to reconnect, and to be heard.
            self.referee.troubled_at.insert(n, self.now + Span::secs(1));
            let machine = &self.machines[n];
            // One that waits to be cleared has no record yet.
            let held = machine.agent.iter().flat_map(Agent::live).map(|it| &it.id);
            self.referee.disturbed.extend(machine.records.keys().chain(held).cloned());
        }
    }

    pub(crate) fn see_weather(&mut self, next: Weather) {
        let is_clear = next == Weather::default();
        self.referee.stormy_until = match (is_clear, self.bus.weather == next) {
            (true, true) => return,
            (true, false) => self.now + Weather::LONGEST_DELAY,
            (false, _) => Time(i64::MAX / 2),
        };
        self.referee
            .disturbed
            .extend(self.machines.iter().flat_map(|it| it.records.keys().cloned()));
    }

    /// Stored deadlines go by the database's clock, so they are all that its jump may shift.
    pub(crate) fn see_database_jump(&mut self) {
        (self.referee.has_jumped, self.referee.leases_overlap_until) =
            (true, self.now + LEASE_TERM * 2);
        self.referee.delays.clear();
        self.referee.sentences.clear();
    }

    pub(crate) fn see_restore(&mut self) {
        self.see_database_jump();
        self.referee.was_restored = true;
    }
}
