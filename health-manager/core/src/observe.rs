//! Heartbeats and exits become the picture of what runs. Nothing is decided here.

use std::{collections::HashSet, num::NonZeroU32};

use upkeep_model::{AgentId, AppId, Index, InstanceId, Partition, StartReason, Time, Version};
use upkeep_protocol::{
    Condition, Entry, ExitReason, Exited, Heartbeat, InstanceState, Listing, Rejection,
    subject::{EXITED, HEARTBEAT},
};

use crate::{
    Action, Manager,
    agents::Report,
    app::{Crash, Fate, Health, Instance, Life, Plea, Sender, Tracked},
    mentions::Mention,
};

/// Who says so.
struct Reporter {
    agent: Option<AgentId>,
    sender: Sender,
    prod: bool,
}

impl Manager {
    pub(crate) fn on_heartbeat(&mut self, now: Time, heartbeat: Heartbeat, hash: Option<u64>) {
        let Heartbeat { dea, prod, mut droplets, upkeep, unreadable } = heartbeat;
        let actions_before = self.out.len();
        let malformed = unreadable.iter().map(|cause| Rejection::malformed(HEARTBEAT, cause));
        self.out.extend(malformed.map(Action::Reject));
        let is_baseline = upkeep.is_none();
        droplets.retain(|entry| self.is_ours_to_judge(HEARTBEAT, &entry.cc_partition, is_baseline));
        if let (Some(agent), Some(listing)) = (&dea, upkeep) {
            return self.on_listing(now, agent, prod, droplets, listing, hash);
        }
        let (mention, entries) = (Mention::new(now), droplets.len());
        let reporter = Reporter { agent: dea, sender: Sender::Baseline(mention.clone()), prod };
        for entry in droplets {
            self.on_entry(now, entry, &reporter);
        }
        // One that is rejected in part is so each time.
        if let Some(hash) = hash.filter(|_| self.out.len() == actions_before) {
            self.mentions.remember(hash, &mention, entries);
        }
    }

    fn on_listing(
        &mut self,
        now: Time,
        agent: &AgentId,
        prod: bool,
        entries: Vec<Entry>,
        listing: Listing,
        hash: Option<u64>,
    ) {
        let report = if listing.complete { Report::CompleteList { hash } } else { Report::Change };
        if !self.hear_agent(now, agent, listing.stamp, report) {
            return;
        }
        let Some((agent, known)) = self.agents.get_mut(agent) else { return };
        known.of_other_cluster =
            listing.cluster.as_ref().is_some_and(|id| *id != self.config.cluster);
        let sender = known.sender();
        known.expected.note_entries(&entries, listing.complete, |entry| {
            let app = self.apps.get(&entry.droplet);
            app.is_none_or(|app| app.position(entry.index, &entry.instance).is_err())
        });
        if listing.complete {
            let listed: HashSet<&InstanceId> = entries.iter().map(|e| &e.instance).collect();
            let apps = entries.iter().map(|entry| entry.droplet.clone()).collect();
            for app in std::mem::replace(&mut known.apps, apps) {
                let why = StartReason::InstanceGone;
                self.drop_instances(&app, &agent, &why, |id| !listed.contains(id));
            }
        } else {
            known.apps.extend(entries.iter().map(|entry| entry.droplet.clone()));
        }
        if sender == Sender::Ours {
            self.note_epoch(&listing);
        }
        let reporter = Reporter { agent: Some(agent), sender, prod };
        for entry in entries {
            self.on_entry(now, entry, &reporter);
        }
    }

    pub(crate) fn note_epoch(&mut self, listing: &Listing) {
        if let Some(&obeyed) = listing.epochs.get(&self.config.partition) {
            self.on_epoch_obeyed(obeyed);
        }
    }

