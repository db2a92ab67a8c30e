//! Decides which instances a request may go to.
//!
//! [`Router`] hears the bus and says how the routes change. Each thread that serves requests keeps
//! those in [`Routes`] of its own, so that finding one takes no lock.

mod balance;

mod hearing;
mod lookups;
mod routes;
mod table;
mod uri;

use std::collections::{BTreeMap, BTreeSet};

use upkeep_model::{AgentId, AppId, InstanceId, RouterId, Span, Time};
use upkeep_protocol::{
    ActiveApps, Directory, Message, Rejection, Route, RouterPulse, ToAgent, Wake, Withdrawn,
    subject,
};

pub use crate::{
    balance::{Load, least_busy},
    hearing::Warmth,
    routes::Routes,
    table::{Endpoint, Serial, Target},
    uri::{Address, Uri, host_name},
};
use crate::{hearing::Hearing, lookups::Lookups, table::Table};

const SECOND: Span = Span::secs(1);
const ROLL_CALL_PERIOD: Span = Span::secs(30);
const PROBE_PERIOD: Span = Span::secs(5);
/// With the longest ids, half of what a message may hold.
const APPS_PER_MESSAGE: usize = 2000;

pub struct Config {
    pub id: RouterId,
    pub expiry: Span,
}

impl Config {
    pub const EXPIRY: Span = Span::secs(120);
}

pub enum Input {
    Connected,
    Disconnected,
    /// Messages were thrown away unread.
    Overrun,
    /// Every page, or `None` if one did not come.
    LookedUp(Option<Vec<Directory>>),
    /// Nothing uses this closed endpoint any more.
    Drained(Serial),
    Probed {
        endpoint: Serial,
        refused: bool,
    },
    /// A request waits for this app, which is asleep.
    Wanted(AppId),
    /// These have had a request in flight.
    Active(Vec<AppId>),
}

#[derive(Debug)]
pub enum Action {
    /// Comes before any route that has the endpoint.
    Open(Endpoint),
    Route(Uri, Option<Target>),
    /// Comes after its last route has gone. [`Input::Drained`] must follow.
    Close(Serial, Why),
    Warm(Warmth),
    Publish(Message),
    LookUp,
    Probe(Serial, Address),
    Reject(Rejection),
}

/// Why an endpoint was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Unregistered,
    /// Another instance or app has its address.
    Evicted,
    Expired,
    /// It went on refusing connections while the bus could not be heard.
    Refusing,
}

pub struct Router {
    config: Config,
    table: Table,
    hearing: Hearing,
    lookups: Lookups,
    warmth: Warmth,
    next_roll_call: Time,
    /// One that no other router's can stand in for, as we may have missed the answers to that.
    own_roll_call: Option<Time>,
    next_probe: Time,
    active: BTreeSet<AppId>,
    woken: BTreeMap<AppId, Time>,
    awaited: BTreeMap<InstanceId, AgentId>,
    actions: Vec<Action>,
}

impl Router {
    pub fn new(config: Config, now: Time) -> Router {
        Router {
            config,
            table: Table::default(),
            hearing: Hearing::new(now),
            lookups: Lookups::default(),
            warmth: Warmth::Cold,
            next_roll_call: now,
            own_roll_call: None,
            next_probe: now,
            active: BTreeSet::new(),
            woken: BTreeMap::new(),
            awaited: BTreeMap::new(),
            actions: Vec::new(),
        }
    }

    pub fn receive(&mut self, now: Time, subject: &str, payload: &[u8]) {
        // What other routers say to others is not worth inflating.
        if subject == subject::ACTIVE_APPS {
            return;
        }
        let taken = match Message::decode(subject, payload) {
            Ok(Message::Register(route)) => self.register(now, route),
            Ok(Message::Unregister(route)) => self.unregister(route),
            Ok(other) => return self.hear(other),
            Err(rejection) => return self.actions.push(Action::Reject(rejection)),
        };
        let rejection = taken.err().map(|cause| Rejection::malformed(subject, cause));
        self.actions.extend(rejection.map(Action::Reject));
    }

    fn hear(&mut self, message: Message) {
        match message {
            Message::Directory(push) => {
                self.lookups.overtake(&push);
                self.table.amend_directory(push);
            }
            // All routers hear the answers. Their pulses differ in phase, so only one asks next.
            Message::RouterStarted => {
                let next = self.hearing.next_pulse() - SECOND + self.roll_call_period();
                self.next_roll_call = self.next_roll_call.max(next);
            }
            Message::RouterPulse(pulse) if pulse.router == self.config.id => {
                self.hearing.echo(pulse.stamp)
            }
            _ => {}
        }
    }

    fn register(&mut self, now: Time, route: Route) -> Result<(), String> {
        if let Some(backend) = &route.upkeep {
            self.awaited.remove(&backend.instance);
        }
        self.table.register(now, route)
    }

