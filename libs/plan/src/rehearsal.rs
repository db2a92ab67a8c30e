//! A manager, a controller and the stand-in agents, joined in memory. The clock jumps from one of
//! the manager's deadlines to the next.

mod delivery;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use upkeep_api::Braking;
use upkeep_controller_core::{self as controller, Controller};
use upkeep_manager_core::{Config, Input, Lease, Legacy, Manager, Stored};
use upkeep_model::{
    AgentId, App, AppId, Claim, Epoch, Index, Partition, Span, Time, Version, Wait,
    rollout::Setback, spec::Host,
};
use upkeep_protocol::{Answer, Message, OperatorOrder, Query};

use crate::{
    Snapshot,
    machines::{self, Machines},
};

/// The limits on starts only spread a batch over time, and would blur where it ends.
const UNLIMITED: u32 = 1_000_000;

/// A start or a stop that an agent has carried out.
pub struct Deed {
    /// Those that the manager decided on together have the same.
    pub round: u64,
    pub index: Index,
    pub agent: AgentId,
    /// `None` for a stop.
    pub started: Option<Version>,
}

pub struct Rehearsal<'a> {
    manager: Manager,
    controller: Controller,
    machines: Machines,
    apps: BTreeMap<AppId, Arc<App>>,
    now: Time,
    last_deed_at: Time,
    /// The round in which each start was first asked for. It may find room only in a later one.
    asked_in: BTreeMap<(AppId, Index), u64>,
    instances_made: u64,
    is_out_of_time: &'a dyn Fn() -> bool,
    pub domain: Host,
    pub round: u64,
    pub deeds: BTreeMap<AppId, Vec<Deed>>,
    pub setbacks: BTreeMap<AppId, Setback>,
    pub given_up: BTreeSet<AgentId>,
    pub brake: Option<Braking>,
    pub is_cut_short: bool,
}

impl<'a> Rehearsal<'a> {
    /// Its manager has listened as a standby until it trusts its view, and has just been elected.
    /// So it has done nothing yet. The `silent` agents say nothing from here on.
    pub fn new(
        snapshot: Snapshot,
        silent: &BTreeSet<AgentId>,
        is_out_of_time: &'a dyn Fn() -> bool,
    ) -> Rehearsal<'a> {
        let Snapshot { config, domain, paused, roster, offers, apps, slots, claims } = snapshot;
        let (cluster, partition) = (config.cluster.clone(), Partition::default());
        let placing = controller::Config { cluster, partition, api_url: String::new() };
        let config = Config {
            partition: Partition::default(),
            start_rate: UNLIMITED,
            start_burst: UNLIMITED,
            max_unanswered: i32::MAX,
            ..config
        };
        let mut it = Rehearsal {
            manager: Manager::new(config, 0, Time(0)),
            controller: Controller::new(placing),
            machines: machines::of(&roster, offers, &apps),
            apps: BTreeMap::new(),
            now: Time(0),
            last_deed_at: Time(0),
            asked_in: BTreeMap::new(),
            instances_made: 0,
            is_out_of_time,
            domain,
            round: 0,
            deeds: BTreeMap::new(),
            setbacks: BTreeMap::new(),
            given_up: BTreeSet::new(),
            brake: None,
            is_cut_short: false,
        };
        apps.into_iter().for_each(|(app, _)| it.store(app));
        it.manager.observe(it.now, Input::Paused(paused));
        it.manager.observe(it.now, Input::Loaded);
        for machine in it.machines.values() {
            it.manager.hear(it.now, machine.complete_list());
        }
        it.run_until(|it| it.manager.summary(it.now).trusted);

        it.machines.retain(|id, _| !silent.contains(id));
        for offer in Vec::from_iter(it.machines.values().filter_map(|it| it.advertisement())) {
            it.tell_controller(offer);
        }
        let slots = (slots.into_iter().filter(|(app, ..)| it.apps.contains_key(app)))
            .map(|(app, index, record)| (app, index, record.rebased(Time(0), it.now)));
        // The stand-ins number their reports afresh.
        let claims = (claims.into_iter().filter(|(app, ..)| it.apps.contains_key(app)))
            .map(|(app, index, claim)| (app, index, Claim { known_by: (0, 0), ..claim }));
        let (slots, claims, roster) = (slots.collect(), claims.collect(), Vec::from_iter(roster));
        let lease = Lease { epoch: Epoch(1), until: Time(i64::MAX) };
        it.manager.observe(it.now, Input::Elected(lease, Legacy { slots, claims, roster }));
        it
    }

    pub fn app(&self, id: &AppId) -> Option<App> {
        self.apps.get(id).map(|app| App::clone(app))
    }

    /// As a commit to the database would.
    pub fn store(&mut self, mut app: App) {
        app.partition = Partition::default();
        app.generation = self.apps.get(&app.id).map_or(app.generation, |it| it.generation + 1);
        self.manager.observe(self.now, Input::App(app.id.clone(), Stored::Here(app.desired())));
        self.apps.insert(app.id.clone(), Arc::new(app));
    }

    pub fn make_ready(&mut self, app: &App) {
        for report in self.machines.values_mut().filter_map(|machine| machine.make_ready(app)) {
            self.manager.hear(self.now, report);
        }
    }

    pub fn resume_healing(&mut self) {
        self.manager.observe(self.now, Input::Paused(false));
        for app in Vec::from_iter(self.apps.values().filter(|app| app.paused).cloned()) {
            self.store(App { paused: false, ..App::clone(&app) });
        }
    }

    pub fn order(&mut self, order: OperatorOrder) {
        self.ask(Query::Order(order));
    }

    fn ask(&mut self, query: Query) -> Option<Answer> {
        self.manager.hear(self.now, Message::Query(Partition::default(), query)).pop()
    }

    /// Why each index that lacks an instance does.
    pub fn waits(&mut self, app: &AppId) -> BTreeMap<Index, Wait> {
        let (mut waits, mut more) = (BTreeMap::new(), Some(Index(0)));
        while let Some(from) = more
            && let Some(Answer::App(view)) = self.ask(Query::App { app: app.clone(), from })
        {
            waits.extend(view.slots.into_iter().filter_map(|it| Some((it.index, it.wait?))));
            more = view.more;
        }
        waits.retain(|_, wait| *wait != Wait::Succeeded);
        waits
    }

    /// Whether nothing has been started or stopped for that long.
    pub fn is_quiet_for(&self, span: Span) -> bool {
        self.now.since(self.last_deed_at) > span
    }

    pub fn run_until(&mut self, is_over: impl Fn(&Self) -> bool) {
        self.last_deed_at = self.now;
        self.settle();
        while !self.is_cut_short && !is_over(self) {
            self.now = self.manager.next_deadline(self.now).max(self.now + Span::millis(1));
            for machine in self.machines.values() {
                self.manager.hear(self.now, machine.sign_of_life());
            }
            self.settle();
        }
    }

    fn has_time(&mut self) -> bool {
        self.is_cut_short = self.is_cut_short || (self.is_out_of_time)();
        !self.is_cut_short
    }
}
