//! The agents' schedule, the faults that befall them, and their answers to the bus.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet},
    time::Duration,
};

use anyhow::ensure;
use async_nats::Subject;
use upkeep_model::{AppId, InstanceId, Version};
use upkeep_protocol::{Door, Filter, Message, Start, StartAnswer, ToAgent};

use crate::{
    Args,
    agent::{self, Agent, Job},
    ledger::{Cause, Ledger},
    wire::Outbox,
};

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);
const ADVERTISE_PERIOD: Duration = Duration::from_secs(5);
const ADVERTISEMENT_GAP: Duration = Duration::from_millis(50);
/// About what a real agent takes to have a process.
const LAUNCH_TIME: Duration = Duration::from_millis(5);
const BROKEN_LIFETIME: Duration = Duration::from_millis(200);
const MAX_CRASHES_A_SECOND: f64 = 100_000.0;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Pulse,
    Heartbeat,
    Advertise,
    AdvertiseChange,
    Launch(InstanceId),
    Crash(InstanceId),
}

pub struct Fleet {
    agents: Vec<Agent>,
    /// By when, and which agent.
    tasks: BinaryHeap<Reverse<(Duration, usize, Task)>>,
    pulse: Duration,
    /// When the next crash is due, and the time between two.
    churn: Option<(Duration, Duration)>,
    broken: HashSet<AppId>,
    doors_url: String,
    pub ledger: Ledger,
    pub outbox: Outbox,
}

impl Fleet {
    pub fn new(args: &Args, agents: Vec<Agent>, doors_url: String) -> Fleet {
        let mut ledger = Ledger::default();
        ledger.sound_apps.extend(agents.iter().flat_map(Agent::live).map(|it| it.droplet.clone()));
        let mut fleet = Fleet {
            agents,
            tasks: BinaryHeap::new(),
            pulse: args.pulse.into(),
            churn: None,
            broken: HashSet::new(),
            doors_url,
            ledger,
            outbox: Outbox::default(),
        };
        for number in 0..fleet.agents.len() {
            let phase = |period: Duration| period.mul_f64(rand::random());
            fleet.plan(phase(HEARTBEAT_PERIOD), number, Task::Heartbeat);
            fleet.plan(phase(ADVERTISE_PERIOD), number, Task::Advertise);
            if !args.baseline {
                fleet.plan(phase(fleet.pulse), number, Task::Pulse);
            }
        }
        fleet
    }

    fn plan(&mut self, at: Duration, agent: usize, task: Task) {
        self.tasks.push(Reverse((at, agent, task)));
    }

    pub fn next_due(&self) -> Duration {
        let task = self.tasks.peek().map(|Reverse((at, ..))| *at);
        let due = task.into_iter().chain(self.churn.map(|(at, _)| at)).min();
        due.expect("one agent is always left to send heartbeats")
    }

    pub fn act(&mut self, now: Duration) {
        let lag = now.saturating_sub(self.next_due()).as_secs_f64();
        self.ledger.timings.lag = self.ledger.timings.lag.max(lag);
        while self.tasks.peek().is_some_and(|Reverse((at, ..))| *at <= now)
            && let Some(Reverse((at, number, task))) = self.tasks.pop()
        {
            if !self.agents[number].is_silent {
                self.perform(at, number, task);
            }
        }
        while let Some((at, gap)) = self.churn.filter(|(at, _)| *at <= now) {
            self.churn = Some((at + gap, gap));
            self.crash_any(now);
        }
    }

    fn perform(&mut self, due: Duration, number: usize, task: Task) {
        let (agent, out) = (&mut self.agents[number], &mut self.outbox);
        let live = |id| agent.position(id).filter(|&at| agent.instances[at].is_live());
        match &task {
            Task::Pulse => {
                agent.pulse(out);
                self.plan(due + self.pulse, number, task);
            }
            Task::Heartbeat => {
                agent.heartbeat(out);
                self.plan(due + HEARTBEAT_PERIOD, number, task);
            }
            Task::Advertise => {
                agent.advertise(out);
                self.plan(due + ADVERTISE_PERIOD, number, task);
            }
            Task::AdvertiseChange => {
                agent.owes_advertisement = false;
                agent.advertise(out);
            }
            Task::Launch(id) => live(id).into_iter().for_each(|at| agent.launch(at, out)),
            Task::Crash(id) => live(id).into_iter().for_each(|at| agent.crash(at, out)),
        }
    }

    pub fn churn(&mut self, now: Duration, rate: f64) -> anyhow::Result<()> {
        ensure!(rate <= MAX_CRASHES_A_SECOND, "churn is at most {MAX_CRASHES_A_SECOND} a second");
        self.churn = Duration::try_from_secs_f64(1.0 / rate).ok().map(|gap| (now, gap));
        Ok(())
    }

    /// A third crash of an index would be answered with a back-off, so none is picked twice.
    fn crash_any(&mut self, now: Duration) {
        let number = rand::random_range(..self.agents.len());
        let agent = &mut self.agents[number];
        let is_sound = |app| self.ledger.sound_apps.contains(app);
        let victim =
            agent.instances.iter().position(|it| it.is_original && is_sound(&it.entry.droplet));
        if let Some(at) = victim.filter(|_| !agent.is_silent) {
            self.ledger.vacate(now, &agent.instances[at].entry, Cause::Crash);
            agent.crash(at, &mut self.outbox);
        }
    }

