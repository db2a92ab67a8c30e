//! The agent's decisions: which starts to take, when an instance is ready, how it is stopped, and
//! what to tell the bus.
//!
//! The agent never decides that something new should run. It keeps what it was given running if it
//! can, and reports each change at once with a sequence number, so that a manager can see what it
//! missed.

mod commands;
mod config;
mod drain;
mod fallback;
mod fencing;
mod health;
mod instance;
mod job;
mod kills;
mod lifecycle;
mod limits;
mod notes;
mod ports;
mod processes;
mod queries;
mod reports;
mod routes;
mod task;
mod withdrawal;

use std::collections::BTreeMap;

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};
use serde::{Deserialize, Serialize};
use upkeep_model::{
    Agenda, ClusterId, Driver, Epoch, Exit, InstanceId, Partition, Time, check::Reading,
};
use upkeep_protocol::{Answer, Message, Rejection, ToAgent};

pub use crate::{
    config::Config,
    drain::Plans,
    instance::{Instance, Phase},
    job::Job,
    task::{Errand, Purpose, Sample, Stage, Task, TaskId},
};
use crate::{notes::Notes, withdrawal::Routers};

/// What an agent remembers across restarts, apart from its instances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub run: u64,
    /// Learnt from the first start that it takes.
    pub cluster: Option<ClusterId>,
    pub epochs: BTreeMap<Partition, Epoch>,
    pub plans: Plans,
}

/// What the shell has learnt, other than from the bus.
#[derive(Clone, Debug)]
pub enum Input {
    /// The result of [`Action::AssignPorts`], or what went wrong.
    Ports(InstanceId, Result<Vec<u16>, Exit>),
    /// Its process exists: newly launched, or adopted.
    Alive {
        task: TaskId,
        pid: u32,
    },
    /// The result of [`Action::Run`].
    Ran(Errand, Reading),
    /// Where a process listens, while this errand waits for its own port.
    Listening(Errand, Vec<std::net::SocketAddr>),
    /// Nothing of it is left running, or it could not be launched.
    Ended(TaskId, Exit),
    Sampled {
        task: TaskId,
        pid: u32,
        sample: Sample,
    },
    /// Those that work now.
    Drivers(Vec<Driver>),
    Connected,
    Disconnected,
    /// Have the instances replaced elsewhere, then shut down.
    Drain,
    /// The same for a host that shuts down: in less time, and only while replacements can come.
    Vacate,
    /// Another agent has said that it takes placements.
    PeerHeard,
    /// Stop the instances, then exit.
    ShutDown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Publish(Message),
    /// This many.
    AssignPorts(InstanceId, usize),
    /// Fetch the package if need be and run the process, but not before the preceding save is
    /// done: a process with no record could never be adopted.
    Launch(TaskId),
    Run(Errand),
    /// End whatever errands of the task are under way. The end of its process does so too.
    Abandon(TaskId),
    /// Send its stop signal. Also cancels a launch that is under way.
    Terminate(TaskId),
    Kill(TaskId),
    /// Nothing of the instance will run again, so its ports and limits can go.
    Release(InstanceId),
    Save(InstanceId),
    /// Delete the instance's record, logs and files.
    Remove(InstanceId),
    SaveIdentity(Identity),
    Reject(Rejection),
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Serving,
    Draining,
    ShuttingDown,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Pulse,
    Heartbeat,
    Advertise,
    Drain(drain::Deadline),
    HeldRoom(InstanceId),
    Notes,
    Withdrawal(InstanceId),
    Task(TaskId),
    Fallback(InstanceId),
    Reaper(InstanceId),
}

pub struct Agent {
    config: Config,
    identity: Identity,
    rng: Xoshiro256PlusPlus,
    instances: BTreeMap<InstanceId, Instance>,
    mode: Mode,
    connected: bool,
    greeted: bool,
    /// The cluster that it joins once its instances have stopped.
    enlisting: Option<ClusterId>,
    seq: u64,
    advertised_at: Time,
    notes: Notes,
    routers: Routers,
    timers: Agenda<Timer>,
    out: Vec<Action>,
}

impl Agent {
    /// `found` are the records of an earlier run. Before connecting, the shell tells of each task
    /// that [is active](Task::is_active) whether it is [`Input::Alive`] or has [`Input::Ended`].
    pub fn new(
        config: Config,
        mut identity: Identity,
        found: Vec<Instance>,
        seed: u64,
        now: Time,
    ) -> Agent {
        // The clock keeps runs rising even if the agent's folder was wiped.
        identity.run = (identity.run + 1).max(now.0.max(0) as u64);
        let mut agent = Agent {
            config,
            out: vec![Action::SaveIdentity(identity.clone())],
            identity,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            instances: BTreeMap::new(),
            mode: Mode::Serving,
            connected: false,
            greeted: false,
            enlisting: None,
            seq: 0,
            advertised_at: now,
            notes: Notes::default(),
            routers: Routers::new(now),
            timers: Agenda::default(),
        };
        found.into_iter().for_each(|instance| agent.recover(now, instance));
        agent.resume_plans(now);
        agent
    }

