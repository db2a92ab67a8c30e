//! The start queue, and what becomes of a start once it is sent.
//!
//! The queue holds apps, not messages. What to ask for is read from the app's slots at the moment
//! of sending, after the rules have seen every input, so a start that is no longer wanted cannot be
//! sent, and none can be mistaken for a repeat of another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use upkeep_model::{
    Agenda, AgentId, AppId, AttemptId, Desired, Epoch, Event, Happening, Index, NoRoom, Refusal,
    Span, StartReason, Time, TokenBucket, Wait,
};
use upkeep_protocol::{Advertisement, Mandate, Message, Op, Outcome, Placement, Request, Seconds};

use crate::{
    Action, Config, Manager,
    app::{Instance, Slot, Slots, Step, Tracked},
    rollout::Lane,
};

/// A controller waits 2 s for an agent that does not answer.
pub const CONTROLLER_TIMEOUT: Span = Span::secs(3);
/// Advertisements end a wait for room. This covers what they cannot show.
const NO_ROOM_RETRY: Span = Span::secs(30);
/// When tokens are short, send them in batches and not one by one.
const BATCH_WAIT: Span = Span::millis(20);
const ADVERTISEMENTS_KEPT: usize = 64;
/// More might not fit one message. An agent with none counts from nothing while it is alone.
const HISTORIES_PER_REQUEST: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// Its agent will not wait for ever.
    Evacuation,
    NothingRunning,
    Degraded,
}

pub struct Starts {
    /// By priority, then by arrival.
    queue: Agenda<AppId, (Priority, u64)>,
    arrivals: u64,
    tokens: TokenBucket,
    wanting_room: BTreeSet<AppId>,
    /// So that one large app, or one that controllers cannot read, leaves room for the others.
    max_unanswered_of_one: i32,
    /// Room can appear while a controller's "no room" is on its way to us.
    recent_advertisements: VecDeque<Advertisement>,
    advertisements_seen: u64,
}

impl Starts {
    pub fn new(config: &Config, now: Time) -> Starts {
        Starts {
            queue: Agenda::default(),
            arrivals: 0,
            tokens: TokenBucket::full(config.start_rate, config.start_burst, now),
            wanting_room: BTreeSet::new(),
            max_unanswered_of_one: config.max_unanswered / 2,
            recent_advertisements: VecDeque::new(),
            advertisements_seen: 0,
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        (!self.queue.is_empty()).then(|| self.tokens.next_token_at() + BATCH_WAIT)
    }

    /// Brings the app's place in the queue in line with its slots.
    pub fn review(&mut self, id: &AppId, app: &Tracked, all_paused: bool) {
        let anything_runs = || app.instances.iter().any(|instance| instance.is_ready());
        let queued = app
            .needs()
            .filter(|need| need.step == Step::Queued && app.restraint(need, all_paused).is_none());
        let priority = match queued.map(|need| need.why == StartReason::Evacuation).max() {
            None => None,
            _ if app.census.unanswered >= self.max_unanswered_of_one => None,
            Some(true) => Some(Priority::Evacuation),
            Some(false) if anything_runs() => Some(Priority::Degraded),
            Some(false) => Some(Priority::NothingRunning),
        };
        self.arrivals += 1;
        let arrival = self.queue.rank(id).map_or(self.arrivals, |(_, arrival)| arrival);
        self.queue.set(id, priority.map(|priority| (priority, arrival)));
        if app.needs().any(|need| matches!(need.step, Step::Blocked { .. })) {
            self.wanting_room.insert(id.clone());
        } else {
            self.wanting_room.remove(id);
        }
    }
}

impl Manager {
    pub(crate) fn may_ask_for_more(&self) -> bool {
        self.totals.all.census.unanswered < self.config.max_unanswered
    }

    pub(crate) fn send_starts(&mut self, now: Time) {
        let Some(epoch) = self.leading(now) else { return };
        while self.may_ask_for_more()
            && self.starts.tokens.has_any(now)
            && let Some(id) = self.starts.queue.pop()
        {
            for lane in [Lane::Outgoing, Lane::Current] {
                self.request_starts(now, epoch, &id, lane);
            }
            // Sets the timers, and puts what did not get a token at the back of the queue.
            self.reconcile(now, &id);
        }
    }