    fn unregister(&mut self, route: Route) -> Result<(), String> {
        self.table.unregister(&route)?;
        if let Some(backend) = route.upkeep.filter(|backend| backend.awaited) {
            let agent = route.dea.ok_or("an awaited unregister needs `dea`, to be answered")?;
            self.awaited.insert(backend.instance, agent);
        }
        Ok(())
    }

    pub fn observe(&mut self, now: Time, input: Input) {
        match input {
            Input::Connected => {
                self.hearing.connect(now);
                self.catch_up(now);
            }
            Input::Disconnected => self.hearing.disconnect(),
            Input::Overrun => {
                self.hearing.doubt();
                // Asking at once would feed the flood.
                self.catch_up(now + SECOND);
            }
            Input::LookedUp(pages) => {
                let overtaking = self.lookups.end(now, pages.is_some());
                if let Some(pages) = pages {
                    self.table.replace_directory(pages);
                    overtaking.into_iter().for_each(|push| self.table.amend_directory(push));
                }
            }
            Input::Drained(endpoint) => self.table.drained(endpoint),
            Input::Probed { endpoint, refused } => {
                self.table.probed(now, endpoint, refused && !self.hears(now))
            }
            Input::Wanted(app) => {
                if self.woken.get(&app).is_none_or(|&at| now.since(at) >= SECOND) {
                    self.woken.insert(app.clone(), now);
                    self.publish(Message::Wake(Wake { app }));
                }
            }
            Input::Active(apps) => self.active.extend(apps),
        }
    }

    fn catch_up(&mut self, at: Time) {
        self.own_roll_call = Some(self.own_roll_call.map_or(at, |due| due.min(at)));
        self.lookups.want(at);
    }

    fn roll_call_period(&self) -> Span {
        ROLL_CALL_PERIOD.min(self.config.expiry.scaled(0.25))
    }

    pub fn decide(&mut self, now: Time) -> Vec<Action> {
        if self.hearing.is_connected() {
            if now >= self.next_roll_call || self.own_roll_call.is_some_and(|due| now >= due) {
                (self.next_roll_call, self.own_roll_call) = (now + self.roll_call_period(), None);
                self.publish(Message::RouterStarted);
            }
            self.actions.extend(self.lookups.begin(now).then_some(Action::LookUp));
        }
        if self.is_pulse_due(now) {
            self.pulse(now, false);
            self.sweep(now);
        }
        let withdrawn: Vec<_> =
            self.awaited.extract_if(.., |instance, _| !self.table.is_draining(instance)).collect();
        for (instance, agent) in withdrawn {
            let withdrawn = Withdrawn { router: self.config.id.clone(), instance };
            self.publish(Message::ToAgent(agent, ToAgent::Withdrawn(withdrawn)));
        }
        let mut actions = self.table.changes();
        let warmth = self.hearing.warmth(now, self.lookups.has_succeeded());
        if std::mem::replace(&mut self.warmth, warmth) != warmth {
            actions.push(Action::Warm(warmth));
        }
        actions.append(&mut self.actions);
        actions
    }

    /// [`Input::Active`] belongs just before it.
    pub fn is_pulse_due(&self, now: Time) -> bool {
        now >= self.hearing.next_pulse()
    }

    /// Whatever else is periodic can wait for the next pulse.
    pub fn next_deadline(&self, now: Time) -> Time {
        let pulse = self.hearing.next_pulse();
        if self.warmth == Warmth::Warm { pulse } else { pulse.min(now + Span::millis(50)) }
    }

    pub fn say_goodbye(&mut self, now: Time) -> Vec<Action> {
        let mut actions = self.decide(now);
        self.pulse(now, true);
        actions.append(&mut self.actions);
        actions
    }

    /// Whether its own pulses are coming back.
    pub fn hears(&self, now: Time) -> bool {
        self.hearing.hears(now)
    }

    pub fn route_count(&self) -> usize {
        self.table.route_count()
    }

    fn pulse(&mut self, now: Time, goodbye: bool) {
        let stamp = self.hearing.pulse(now);
        if self.hearing.is_connected() {
            let active = Vec::from_iter(std::mem::take(&mut self.active));
            for apps in active.chunks(APPS_PER_MESSAGE) {
                self.publish(Message::ActiveApps(ActiveApps(apps.to_vec())));
            }
            let router = self.config.id.clone();
            self.publish(Message::RouterPulse(RouterPulse { router, stamp, goodbye }));
        }
    }

    fn sweep(&mut self, now: Time) {
        self.woken.retain(|_, at| now.since(*at) < SECOND);
        if let Some(heard) = self.hearing.unbroken()
            && heard.end.since(heard.start) >= self.config.expiry
        {
            self.table.expire(heard.end - self.config.expiry);
        }
        if self.hears(now) {
            self.next_probe = now + SECOND;
        } else if now >= self.next_probe {
            self.next_probe = now + PROBE_PERIOD;
            self.actions.extend(self.table.probes());
        }
    }

    fn publish(&mut self, message: Message) {
        if self.hearing.is_connected() {
            self.actions.push(Action::Publish(message));
        }
    }
}
