//! What our agents say, and what baseline senders say. Ours pulse and answer pulls by themselves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use upkeep_model::{AgentId, Epoch, Exit, InstanceId, Partition};
use upkeep_protocol::{
    Entry, ExitDetail, ExitReason, Exited, Heartbeat, InstanceState, Listing, Message, Pulse, Stamp,
};
use upkeep_scenario::{parsed, sample_version};

use super::World;

#[derive(Default)]
pub struct Agent {
    stamp: Stamp,
    entries: BTreeMap<InstanceId, Entry>,
    silent: bool,
    pub prod: bool,
    pub of_other_cluster: bool,
    pub ignores_pulls: bool,
    pub obeyed: Epoch,
}

impl World {
    pub fn join(&mut self, agent: &str) {
        self.join_as(agent, |_| {});
    }

    pub fn join_as(&mut self, agent: &str, configure: impl FnOnce(&mut Agent)) {
        let joined = self.agents.entry(parsed(agent)).or_default();
        joined.stamp = Stamp { run: joined.stamp.run + 1, seq: 0 };
        joined.silent = false;
        configure(joined);
        self.heartbeat(agent);
    }

    pub fn starts(&mut self, agent: &str, instance: &str) {
        self.holds(agent, instance, "STARTING");
    }

    pub fn runs(&mut self, agent: &str, instance: &str) {
        self.holds(agent, instance, "RUNNING");
    }

    /// It is accepted, and waits to be cleared to launch.
    pub fn awaits_clearance(&mut self, agent: &str, instance: &str) {
        let mut entry = self.entry(instance, "STARTING");
        entry["condition"] = json!({"restarts": 0, "uncleared": true});
        self.report(&parsed(agent), serde_json::from_value(entry).unwrap());
        self.settle();
    }

    fn holds(&mut self, agent: &str, instance: &str, state: &str) {
        if !self.agents.contains_key(&parsed(agent)) {
            self.join(agent);
        }
        let entry = serde_json::from_value(self.entry(instance, state)).unwrap();
        self.report(&parsed(agent), entry);
        self.settle();
    }

    /// Its agent has begun to end it.
    pub fn leaves(&mut self, instance: &str, reason: ExitReason) {
        let (agent, entry) = self.find(instance);
        self.report(&agent, Entry { leaving: Some(reason), ..entry });
        self.settle();
    }

    /// Its agent reports it with these fields changed.
    pub fn reports(&mut self, instance: &str, changes: Value) {
        let (agent, entry) = self.find(instance);
        self.report(&agent, changed(entry, changes));
        self.settle();
    }

    pub fn ends(&mut self, instance: &str, code: i32) {
        self.exits_with(instance, ExitReason::Crashed, Exit::Code { code });
    }

    pub fn crashes(&mut self, instance: &str) {
        self.exits(instance, ExitReason::Crashed);
    }

    /// An instance that comes up on `a1` and dies.
    pub fn starts_and_crashes(&mut self, instance: &str) {
        self.starts("a1", instance);
        self.crashes(instance.split_once(':').unwrap().1);
    }

    pub fn exits(&mut self, instance: &str, reason: ExitReason) {
        self.exits_with(instance, reason, Exit::Code { code: 0 });
    }

    pub fn platform_fails(&mut self, instance: &str) {
        let exit = Exit::Platform { error: "the disk is full".into() };
        self.exits_with(instance, ExitReason::Crashed, exit);
    }

    pub fn exits_with(&mut self, instance: &str, reason: ExitReason, exit: Exit) {
        let (dea, entry) = self.find(instance);
        let agent = self.agents.get_mut(&dea).unwrap();
        agent.stamp.seq += 1;
        let kept = agent.entries.get_mut(&entry.instance).unwrap();
        kept.condition = None;
        match reason {
            ExitReason::Crashed => {
                (kept.state, kept.exit) = (InstanceState::Crashed, Some(exit.clone()));
            }
            ExitReason::DeaEvacuation => kept.leaving = Some(reason),
            _ => drop(agent.entries.remove(&entry.instance)),
        }
        let mut exited: Exited = serde_json::from_value(exit_of(json!(entry), reason)).unwrap();
        exited.upkeep = Some(ExitDetail {
            dea,
            stamp: agent.stamp,
            exit: Some(exit),
            fallback: entry.fallback,
        });
        self.send(Message::Exited(exited));
        self.settle();
    }

    /// Its agent drops it without a word.
    pub fn vanishes(&mut self, instance: &str) {
        let (agent, entry) = self.find(instance);
        self.agents.get_mut(&agent).unwrap().entries.remove(&entry.instance);
    }

    /// Its agent's next list has these fields changed, though no report has said so.
    pub fn drifts(&mut self, instance: &str, changes: Value) {
        let (agent, entry) = self.find(instance);
        let entry = changed(entry, changes);
        self.agents.get_mut(&agent).unwrap().entries.insert(entry.instance.clone(), entry);
    }

    pub fn heartbeat(&mut self, agent: &str) {
        self.list_all(&parsed(agent));
        self.settle();
    }