    fn request_starts(&mut self, now: Time, epoch: Epoch, id: &AppId, lane: Lane) {
        let Some(app) = self.apps.get_mut(id) else { return };
        let Some((desired, slots)) = app.lane(lane) else { return };
        let (desired, spread) = (desired.clone(), spread(&app.instances, slots, desired));
        let room = (self.starts.max_unanswered_of_one - app.census.unanswered).max(0) as usize;
        let attempt = AttemptId::random(&mut self.rng);
        let is_due = |slot: &Slot| {
            slot.need.as_ref().is_some_and(|need| {
                need.step == Step::Queued && app.restraint(need, self.paused).is_none()
            })
        };
        let due: BTreeSet<_> =
            slots.iter().filter(|(_, slot)| is_due(slot)).map(|(&index, _)| index).collect();
        let slots =
            app.slots_mut(lane).into_iter().flatten().filter(|(index, _)| due.contains(index));
        let mut queued: Vec<_> =
            slots.filter_map(|(&index, slot)| Some((index, slot.need.as_mut()?))).collect();
        queued.sort_by_key(|(_, need)| need.why != StartReason::Evacuation);
        queued.truncate(self.starts.tokens.take(now, queued.len().min(room)));

        let mut requests: BTreeMap<_, Vec<Index>> = BTreeMap::new();
        for (index, need) in queued {
            need.step = Step::Asked {
                attempt: attempt.clone(),
                advertisements_seen: self.starts.advertisements_seen,
                until: now + CONTROLLER_TIMEOUT,
            };
            let alike = (need.prefer.clone(), need.avoid.clone(), need.flapping);
            requests.entry(alike).or_default().push(index);
            if !std::mem::replace(&mut need.told_starting, true) {
                let event = Event::new(now, Happening::Starting { why: need.why.clone() });
                self.out.push(Action::Record(Event {
                    app: Some(id.clone()),
                    index: Some(index),
                    ..event
                }));
            }
        }
        for ((agent, avoid, flapping), indices) in requests {
            let (generation, attempt, spread) =
                (desired.generation, Some(attempt.clone()), spread.clone());
            let slots =
                indices.iter().filter_map(|index| self.apps[id].lane(lane)?.1.get_key_value(index));
            let crashed =
                slots.filter(|(_, slot)| slot.history.failures() > 0).take(HISTORIES_PER_REQUEST);
            let histories = crashed
                .map(|(&index, slot)| (index, slot.history.handed_over(now, Time(0))))
                .collect();
            let request = Request {
                droplet: id.clone(),
                op: Op::Start,
                last_updated: Some(Seconds(desired.last_updated)),
                version: desired.version.clone(),
                indices,
                instances: Vec::new(),
                flapping,
                upkeep: Some(Mandate {
                    epoch,
                    generation,
                    attempt,
                    agent,
                    avoid,
                    spread,
                    histories,
                    conclusion: None,
                }),
            };
            self.publish(Message::Request(self.config.partition.clone(), request));
        }
    }