    /// Takes in one bus message, and returns the replies to it.
    pub fn receive(&mut self, now: Time, message: Message) -> Vec<Answer> {
        let subject = message.subject();
        match message {
            Message::ToAgent(_, ToAgent::Start(start)) => {
                return vec![Answer::Start(self.on_start(now, &subject, *start))];
            }
            Message::ToAgent(_, ToAgent::Stop(filter)) | Message::Stop(filter) => {
                self.on_stop(now, &subject, &filter);
            }
            Message::ToAgent(_, ToAgent::Verdict(verdict)) => {
                self.on_verdict(now, &subject, &verdict)
            }
            Message::ToAgent(_, ToAgent::Permit(permit)) => self.on_permit(now, &subject, &permit),
            Message::ToAgent(_, ToAgent::Clear(it)) => self.on_cleared(now, &subject, &it),
            Message::ToAgent(_, ToAgent::Enlist(fence)) => self.enlist(now, fence),
            Message::ToAgent(_, ToAgent::Drain(order)) => {
                self.on_drain(now, order);
                return vec![Answer::Departures(self.departures(now))];
            }
            Message::ToAgent(_, ToAgent::Undrain) => {
                self.on_undrain(now);
                return vec![Answer::Departures(self.departures(now))];
            }
            Message::ToAgent(_, ToAgent::Evacuate(order)) => {
                self.on_evacuate(now, order);
                return vec![Answer::Departures(self.departures(now))];
            }
            Message::Leader(fence) => {
                self.on_leader(&fence);
                self.on_leader_heard(now);
            }
            Message::ToAgent(_, ToAgent::Forgive(app)) => self.forgive(now, &app.droplet),
            Message::ToAgent(_, ToAgent::Noted(stamp)) => self.on_noted(stamp),
            Message::Update(update) => self.on_update(update),
            Message::ManagerStarted(started) if started.pulls => self.pulse(now),
            Message::ManagerStarted(_) | Message::ToAgent(_, ToAgent::Sync) => self.heartbeat(now),
            Message::Locate => self.advertise(now),
            Message::RouterStarted => self.register_all(),
            Message::RouterPulse(pulse) => self.on_router_pulse(now, pulse),
            Message::ToAgent(_, ToAgent::Withdrawn(it)) => self.on_withdrawn(now, it),
            question => return self.answer(now, question),
        }
        Vec::new()
    }

    pub fn observe(&mut self, now: Time, input: Input) {
        match input {
            Input::Ports(id, ports) => self.on_ports(now, &id, ports),
            Input::Alive { task, pid } => self.on_alive(now, &task, pid),
            Input::Ran(errand, reading) => self.on_ran(now, &errand, &reading),
            Input::Listening(errand, on) => self.on_listening(now, &errand, on),
            Input::Ended(task, exit) => self.on_ended(now, &task, exit),
            Input::Sampled { task, pid, sample } => self.on_sample(now, &task, pid, sample),
            Input::Drivers(drivers) => self.on_drivers(now, drivers),
            Input::Connected => self.on_connected(now),
            Input::Disconnected => self.connected = false,
            Input::Drain => self.drain_and_exit(now, self.config.drain_deadline),
            Input::Vacate => self.vacate(now),
            Input::PeerHeard => self.on_peer_heard(now),
            Input::ShutDown => self.shut_down(now),
        }
    }

    /// Acts on the deadlines that have passed, and hands over all that there is to do.
    pub fn decide(&mut self, now: Time) -> Vec<Action> {
        self.notice_stall(now);
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Pulse => self.pulse(now),
                Timer::Heartbeat => self.heartbeat(now),
                Timer::Advertise => self.advertise(now),
                Timer::Drain(deadline) => self.on_drain_deadline(now, deadline),
                Timer::HeldRoom(id) => self.release_room(now, &id),
                Timer::Notes => self.repeat_notes(now),
                Timer::Withdrawal(id) => self.follow_withdrawal(now, &id),
                Timer::Task(task) => self.on_task_deadline(now, &task),
                Timer::Fallback(id) => self.restart_alone(now, &id),
                Timer::Reaper(id) => self.reap(now, &id),
            }
        }
        self.join_when_empty(now);
        self.review_plans(now);
        if self.mode != Mode::Serving && self.live().next().is_none() {
            self.say_goodbye();
            self.out.push(Action::Exit);
        }
        std::mem::take(&mut self.out)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first_rank()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn instance(&self, id: &InstanceId) -> Option<&Instance> {
        self.instances.get(id)
    }

    /// Ended ones included, for as long as their remains are kept.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values()
    }

    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.instances().filter(|instance| instance.is_live())
    }

    fn ids_where(&self, chosen: impl Fn(&Instance) -> bool) -> Vec<InstanceId> {
        self.instances().filter(|instance| chosen(instance)).map(|i| i.id.clone()).collect()
    }
}
