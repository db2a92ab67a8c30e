//! One simulated agent: what it has, and the messages that say so.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::value::{RawValue, to_raw_value};
use upkeep_model::{
    AgentId, AppId, ClusterId, Departure, Driver, Epoch, Exit, Index, InstanceId, Partition,
    Refusal, Revision, Version,
};
use upkeep_protocol::{
    ANY_RUNTIME, Advertisement, Capacity, Departures, Entry, ExitDetail, ExitReason, Exited,
    Fallback, Filter, Heartbeat, InstanceState, Listing, Message, Occupant, Pulse, Stamp, subject,
};

use crate::{wall_clock, wire::Outbox};

pub const MAX_INSTANCES: u32 = 1024;
const MEGABYTES_EACH: u32 = 64;
const CRASHES_KEPT: usize = 3;
const NAME_PREFIX: &str = "simulated-";
static PARTITION: LazyLock<Partition> = LazyLock::new(Partition::default);

#[derive(Clone)]
pub struct Job {
    pub app: AppId,
    pub version: Version,
    pub revision: Option<Revision>,
    pub index: Index,
}

pub struct Instance {
    pub entry: Entry,
    /// So that a heartbeat costs little more than copying it.
    json: Box<RawValue>,
    /// It has run since the start, so its index has no crash against it.
    pub is_original: bool,
}

pub struct Agent {
    number: usize,
    pub id: AgentId,
    /// `None` for a baseline DEA.
    cluster: Option<ClusterId>,
    zone: Option<String>,
    stamp: Stamp,
    /// Crashed ones stay, as a real agent keeps them for an hour.
    pub instances: Vec<Instance>,
    pub epochs: BTreeMap<Partition, Epoch>,
    pub is_silent: bool,
    pub owes_advertisement: bool,
}

pub fn number_of(agent: &AgentId) -> Option<usize> {
    agent.as_str().strip_prefix(NAME_PREFIX)?.parse().ok()
}

impl Instance {
    pub fn is_live(&self) -> bool {
        self.entry.state != InstanceState::Crashed
    }

    fn fills(&self, app: &AppId, index: Index) -> bool {
        self.entry.index == index && self.entry.droplet == *app
    }

    fn edit(&mut self, change: impl FnOnce(&mut Entry)) {
        change(&mut self.entry);
        self.json = encode(&self.entry);
    }
}

fn encode(entry: &Entry) -> Box<RawValue> {
    to_raw_value(entry).expect("entries have only text keys")
}

impl Agent {
    pub fn new(number: usize, cluster: Option<ClusterId>, zone: Option<String>) -> Agent {
        Agent {
            number,
            id: format!("{NAME_PREFIX}{number}").parse().expect("this is a valid id"),
            cluster,
            zone,
            stamp: Stamp { run: 1, seq: 0 },
            instances: Vec::new(),
            epochs: BTreeMap::new(),
            is_silent: false,
            owes_advertisement: false,
        }
    }