    pub(crate) fn on_placement(&mut self, now: Time, placement: Placement) {
        let Placement { droplet: id, attempt: answered, indices, outcome } = placement;
        let Some(app) = self.apps.get_mut(&id) else { return };
        let own_timeout = app.desired().and_then(|desired| desired.start_timeout());
        let (mut refused, mut missed) = (0, 0);
        let lanes = indices.into_iter().flat_map(|it| [(Lane::Current, it), (Lane::Outgoing, it)]);
        for (lane, index) in lanes {
            let slot = app.slots_mut(lane).and_then(|slots| slots.get_mut(&index));
            let Some(need) = slot.and_then(|slot| slot.need.as_mut()) else { continue };
            let Step::Asked { attempt, advertisements_seen, .. } = &need.step else { continue };
            if *attempt != answered {
                continue;
            }
            need.step = match outcome.clone() {
                Outcome::Placed(agent) => {
                    // Our agents report a start as they accept it.
                    let ours = self.agents.contains(&agent);
                    let usual =
                        if ours { self.config.agent_timeout } else { self.config.start_timeout };
                    Step::Placed { agent, until: now + own_timeout.unwrap_or(usual) }
                }
                Outcome::NoRoom(why) => {
                    missed = self.starts.advertisements_seen - advertisements_seen;
                    refused += 1;
                    Step::Blocked { why, until: now + NO_ROOM_RETRY }
                }
            };
        }
        if let (Outcome::NoRoom(why), 1..) = (outcome, refused) {
            // Nothing was started, so the next crash still finds a full burst.
            self.starts.tokens.refund(refused);
            let news = block_alike(app, &why, now + NO_ROOM_RETRY);
            for advertisement in
                self.starts.recent_advertisements.iter().rev().take(missed as usize)
            {
                unblock(app, &mut advertisement.clone());
            }
            if let Some(indices) = news {
                let what = Happening::Waiting { indices, why: Wait::Room(why) };
                self.record(now, Event { app: Some(id.clone()), ..Event::new(now, what) });
            }
        }
        self.dirty.insert(id);
    }

    pub(crate) fn on_advertisement(&mut self, advertisement: Advertisement) {
        let mut room = advertisement.clone();
        for id in &self.starts.wanting_room {
            // When room is short, many apps wait and most advertisements are of full agents.
            if room.is_full() {
                break;
            }
            if self.apps.get_mut(id).is_some_and(|app| unblock(app, &mut room)) {
                self.dirty.insert(id.clone());
            }
        }
        self.starts.advertisements_seen += 1;
        self.starts.recent_advertisements.push_back(advertisement);
        if self.starts.recent_advertisements.len() > ADVERTISEMENTS_KEPT {
            self.starts.recent_advertisements.pop_front();
        }
    }
}

/// Where one index finds no room the app's others will find none, so they wait with it and are not
/// asked for one by one. Gives how many wait, if that they wait for this reason is news.
fn block_alike(app: &mut Tracked, why: &NoRoom, until: Time) -> Option<u32> {
    let is_general = !why
        .agents
        .iter()
        .any(|(cause, _)| matches!(cause, Refusal::StillStopping | Refusal::MovingAway));
    let (mut waiting, mut is_news) = (0, true);
    for (_, need) in app.needs_mut() {
        is_news &= need.told_no_room.as_ref() != Some(why);
        let is_alike = match &need.step {
            // An agent may be holding room for one that has just crashed there.
            Step::Queued => is_general && need.prefer.is_none(),
            Step::Blocked { why: own, .. } => is_general || own == why,
            _ => false,
        };
        if is_alike {
            need.step = Step::Blocked { why: why.clone(), until };
            need.told_no_room = Some(why.clone());
            waiting += 1;
        }
    }
    is_news.then_some(waiting)
}

/// Queues again only as many starts as fit, so a little room does not wake a long wait.
fn unblock(app: &mut Tracked, room: &mut Advertisement) -> bool {
    let Some(needs) = app.desired().map(|desired| &desired.needs) else { return false };
    let Ok(fitting) = room.room_for(needs) else { return false };
    let needs = needs.clone();
    let blocked = app.needs_mut().filter(|(_, need)| matches!(need.step, Step::Blocked { .. }));
    for (_, need) in blocked.take(fitting as usize) {
        need.step = Step::Queued;
        room.deduct(&needs);
    }
    true
}

/// How many instances of the release each agent has, or is about to.
fn spread(instances: &[Instance], slots: &Slots, desired: &Desired) -> BTreeMap<AgentId, u32> {
    let staying = instances.iter().filter(|instance| {
        instance.is_alive() && instance.leaving.is_none() && instance.is_current(desired)
    });
    let placed = slots.values().filter_map(|slot| match &slot.need.as_ref()?.step {
        Step::Placed { agent, .. } => Some(agent),
        _ => None,
    });
    let mut counts = BTreeMap::new();
    for agent in staying.filter_map(|instance| instance.agent.as_ref()).chain(placed) {
        *counts.entry(agent.clone()).or_default() += 1;
    }
    counts
}