    fn on_entry(&mut self, now: Time, entry: Entry, reporter: &Reporter) {
        let app = self.track(&entry.droplet);
        let known = app.desired().map(|desired| desired.revision);
        let newer =
            entry.revision.filter(|_| reporter.sender == Sender::Ours && entry.revision > known);
        newer.into_iter().for_each(|revision| app.fall_behind(revision, entry.version.release()));
        let contested = app.census.extra > 0 || newer.is_some();
        let (instance, is_new) =
            app.instance(now, entry.index, &entry.instance, &entry.version, reporter);
        let hearsay = matches!(reporter.sender, Sender::Baseline(_));
        if hearsay && instance.mention().is_none() {
            let cause =
                format!("instance {} is on one of our agents, which speaks for it", entry.instance);
            return self.ignore(HEARTBEAT, cause);
        }
        let before = (is_new, instance.outline());
        let plea = instance.health().and_then(|health| health.plea);
        let mut is_unusual = instance.health().is_some() || entry.condition.is_some();
        let health = entry.condition.filter(|_| !hearsay).map(|it| Health::heard(now, *it, plea));
        instance.sender.clone_from(&reporter.sender);
        if instance.agent != reporter.agent {
            instance.agent.clone_from(&reporter.agent);
        }
        instance.on_prod_agent = reporter.prod;
        instance.pid = entry.pid.and_then(NonZeroU32::new);
        instance.port = entry.port;
        // A baseline DEA says that it is evacuating once, in an exit.
        instance.leaving = entry.leaving.or(instance.leaving.filter(|_| hearsay));
        match (entry.state, &mut instance.life) {
            (InstanceState::Crashed, Life::Crashed(crash)) => {
                crash.verdict_is_owed = crash.judged && !entry.judged && !hearsay;
                (crash.judged, crash.fallback) = (crash.judged || entry.judged, entry.fallback);
                is_unusual = crash.verdict_is_owed || crash.fallback.is_some();
            }
            (InstanceState::Crashed, _) => {
                let at = entry.state_timestamp.unwrap_or(now.into());
                let crash = Crash::new(entry.exit.unwrap_or_default(), at, entry.fallback);
                let (judged, is_news) = (entry.judged, !(is_new && hearsay));
                instance.life = Life::Crashed(Box::new(Crash { judged, is_news, ..crash }));
            }
            (_, Life::Crashed(_)) if hearsay => {
                let cause = format!(
                    "instance {} has crashed; a replacement needs a new id",
                    entry.instance
                );
                return self.ignore(HEARTBEAT, cause);
            }
            (InstanceState::Starting, _) => instance.life = Life::Starting(health),
            (InstanceState::Running, _) => instance.life = Life::Running(health),
        }
        let changed = before != (false, instance.outline());
        if changed {
            instance.since = now;
        }
        if changed || contested || is_unusual {
            self.dirty.insert(entry.droplet);
        }
    }

    pub(crate) fn on_exit(&mut self, now: Time, exited: Exited) {
        let mut ours = None;
        if let Some(detail) = &exited.upkeep {
            // Even a late exit is true, so unlike a late heartbeat it is not dropped. But it may
            // bring back an instance that has gone since, which only a list can show.
            if !self.hear_agent(now, &detail.dea, detail.stamp, Report::Change) {
                self.agents.doubt(&detail.dea);
            }
            let Some((agent, known)) = self.agents.get_mut(&detail.dea) else { return };
            ours = Some((agent, known.sender()));
        }
        let (agent, sender) = ours.unzip();
        let sender = sender.unwrap_or_else(|| Sender::Baseline(Mention::new(now)));
        let reporter = Reporter { agent, sender, prod: false };
        let hearsay = exited.upkeep.is_none();
        if !self.is_ours_to_judge(EXITED, &exited.cc_partition, hearsay) {
            return;
        }
        if let Some((_, agent)) = reporter.agent.as_ref().and_then(|it| self.agents.get_mut(it)) {
            agent.apps.insert(exited.droplet.clone());
            agent.expected.note_exit(&exited);
        }
        let app = self.track(&exited.droplet);
        let (instance, is_new) =
            app.instance(now, exited.index, &exited.instance, &exited.version, &reporter);
        let doubted = instance.agent.clone().filter(|_| hearsay && instance.sender == Sender::Ours);
        if !instance.is_alive() {
            if hearsay {
                self.ignore(
                    EXITED,
                    format!("the exit of instance {} is known already", exited.instance),
                );
            }
            return;
        }
        instance.end(now, &exited, is_new);
        self.dirty.insert(exited.droplet);
        if let Some(agent) = doubted {
            // Someone else speaks for our agent. We act on it, and ask the agent too.
            self.agents.doubt(&agent);
        }
    }

    /// Our agents serve every partition, so only a baseline sender is told of the mismatch.
    pub(crate) fn is_ours_to_judge(
        &mut self,
        subject: &str,
        partition: &Option<Partition>,
        tell: bool,
    ) -> bool {
        let usual = Partition::default();
        let partition = partition.as_ref().unwrap_or(&usual);
        let ours = *partition == self.config.partition;
        if !ours && tell {
            let own = &self.config.partition;
            self.ignore(
                subject,
                format!("it is for partition {partition}, and this manager has {own}"),
            );
        }
        ours
    }