    pub fn is_ours(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn live(&self) -> impl Iterator<Item = &Entry> {
        self.instances.iter().filter(|it| it.is_live()).map(|it| &it.entry)
    }

    pub fn position(&self, id: &InstanceId) -> Option<usize> {
        // The latest are the ones that are asked for.
        self.instances.iter().rposition(|it| it.entry.instance == *id)
    }

    pub fn adopt(&mut self, job: Job) {
        self.add(job, InstanceState::Running);
    }

    fn add(&mut self, job: Job, state: InstanceState) -> usize {
        let is_ours = self.is_ours();
        let is_running = state == InstanceState::Running;
        let mut entry = Entry {
            droplet: job.app,
            version: job.version,
            instance: InstanceId::random(&mut rand::rng()),
            index: job.index,
            state,
            state_timestamp: Some(wall_clock().into()),
            cc_partition: Some(PARTITION.clone()),
            pid: None,
            port: None,
            revision: job.revision.filter(|_| is_ours),
            leaving: None,
            exit: None,
            judged: false,
            fallback: None,
            condition: None,
        };
        if is_running && is_ours {
            give_process(&mut entry);
        }
        self.instances.push(Instance { json: encode(&entry), entry, is_original: is_running });
        self.instances.len() - 1
    }

    /// Gives the instance that now fills the index, and whether it is new.
    pub fn start(&mut self, job: Job, out: &mut Outbox) -> Result<(InstanceId, bool), Refusal> {
        let is_twin = |it: &&Instance| it.is_live() && it.fills(&job.app, job.index);
        if let Some(twin) = self.instances.iter().find(is_twin).filter(|_| self.is_ours()) {
            return Ok((twin.entry.instance.clone(), false));
        }
        if self.live().count() >= MAX_INSTANCES as usize {
            return Err(Refusal::Full);
        }
        for remains in &mut self.instances {
            if remains.entry.fallback.is_some() && remains.fills(&job.app, job.index) {
                remains.edit(|entry| (entry.fallback, entry.revision) = (None, None));
            }
        }
        let at = self.add(job, InstanceState::Starting);
        // A baseline DEA first speaks of an instance when it runs.
        if self.is_ours() {
            self.report_change(at, out);
        }
        Ok((self.instances[at].entry.instance.clone(), true))
    }

    pub fn launch(&mut self, at: usize, out: &mut Outbox) {
        let is_ours = self.is_ours();
        self.instances[at].edit(|entry| {
            enter(entry, InstanceState::Running);
            if is_ours {
                give_process(entry);
            }
        });
        self.report_change(at, out);
    }

    pub fn crash(&mut self, at: usize, out: &mut Outbox) {
        let is_ours = self.is_ours();
        self.instances[at].is_original = false;
        self.instances[at].edit(|entry| {
            enter(entry, InstanceState::Crashed);
            (entry.pid, entry.port) = (None, None);
            entry.exit = is_ours.then_some(Exit::Code { code: 1 });
            entry.fallback = is_ours.then_some(Fallback::Pending);
        });
        let entry = self.instances[at].entry.clone();
        let is_remains = |it: &Instance| !it.is_live() && it.fills(&entry.droplet, entry.index);
        if self.instances.iter().filter(|it| is_remains(it)).count() > CRASHES_KEPT
            && let Some(oldest) = self.instances.iter().position(is_remains)
        {
            self.instances.remove(oldest);
        }
        self.report_exit(entry, ExitReason::Crashed, out);
    }

    pub fn accept_verdict(&mut self, id: &InstanceId, out: &mut Outbox) {
        if let Some(at) = self.position(id) {
            self.instances[at].edit(|entry| (entry.judged, entry.exit) = (true, None));
            self.report_change(at, out);
        }
    }

    /// Gives how many it stopped.
    pub fn stop(&mut self, filter: &Filter, out: &mut Outbox) -> usize {
        let is_meant = |it: &mut Instance| {
            let Entry { droplet, version, index, instance, state, .. } = &it.entry;
            it.is_live() && filter.matches(droplet, version, *index, instance, *state)
        };
        let stopped: Vec<_> = self.instances.extract_if(.., is_meant).collect();
        let count = stopped.len();
        for Instance { entry, .. } in stopped {
            let exit = self.is_ours().then_some(Exit::Signal { signal: 15 });
            self.report_exit(Entry { exit, ..entry }, ExitReason::Stopped, out);
        }
        count
    }

    fn report_exit(&mut self, entry: Entry, reason: ExitReason, out: &mut Outbox) {
        self.stamp.seq += 1;
        let Entry { droplet, version, instance, index, cc_partition, exit, fallback, .. } = entry;
        let exited = Exited {
            droplet,
            version,
            instance,
            index,
            reason,
            cc_partition,
            crash_timestamp: entry.state_timestamp.filter(|_| reason == ExitReason::Crashed),
            exit_status: exit.as_ref().and_then(Exit::status),
            exit_description: exit.as_ref().map(Exit::to_string),
            upkeep: self.is_ours().then(|| ExitDetail {
                dea: self.id.clone(),
                stamp: self.stamp,
                exit,
                fallback,
            }),
        };
        out.publish(self.number, &Message::Exited(exited));
    }

    fn report_change(&mut self, at: usize, out: &mut Outbox) {
        self.stamp.seq += 1;
        self.list(&self.instances[at..=at], false, out);
    }

    pub fn heartbeat(&self, out: &mut Outbox) {
        self.list(&self.instances, true, out);
    }

    fn list(&self, instances: &[Instance], complete: bool, out: &mut Outbox) {
        let heartbeat = Heartbeat::<&RawValue> {
            dea: Some(self.id.clone()),
            prod: false,
            droplets: instances.iter().map(|it| &*it.json).collect(),
            upkeep: self.is_ours().then(|| Listing {
                stamp: self.stamp,
                complete,
                cluster: self.cluster.clone(),
                epochs: if complete { self.epochs.clone() } else { BTreeMap::new() },
            }),
            unreadable: Vec::new(),
        };
        out.send(self.number, subject::HEARTBEAT.into(), &heartbeat);
    }

    pub fn pulse(&self, out: &mut Outbox) {
        let pulse = Pulse { dea: self.id.clone(), stamp: self.stamp, goodbye: false };
        out.publish(self.number, &Message::Pulse(pulse));
    }

    pub fn departures(&self) -> Departures {
        let instances = self.live().map(|entry| Occupant {
            droplet: entry.droplet.clone(),
            name: entry.droplet.to_string(),
            index: entry.index,
            instance: entry.instance.clone(),
            departure: Departure::Stays,
        });
        Departures { instances: instances.collect(), ..Departures::default() }
    }

    pub fn advertise(&self, out: &mut Outbox) {
        let instances = self.live().count() as u32;
        let advertisement = Advertisement {
            id: self.id.clone(),
            available_memory: (MAX_INSTANCES - instances) * MEGABYTES_EACH,
            runtimes: ANY_RUNTIME.parse().into_iter().collect(),
            prod: false,
            dedicated: false,
            lifetime: self.is_ours().then_some(10.0),
            upkeep: self.is_ours().then(|| Capacity {
                max_memory: MAX_INSTANCES * MEGABYTES_EACH,
                instances,
                max_instances: MAX_INSTANCES,
                drivers: vec![Driver::Process],
                zone: self.zone.clone(),
                enforcement: None,
                leaving: false,
                drain: None,
                moving: None,
            }),
        };
        out.publish(self.number, &Message::Advertise(advertisement));
    }
}

fn enter(entry: &mut Entry, state: InstanceState) {
    (entry.state, entry.state_timestamp) = (state, Some(wall_clock().into()));
}

fn give_process(entry: &mut Entry) {
    entry.pid = Some(rand::random_range(1_000..4_000_000));
    entry.port = Some(rand::random_range(20_000..30_000));
}
