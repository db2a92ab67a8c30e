//! Stand-ins for the agents. They take every start, have it ready at once, and stop at once.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_model::{AgentId, App, Index, InstanceId, Needs, SlotState, Version};
use upkeep_protocol::{
    Advertisement, AppView, Entry, ExitDetail, ExitReason, Exited, Heartbeat, InstanceState,
    Listing, Message, Pulse, Stamp,
};

pub struct Machine {
    id: AgentId,
    /// A baseline DEA has none.
    stamp: Option<Stamp>,
    offer: Option<Advertisement>,
    instances: BTreeMap<InstanceId, (Entry, Needs)>,
}

pub type Machines = BTreeMap<AgentId, Machine>;

pub fn of(
    roster: &BTreeSet<AgentId>,
    offers: Vec<Advertisement>,
    apps: &[(App, AppView)],
) -> Machines {
    let mut all: Machines = roster.iter().map(|id| (id.clone(), Machine::new(id, true))).collect();
    for offer in offers {
        let new = || Machine::new(&offer.id, offer.upkeep.is_some());
        let machine = all.entry(offer.id.clone()).or_insert_with(new);
        machine.offer = Some(offer);
    }
    let nameless: AgentId = "unnamed".parse().expect("it is an id");
    for (app, view) in apps {
        for slot in view.slots.iter().chain(&view.extras) {
            let Some(seen) = &slot.instance else { continue };
            let agent = seen.agent.as_ref().unwrap_or(&nameless);
            let machine = all.entry(agent.clone()).or_insert_with(|| Machine::new(agent, false));
            let (mut entry, needs) = running(app, slot.index, seen.id.clone(), &seen.version);
            if slot.state == SlotState::Stopping {
                machine.release(&needs);
                continue;
            }
            entry.state = if seen.ready { InstanceState::Running } else { InstanceState::Starting };
            entry.condition = seen.condition.clone().map(Box::new);
            entry.leaving = machine.is_leaving().then_some(ExitReason::DeaEvacuation);
            machine.instances.insert(seen.id.clone(), (entry, needs));
        }
    }
    all
}

fn running(app: &App, index: Index, instance: InstanceId, version: &Version) -> (Entry, Needs) {
    let entry = Entry {
        droplet: app.id.clone(),
        version: version.clone(),
        instance,
        index,
        state: InstanceState::Running,
        state_timestamp: None,
        cc_partition: None,
        pid: None,
        port: None,
        revision: None,
        leaving: None,
        exit: None,
        judged: false,
        fallback: None,
        condition: None,
    };
    let release = app.live_release(version);
    (entry, release.map_or_else(|| Needs::of(&app.spec), |release| app.needs(release)))
}

impl Machine {
    fn new(id: &AgentId, is_ours: bool) -> Machine {
        let stamp = is_ours.then_some(Stamp { run: 1, seq: 0 });
        Machine { id: id.clone(), stamp, offer: None, instances: BTreeMap::new() }
    }

    fn is_leaving(&self) -> bool {
        self.offer.as_ref().is_some_and(Advertisement::is_leaving)
    }

    pub fn advertisement(&self) -> Option<Message> {
        self.offer.clone().map(Message::Advertise)
    }

    pub fn sign_of_life(&self) -> Message {
        match self.stamp {
            Some(stamp) => Message::Pulse(Pulse { dea: self.id.clone(), stamp, goodbye: false }),
            None => self.complete_list(),
        }
    }

    pub fn complete_list(&self) -> Message {
        self.heartbeat(self.instances.values().map(|(entry, _)| entry.clone()).collect(), true)
    }

    fn heartbeat(&self, droplets: Vec<Entry>, complete: bool) -> Message {
        let listing = |stamp| Listing { stamp, complete, cluster: None, epochs: BTreeMap::new() };
        Message::Heartbeat(Heartbeat {
            dea: Some(self.id.clone()),
            prod: self.offer.as_ref().is_some_and(|offer| offer.prod),
            droplets,
            upkeep: self.stamp.map(listing),
            unreadable: Vec::new(),
        })
    }

    fn count_change(&mut self) {
        self.stamp.iter_mut().for_each(|stamp| stamp.seq += 1);
    }

    pub fn start(&mut self, app: &App, index: Index, id: InstanceId, version: &Version) -> Message {
        let (entry, needs) = running(app, index, id.clone(), version);
        self.offer.iter_mut().for_each(|offer| offer.deduct(&needs));
        self.instances.insert(id, (entry.clone(), needs));
        self.count_change();
        self.heartbeat(vec![entry], false)
    }

    /// Has those of the app's current release pass their checks.
    pub fn make_ready(&mut self, app: &App) -> Option<Message> {
        let (version, mut changed) = (app.version()?, Vec::new());
        for (entry, _) in self.instances.values_mut() {
            let is_current = entry.droplet == app.id && entry.version == version;
            if is_current && (entry.state != InstanceState::Running || entry.condition.is_some()) {
                (entry.state, entry.condition) = (InstanceState::Running, None);
                changed.push(entry.clone());
            }
        }
        (!changed.is_empty()).then(|| {
            self.count_change();
            self.heartbeat(changed, false)
        })
    }

    pub fn stop(&mut self, id: &InstanceId) -> Option<Exited> {
        let (Entry { droplet, version, instance, index, .. }, needs) = self.instances.remove(id)?;
        self.release(&needs);
        self.count_change();
        let detail = |stamp| ExitDetail { dea: self.id.clone(), stamp, exit: None, fallback: None };
        Some(Exited {
            droplet,
            version,
            instance,
            index,
            reason: ExitReason::Stopped,
            cc_partition: None,
            crash_timestamp: None,
            exit_status: None,
            exit_description: None,
            upkeep: self.stamp.map(detail),
        })
    }

    /// Only its agent knows what an instance with no limit uses, so that gives no memory back.
    fn release(&mut self, needs: &Needs) {
        let Some(offer) = &mut self.offer else { return };
        let freed = needs.memory.unwrap_or_default().0;
        offer.available_memory = offer.available_memory.saturating_add(freed);
        if let Some(capacity) = &mut offer.upkeep {
            capacity.instances = capacity.instances.saturating_sub(1);
            offer.available_memory = offer.available_memory.min(capacity.max_memory);
        }
    }
}