    fn track(&mut self, id: &AppId) -> &mut Tracked {
        self.apps.entry(id.clone()).or_insert_with(|| {
            // The first load is about to bring it, or else its end asks.
            self.out.extend(self.loaded.then(|| Action::Read(id.clone())));
            Tracked::default()
        })
    }

    /// Drops those of an agent's instances of one app that `chosen` picks, and counts the live ones.
    pub(crate) fn drop_instances(
        &mut self,
        id: &AppId,
        agent: &AgentId,
        why: &StartReason,
        chosen: impl Fn(&InstanceId) -> bool,
    ) -> u32 {
        let Some(app) = self.apps.get_mut(id) else { return 0 };
        let mut lost = 0;
        app.instances.retain_mut(|instance| {
            if !instance.is_reported_by(agent) || !chosen(&instance.id) {
                return true;
            }
            self.dirty.insert(id.clone());
            if instance.is_alive() {
                lost += 1;
                instance.depart(why.clone(), None);
            }
            // A crash that is still to be judged stays, and then expires like a baseline one.
            match &instance.life {
                Life::Crashed(crash) if crash.judged => return false,
                Life::Crashed(_) => instance.mention_alone(instance.since),
                _ => {}
            }
            true
        });
        lost
    }
}

impl Tracked {
    /// Finds the instance, or adds it as starting. Says whether it is new.
    fn instance(
        &mut self,
        now: Time,
        index: Index,
        id: &InstanceId,
        version: &Version,
        reporter: &Reporter,
    ) -> (&mut Instance, bool) {
        let found = self.position(index, id);
        if let Err(at) = found {
            let shared = self.desired().and_then(|desired| desired.version.as_ref());
            let version = shared.filter(|&shared| shared == version).unwrap_or(version).clone();
            let instance = Instance {
                id: id.clone(),
                index,
                version,
                agent: reporter.agent.clone(),
                sender: reporter.sender.clone(),
                on_prod_agent: reporter.prod,
                life: Life::Starting(None),
                leaving: None,
                since: now,
                pid: None,
                port: None,
                fate: Fate::Keep,
            };
            // Most apps have a few, and doubling would leave half of the fleet's room unused.
            if self.instances.len() == self.instances.capacity() {
                let wanted = self.desired().map_or(0, |it| it.wanted() as usize);
                let missing = wanted.saturating_sub(self.instances.len()).min(64);
                self.instances.reserve_exact(missing.max(2).max(self.instances.len() / 8));
            }
            self.instances.insert(at, instance);
        }
        (&mut self.instances[found.unwrap_or_else(|at| at)], found.is_err())
    }
}

impl Health {
    fn heard(now: Time, condition: Condition, earlier: Option<Plea>) -> Box<Health> {
        let fresh = Plea { since: now, answer: None, told_held: false };
        let plea = condition.condemned.then(|| earlier.unwrap_or(fresh));
        Box::new(Health { condition, heard: now, plea, cleared_at: None })
    }
}

impl Instance {
    /// All that the rules go by.
    fn outline(&self) -> impl PartialEq + use<> {
        let sender = std::mem::discriminant(&self.sender);
        (std::mem::discriminant(&self.life), sender, self.leaving, self.on_prod_agent)
    }

    fn end(&mut self, now: Time, exited: &Exited, is_new: bool) {
        self.since = now;
        if self.mention().is_some() {
            self.mention_alone(now);
        }
        let seen_to_stop = || (!is_new).then(|| exited.exit());
        match exited.reason {
            ExitReason::Stopped => self.depart(StartReason::StoppedByOthers, seen_to_stop()),
            ExitReason::DeaShutdown => self.depart(StartReason::AgentShutdown, seen_to_stop()),
            ExitReason::DeaEvacuation => {
                self.leaving.get_or_insert(ExitReason::DeaEvacuation);
                if is_new {
                    // For all we know it is serving, so it is treated with that care.
                    self.life = Life::Running(None);
                }
            }
            ExitReason::Crashed => {
                let (exit, at) = (exited.exit(), exited.crash_timestamp.unwrap_or(now.into()));
                let fallback = exited.upkeep.as_ref().and_then(|detail| detail.fallback);
                self.life = Life::Crashed(Box::new(Crash::new(exit, at, fallback)));
            }
        }
    }
}