    /// The agent's complete list, with one more entry that makes no sense.
    pub fn heartbeat_with_a_bad_entry(&mut self, agent: &str) {
        self.list_all(&parsed(agent));
        let (subject, payload) = self.inbox.pop_back().unwrap();
        let mut heartbeat: Value = serde_json::from_slice(&payload).unwrap();
        heartbeat["droplets"].as_array_mut().unwrap().push(json!({"index": -1}));
        self.raw(&subject, &heartbeat.to_string());
    }

    /// The next message of `step` stays on the wire until the steps in `meanwhile` are done.
    pub fn overtaken(&mut self, step: impl FnOnce(&mut World), meanwhile: impl FnOnce(&mut World)) {
        self.deafen();
        self.tap = Some(Vec::new());
        step(self);
        self.hear_again();
        let late = self.tap.take().unwrap().remove(0);
        meanwhile(self);
        self.send(late);
        self.settle();
    }

    pub fn silence(&mut self, agents: &[&str]) {
        for agent in agents {
            self.agents.get_mut(&parsed(agent)).unwrap().silent = true;
        }
    }

    pub fn resume(&mut self, agent: &str) {
        self.agents.get_mut(&parsed(agent)).unwrap().silent = false;
        self.pulse_all();
        self.settle();
    }

    pub fn goodbye(&mut self, agent: &str) {
        let stamp = self.agents.remove(&parsed(agent)).unwrap().stamp;
        self.send(Message::Pulse(Pulse { dea: parsed(agent), stamp, goodbye: true }));
        self.settle();
    }

    /// A heartbeat with none of our fields.
    pub fn baseline(&mut self, instance: &str, state: &str) {
        let heartbeat = json!({"dea": "old", "droplets": [self.entry(instance, state)]});
        self.raw("dea.heartbeat", &heartbeat.to_string());
    }

    pub fn baseline_exit(&mut self, instance: &str, reason: ExitReason) {
        self.raw("droplet.exited", &exit_of(self.entry(instance, ""), reason).to_string());
    }

    pub fn entry(&self, instance: &str, state: &str) -> Value {
        let parts: Vec<_> = instance.split(['/', ':', '@']).collect();
        let current = self.apps.get(&parsed(parts[0])).and_then(|app| app.version());
        let latest = self.apps.get(&parsed(parts[0])).map(|app| app.revision.0);
        let named = parts.get(3).map(|release| sample_version(release.parse().unwrap()));
        json!({
                    "droplet": parts[0],
                    "index": parts[1].parse::<u32>().unwrap(),
                    "instance": parts[2],
                    "version": named.or(current).unwrap_or(sample_version(1)),
                    "state": state,
         "revision": parts.get(3).map(|release| release.parse::<i64>().unwrap()).or(latest),
        })
    }

    pub(super) fn pulse_all(&mut self) {
        let speaking = self.agents.iter().filter(|(_, agent)| !agent.silent);
        let pulses = speaking.map(|(id, agent)| Pulse {
            dea: id.clone(),
            stamp: agent.stamp,
            goodbye: false,
        });
        for pulse in pulses.collect::<Vec<_>>() {
            self.send(Message::Pulse(pulse));
        }
    }

    pub(super) fn on_pull(&mut self, id: &AgentId) {
        if self.agents.get(id).is_some_and(|agent| !agent.silent && !agent.ignores_pulls) {
            self.list_all(id);
        }
    }

    pub(super) fn on_verdict(&mut self, id: &AgentId, instance: &InstanceId) {
        let entry = self.agents.get_mut(id).and_then(|agent| agent.entries.get_mut(instance));
        if let Some(entry) = entry {
            entry.judged = entry.state == InstanceState::Crashed;
        }
    }

    /// As if no verdict had reached any agent.
    pub fn forget_verdicts(&mut self) {
        let entries = self.agents.values_mut().flat_map(|agent| agent.entries.values_mut());
        entries.for_each(|entry| entry.judged = false);
    }

    fn find(&self, instance: &str) -> (AgentId, Entry) {
        let mut agents = self.agents.iter();
        agents
            .find_map(|(id, a)| Some((id.clone(), a.entries.get(&parsed(instance))?.clone())))
            .expect("one of our agents has the instance")
    }

    fn report(&mut self, id: &AgentId, entry: Entry) {
        let agent = self.agents.get_mut(id).unwrap();
        agent.stamp.seq += 1;
        agent.entries.insert(entry.instance.clone(), entry.clone());
        self.list(id, vec![entry], false);
    }

    fn list_all(&mut self, id: &AgentId) {
        self.list(id, self.agents[id].entries.values().cloned().collect(), true);
    }

    fn list(&mut self, id: &AgentId, droplets: Vec<Entry>, complete: bool) {
        let agent = &self.agents[id];
        let cluster = Some(parsed(if agent.of_other_cluster { "theirs" } else { "ours" }));
        let epochs = [(Partition::default(), agent.obeyed)].into();
        let upkeep = Some(Listing { stamp: agent.stamp, complete, cluster, epochs });
        let (dea, prod) = (Some(id.clone()), agent.prod);
        self.send(Message::Heartbeat(Heartbeat {
            dea,
            prod,
            droplets,
            upkeep,
            unreadable: vec![],
        }));
    }
}

fn changed(entry: Entry, changes: Value) -> Entry {
    let mut entry = json!(entry);
    entry.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(entry).unwrap()
}

fn exit_of(mut entry: Value, reason: ExitReason) -> Value {
    entry["reason"] = json!(reason);
    entry
}
