//! The rule book, applied to one app at a time.

mod ahead;
mod claims;
mod crashes;
mod ends;
mod extra;
mod kills;
mod missing;
mod pace;
mod rollouts;

use rand::rngs::Xoshiro256PlusPlus;
use upkeep_model::{
    AppId, AppState, Desired, Epoch, Event, Happening, Index, InstanceId, Span, Time,
};
use upkeep_protocol::{Briefing, Fence, Mandate, Message, Op, Request, Seconds};

use crate::{
    Action, Census, Claims, Config, Manager,
    agents::Agents,
    app::{Instance, Slot, Slots, Tracked},
    hearing::{Hearing, Silence},
    mentions::Mention,
};

/// One application of the rules, and all that they may consult.
struct Pass<'a> {
    id: &'a AppId,
    now: Time,
    /// `None` on a standby, which keeps its picture right and takes no action.
    leading: Option<Epoch>,
    /// An operator has paused the healing of this app, or of all.
    paused: bool,
    config: &'a Config,
    hearing: &'a mut Hearing,
    agents: &'a mut Agents,
    rng: &'a mut Xoshiro256PlusPlus,
    out: &'a mut Vec<Action>,
    wake_at: Option<Time>,
    awaits_echo: bool,
    stores_slots: bool,
    /// How many more ready instances at indices that are too high are needed for now.
    stand_ins_needed: u32,
}

impl Manager {
    pub(crate) fn reconcile(&mut self, now: Time, id: &AppId) {
        let leading = self.leading(now);
        let Some(app) = self.apps.get_mut(id) else { return };
        let mut claims = self.claims.remove(id).unwrap_or_default();
        let mut pass = Pass {
            id,
            now,
            leading,
            paused: self.paused || app.desired().is_some_and(|desired| desired.paused),
            config: &self.config,
            hearing: &mut self.hearing,
            agents: &mut self.agents,
            rng: &mut self.rng,
            out: &mut self.out,
            wake_at: None,
            awaits_echo: false,
            stores_slots: true,
            stand_ins_needed: 0,
        };
        self.totals.remove(app);
        pass.apply(app, &mut claims);
        self.totals.add(app);

        self.timers.set(id, pass.wake_at);
        if pass.awaits_echo {
            self.awaiting_echo.insert(id.clone());
        }
        self.starts.review(id, app, self.paused);
        if app.is_unusual() {
            self.unusual.insert(id.clone());
        } else {
            self.unusual.remove(id);
        }
        let is_history = app.desired().is_none_or(|desired| desired.state == AppState::Deleted);
        if !claims.is_empty() {
            self.claims.insert(id.clone(), claims);
        } else if is_history && app.instances.is_empty() && app.ahead.is_none() {
            self.apps.swap_remove(id);
            self.unusual.remove(id);
        }
    }
}