    pub fn break_apps(&mut self, now: Duration, apps: &[AppId]) {
        apps.iter().for_each(|app| self.ledger.stop_judging(app));
        self.broken.extend(apps.iter().cloned());
        for (number, agent) in self.agents.iter().enumerate() {
            let doomed = agent.live().filter(|it| self.broken.contains(&it.droplet));
            let crashes = doomed.map(|it| Reverse((now, number, Task::Crash(it.instance.clone()))));
            self.tasks.extend(crashes);
        }
    }

    pub fn silence(&mut self, now: Duration, count: usize) -> anyhow::Result<()> {
        let heard = self.agents.iter().filter(|agent| !agent.is_silent).count();
        ensure!(count < heard, "silencing {count} of {heard} agents would leave none");
        for agent in self.agents.iter_mut().filter(|agent| !agent.is_silent).take(count) {
            // So that all their timeouts end together, at a known time.
            if agent.is_ours() {
                agent.pulse(&mut self.outbox);
            } else {
                agent.heartbeat(&mut self.outbox);
            }
            agent.is_silent = true;
            agent.live().for_each(|entry| self.ledger.vacate(now, entry, Cause::Silence));
        }
        Ok(())
    }

    pub fn hear(&mut self, now: Duration, heard: async_nats::Message) {
        let is_heeded = match Message::decode(&heard.subject, &heard.payload) {
            Ok(Message::Request(_, request)) => {
                self.ledger.note_request(now, &request);
                true
            }
            Ok(Message::ToAgent(id, command)) => match agent::number_of(&id) {
                Some(number) if self.agents.get(number).is_some_and(|it| !it.is_silent) => {
                    self.obey(now, number, command, heard.reply)
                }
                _ => true,
            },
            Ok(broadcast) => (0..self.agents.len())
                .all(|number| self.agents[number].is_silent || self.heed(now, number, &broadcast)),
            Err(_) => false,
        };
        if !is_heeded {
            let word = heard.subject.rsplit('.').next().unwrap_or_default();
            *self.ledger.counts.unheeded.entry(word.into()).or_default() += 1;
        }
    }

    /// Says whether we simulate it.
    fn heed(&mut self, now: Duration, number: usize, broadcast: &Message) -> bool {
        let (agent, out) = (&mut self.agents[number], &mut self.outbox);
        match broadcast {
            Message::ManagerStarted(started) if started.pulls && agent.is_ours() => {
                agent.pulse(out)
            }
            Message::ManagerStarted(_) => agent.heartbeat(out),
            Message::Locate => agent.advertise(out),
            Message::Leader(fence) => _ = agent.epochs.insert(fence.partition.clone(), fence.epoch),
            Message::Stop(filter) => self.stop(now, number, filter),
            _ => return false,
        }
        true
    }

    /// Says whether we simulate it.
    fn obey(
        &mut self,
        now: Duration,
        number: usize,
        command: ToAgent,
        to: Option<Subject>,
    ) -> bool {
        let (agent, out) = (&mut self.agents[number], &mut self.outbox);
        match command {
            ToAgent::Start(start) => {
                let answer = self.start(now, number, *start);
                self.outbox.reply(number, to, &answer);
            }
            ToAgent::Stop(filter) => self.stop(now, number, &filter),
            ToAgent::Sync => agent.heartbeat(out),
            ToAgent::Verdict(verdict) => agent.accept_verdict(&verdict.instance, out),
            ToAgent::Departures => out.reply(number, to, &agent.departures()),
            ToAgent::Ping => {
                let url = format!("{}/{}", self.doors_url, agent.id);
                out.reply(number, to, &Door { url, credentials: Default::default() });
            }
            _ => return false,
        }
        true
    }

    fn start(&mut self, now: Duration, number: usize, start: Start) -> StartAnswer {
        let Start { droplet: app, index, .. } = start;
        let version = start.version.unwrap_or_else(|| Version::new(&start.sha1, 1));
        let revision = start.upkeep.and_then(|order| order.revision);
        let job = Job { app: app.clone(), version, revision, index };
        let (instance, is_new) = match self.agents[number].start(job, &mut self.outbox) {
            Ok(started) => started,
            Err(why) => return StartAnswer::Refused { why },
        };
        if is_new {
            self.ledger.note_start(now, &app, index);
            self.plan(now + LAUNCH_TIME, number, Task::Launch(instance.clone()));
            if self.broken.contains(&app) {
                self.plan(now + BROKEN_LIFETIME, number, Task::Crash(instance.clone()));
            }
            self.advertise_soon(now, number);
        }
        StartAnswer::Accepted { instance }
    }

    fn stop(&mut self, now: Duration, number: usize, filter: &Filter) {
        let stopped = self.agents[number].stop(filter, &mut self.outbox);
        if stopped > 0 {
            self.ledger.counts.stops += stopped;
            self.advertise_soon(now, number);
        }
    }

    fn advertise_soon(&mut self, now: Duration, number: usize) {
        if !std::mem::replace(&mut self.agents[number].owes_advertisement, true) {
            self.plan(now + ADVERTISEMENT_GAP, number, Task::AdvertiseChange);
        }
    }
}