impl Pass<'_> {
    fn apply(&mut self, app: &mut Tracked, claims: &mut Claims) {
        self.expire_unmentioned(app);
        if self.is_ahead_of_the_database(app) {
            self.settle_departures(&mut app.instances, &mut app.slots, None);
        } else if app.stored.is_some() {
            self.bring_in_line(app, claims);
        }
        if app.stored.is_some() {
            app.census = Census::take(app, self.paused);
        }
        if app.census.extra > 0 {
            // Which copy goes may turn on hearing from one again.
            app.instances.iter().filter_map(Instance::mention).for_each(Mention::await_next);
        }
    }

    fn bring_in_line(&mut self, app: &mut Tracked, claims: &mut Claims) {
        self.stand_ins_needed = self.shortfall(app);
        let Tracked { stored: Some(stored), instances, slots, progress, .. } = app else { return };
        let desired = stored.desired();
        let mut indices = Vec::new();
        let mut outgoing = Vec::new();
        match (desired, desired.and_then(Desired::outgoing), progress.as_mut()) {
            (Some(desired), Some(earlier), Some(progress)) => {
                self.judge_turns(instances, slots, progress, desired);
                outgoing = self.keep_outgoing_up(instances, progress, desired, earlier);
                indices.extend(progress.turns.keys());
            }
            _ => indices.extend(desired.into_iter().flat_map(Desired::indices)),
        }
        self.heal(instances, slots, desired, indices);
        // After the others, so that the events tell of a ready replacement before the stop that it
        // allows.
        self.stop_extras(instances, slots, stored);
        if !outgoing.is_empty() {
            instances.append(&mut outgoing);
            instances.sort_by(|a, b| (a.index, &a.id).cmp(&(b.index, &b.id)));
        }
        if let Some((desired, progress)) = desired.zip(progress.as_mut()) {
            self.advance(instances, slots, progress, desired);
        }
        self.keep_to_one(app, claims);
    }

    /// Keeps one release running at `indices`, which rise.
    fn heal(
        &mut self,
        instances: &mut Vec<Instance>,
        slots: &mut Slots,
        desired: Option<&Desired>,
        indices: Vec<Index>,
    ) {
        self.settle_departures(instances, slots, desired);
        self.judge_crashes(instances, slots, desired);
        if let Some(desired) = desired {
            self.fill_indices(instances, slots, desired, indices);
            self.ration_kills(instances, slots, desired);
            self.forget_old_crashes(slots, desired);
        }
        self.follow_up_verdicts(instances, slots, desired);
    }

    fn wake_by(&mut self, at: Time) {
        self.wake_at = Some(self.wake_at.map_or(at, |other| other.min(at)));
    }

    /// If the answer is "not yet", the app is examined again as soon as it may be "yes".
    fn is_silent_for(&mut self, last_heard: Option<Time>, limit: Span) -> bool {
        match self.hearing.silence(self.now, last_heard, limit) {
            Silence::TooShortUntil(at) => self.wake_by(at),
            Silence::Unproven => self.awaits_echo = true,
            Silence::Proven => return true,
        }
        false
    }

    /// Have we listened for long enough to have heard every instance that there is?
    fn trusts_its_view(&mut self, desired: Option<&Desired>) -> bool {
        let timeout = self.config.agent_timeout;
        let slowest_sender = desired.and_then(Desired::droplet_lost).unwrap_or(timeout);
        if !self.is_silent_for(None, timeout.max(slowest_sender)) {
            return false;
        }
        // An agent that pulses but never sends its list must not hold up healing for ever.
        let lists_due = self.agents.any_behind() && !self.is_silent_for(None, timeout.scaled(3.0));
        self.awaits_echo |= lists_due || self.agents.is_braking();
        !lists_due && !self.agents.is_braking()
    }

    fn act(&mut self, action: Action) {
        if self.leading.is_some() {
            self.out.push(action);
        }
    }

    fn fence(&self) -> Option<Fence> {
        Some(self.config.fence(self.leading?))
    }

    fn request(
        &mut self,
        op: Op,
        desired: Option<&Desired>,
        instances: Vec<InstanceId>,
        mandate: Mandate,
    ) {
        let Some(epoch) = self.leading else { return };
        let (generation, last_updated) =
            desired.map_or((0, 0), |it| (it.generation, it.last_updated));
        let request = Request {
            droplet: self.id.clone(),
            op,
            last_updated: Some(Seconds(last_updated)),
            version: None,
            indices: Vec::new(),
            instances,
            flapping: false,
            upkeep: Some(Mandate { epoch, generation, ..mandate }),
        };
        // Whoever sees a rollout end looks for the cause in the events.
        let how = if op == Op::Conclude { Action::PublishOnceStored } else { Action::Publish };
        self.act(how(Message::Request(self.config.partition.clone(), request)));
    }

    fn record(&mut self, what: Happening) {
        self.act(Action::Record(Event {
            app: Some(self.id.clone()),
            ..Event::new(self.now, what)
        }));
    }

    fn record_about(&mut self, instance: &Instance, what: Happening) {
        self.act(Action::Record(Event {
            at: self.now,
            app: Some(self.id.clone()),
            index: Some(instance.index),
            instance: Some(instance.id.clone()),
            agent: instance.agent.clone(),
            what,
        }));
    }

    fn save(&mut self, index: Index, slot: &Slot, desired: &Desired) {
        if !self.stores_slots {
            return;
        }
        let record = slot.record(desired);
        if let Some((record, upkeep)) = record.clone().zip(self.fence()) {
            let (droplet, record) = (self.id.clone(), record.rebased(self.now, Time(0)));
            self.act(Action::Publish(Message::Briefing(Box::new(Briefing {
                droplet,
                index,
                record,
                upkeep,
            }))));
        }
        self.act(Action::SaveSlot(self.id.clone(), index, record));
    }
}
