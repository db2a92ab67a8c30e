//! The picture of one app: what is wanted, what runs, and what is owed.

use std::{collections::BTreeMap, num::NonZeroU32};

use upkeep_model::{
    AgentId, AttemptId, Desired, Exit, Hold, Index, InstanceId, NoRoom, Penalty, Revision,
    SlotRecord, StartReason, Time, Version, Wait, restart::History,
};
use upkeep_protocol::{Condition, ExitReason, Fallback, Seconds};

use crate::{Census, Stored, mentions::Mention, outage::Outage, rollout::Progress};

/// Boxed, as a map makes room for eleven at once.
pub type Slots = BTreeMap<Index, Box<Slot>>;

#[derive(Default)]
pub struct Tracked {
    /// `None` until the database has answered.
    pub stored: Option<Stored>,
    /// Sorted by index, then id.
    pub instances: Vec<Instance>,
    /// Only the indices with something to remember. A healthy fleet has none.
    pub slots: Slots,
    /// While the current release has yet to prove healthy.
    pub progress: Option<Box<Progress>>,
    pub census: Census,
    pub ahead: Option<Box<Ahead>>,
    /// The database has shown its row since the sweep last began.
    pub is_attested: bool,
}

/// The app's instances were started under a revision that we have not read. Either we are a moment
/// behind, or the database has gone back in time.
#[derive(Default)]
pub struct Ahead {
    pub revision: Revision,
    pub release: u32,
    /// How often the app has been read since, and found no newer.
    pub reads: u8,
    pub is_reading: bool,
    pub told: bool,
}

impl Ahead {
    /// The first read may have begun before the change that we are looking for.
    const READS_TO_CONFIRM: u8 = 2;

    pub fn is_confirmed(&self) -> bool {
        self.reads >= Self::READS_TO_CONFIRM
    }
}

pub struct Instance {
    pub id: InstanceId,
    pub index: Index,
    pub version: Version,
    pub agent: Option<AgentId>,
    pub sender: Sender,
    pub on_prod_agent: bool,
    pub life: Life,
    pub leaving: Option<ExitReason>,
    /// When we first saw it in this state.
    pub since: Time,
    pub pid: Option<NonZeroU32>,
    pub port: Option<u16>,
    pub fate: Fate,
}

// Most of the manager's memory is these.
const _: () = assert!(size_of::<Instance>() <= 120);

#[derive(Clone, PartialEq, Eq)]
pub enum Sender {
    /// It is alive for as long as its agent is.
    Ours,
    /// One of our agents, but of another database: its app ids are not ours.
    OtherCluster,
    /// It is alive for as long as heartbeats mention it.
    Baseline(Mention),
}

pub enum Life {
    Starting(Option<Box<Health>>),
    Running(Option<Box<Health>>),
    /// Kept for as long as the agent keeps the remains, so that the crash counts once.
    Crashed(Box<Crash>),
    /// Kept until the rules have drawn the consequences.
    Gone(Box<Departure>),
}

pub struct Crash {
    pub exit: Exit,
    pub at: Seconds,
    pub judged: bool,
    /// False for remains of unknown age, which may have been replaced long ago.
    pub is_news: bool,
    pub fallback: Option<Fallback>,
    /// Its agent has not had the verdict, though one was given.
    pub verdict_is_owed: bool,
    /// When its agent was last told that no restart is needed.
    pub called_off_at: Option<Time>,
}

/// Only an instance with something out of the ordinary about it has this.
pub struct Health {
    pub condition: Condition,
    pub heard: Time,
    pub plea: Option<Plea>,
    /// When it was last cleared to launch.
    pub cleared_at: Option<Time>,
}

/// Its agent asks whether it may kill it.
#[derive(Clone, Copy)]
pub struct Plea {
    pub since: Time,
    pub answer: Option<(Answer, Time)>,
    pub told_held: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Kill,
    Hold,
}

pub struct Departure {
    pub why: StartReason,
    /// If it was seen to stop, and not merely lost.
    pub exit: Option<Exit>,
}

/// What we have decided about a live instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Keep,
    Held(Hold),
    StopSent {
        at: Time,
        /// The app has changed since, and a controller drops a stop that was decided before that.
        is_outdated: bool,
    },
}

#[derive(Default)]
pub struct Slot {
    pub history: History,
    /// Faults of the platform since an instance was last ready.
    pub faults: u32,
    pub need: Option<Need>,
    pub outage: Option<Outage>,
    /// Since when it has counted against the kill budget.
    pub charged_at: Option<Time>,
}

/// A start that is owed, until an instance is heard at the index.
pub struct Need {
    pub why: StartReason,
    pub step: Step,
    pub prefer: Option<AgentId>,
    pub avoid: Vec<AgentId>,
    pub flapping: bool,
    /// Asking again is not news, so these keep the events to one of each.
    pub told_starting: bool,
    pub told_unanswered: bool,
    pub told_no_room: Option<NoRoom>,
}

#[derive(Clone, PartialEq)]
pub enum Step {
    Penalised(Penalty),
    /// After faults of the platform, which must not spin either.
    Paused {
        until: Time,
    },
    /// The last copy may still run there.
    Unconfirmed(AgentId),
    Queued,
    Asked {
        attempt: AttemptId,
        advertisements_seen: u64,
        until: Time,
    },
    Placed {
        agent: AgentId,
        until: Time,
    },
    Blocked {
        why: NoRoom,
        until: Time,
    },
}

impl Tracked {
    pub fn desired(&self) -> Option<&Desired> {
        self.stored.as_ref()?.desired()
    }

    pub fn position(&self, index: Index, id: &InstanceId) -> Result<usize, usize> {
        self.instances.binary_search_by(|other| (other.index, &other.id).cmp(&(index, id)))
    }

    pub fn fall_behind(&mut self, revision: Revision, release: Option<u32>) {
        let ahead = self.ahead.get_or_insert_default();
        ahead.told &= ahead.revision >= revision;
        (ahead.revision, ahead.release) =
            (ahead.revision.max(revision), ahead.release.max(release.unwrap_or(0)));
    }

    /// The database itself says so, as an earlier leader told it to.
    pub fn stay_behind(&mut self, stored: Revision) {
        self.fall_behind(Revision(stored.0 + 1), None);
        self.ahead.iter_mut().for_each(|ahead| ahead.reads = Ahead::READS_TO_CONFIRM);
    }

    /// What keeps a start that is due from being sent, if anything does.
    pub fn restraint(&self, need: &Need, all_paused: bool) -> Option<Wait> {
        let is_paused = all_paused || self.desired().is_some_and(|desired| desired.paused);
        match self.ahead {
            Some(_) => Some(Wait::DatabaseBehind),
            None => (is_paused && need.why.is_healing()).then_some(Wait::Paused),
        }
    }

    pub fn needs(&self) -> impl Iterator<Item = &Need> {
        self.all_slots().filter_map(|(_, slot)| slot.need.as_ref())
    }

    pub fn needs_mut(&mut self) -> impl Iterator<Item = (Index, &mut Need)> {
        self.all_slots_mut().filter_map(|(index, slot)| Some((*index, slot.need.as_mut()?)))
    }
}

pub fn slot_at(slots: &Slots, index: Index) -> Option<&Slot> {
    slots.get(&index).map(Box::as_ref)
}

pub fn at_index(mut instances: &[Instance], index: Index) -> &[Instance] {
    take_index(&mut instances, index)
}

/// Moves `rest` past them, so that a walk over rising indices needs no search.
pub fn take_index<'a>(rest: &mut &'a [Instance], index: Index) -> &'a [Instance] {
    if rest.first().is_some_and(|first| first.index < index) {
        *rest = &rest[rest.partition_point(|other| other.index < index)..];
    }
    let copies;
    (copies, *rest) = rest.split_at(rest.iter().take_while(|it| it.index == index).count());
    copies
}

/// The instance that fills an index, out of all that are at it.
///
/// A copy that was told to stop never wins against one that was not, or both could go. The last
/// tie-break is the id, on which any two leaders agree.
pub fn keeper<'a>(copies: &'a [Instance], desired: &Desired) -> Option<&'a Instance> {
    if let [only] = copies {
        return only.can_fill(desired).then_some(only);
    }
    copies.iter().filter(|copy| copy.can_fill(desired)).min_by_key(|copy| {
        let stop_sent = matches!(copy.fate, Fate::StopSent { .. });
        (
            stop_sent,
            !copy.is_ready(),
            copy.has(|it| it.uncleared),
            copy.sender != Sender::Ours,
            &copy.id,
        )
    })
}

impl Instance {
    pub fn is_alive(&self) -> bool {
        matches!(self.life, Life::Starting(_) | Life::Running(_))
    }

    /// It is ready, and no stop of ours is on its way to it.
    pub fn serves_on(&self) -> bool {
        self.is_ready() && !matches!(self.fate, Fate::StopSent { .. })
    }

    /// It serves for an earlier release, and a start at its index would have it stopped.
    pub fn would_make_way(&self, desired: &Desired) -> bool {
        desired.stops_first()
            && self.serves_on()
            && self.sender == Sender::Ours
            && self.leaving.is_none()
            && !self.is_current(desired)
    }

    pub fn health(&self) -> Option<&Health> {
        let (Life::Starting(health) | Life::Running(health)) = &self.life else { return None };
        health.as_deref()
    }

    pub fn health_mut(&mut self) -> Option<&mut Health> {
        let (Life::Starting(health) | Life::Running(health)) = &mut self.life else { return None };
        health.as_deref_mut()
    }

    pub fn has(&self, test: impl Fn(&Condition) -> bool) -> bool {
        self.health().is_some_and(|health| test(&health.condition))
    }

    /// Its agent is already ending it.
    pub fn is_stopping(&self) -> bool {
        self.leaving.is_some_and(|reason| reason != ExitReason::DeaEvacuation)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.life, Life::Running(_)) && !self.is_stopping()
    }

    pub fn is_current(&self, desired: &Desired) -> bool {
        self.sender != Sender::OtherCluster
            && desired.version.as_ref() == Some(&self.version)
            && desired.wants(self.index)
    }

    pub fn is_misplaced(&self, desired: &Desired) -> bool {
        self.on_prod_agent && !desired.needs.prod
    }

    fn can_fill(&self, desired: &Desired) -> bool {
        self.is_alive()
            && self.leaving.is_none()
            && self.is_current(desired)
            && !self.is_misplaced(desired)
    }

    pub fn is_reported_by(&self, agent: &AgentId) -> bool {
        self.mention().is_none() && self.agent.as_ref() == Some(agent)
    }

    /// Only a baseline sender's instance has one.
    pub fn mention(&self) -> Option<&Mention> {
        if let Sender::Baseline(mention) = &self.sender { Some(mention) } else { None }
    }

    /// From now on, no repeat of an earlier heartbeat speaks for it unread.
    pub fn mention_alone(&mut self, at: Time) {
        self.sender = Sender::Baseline(Mention::new(at));
    }

    pub fn depart(&mut self, why: StartReason, exit: Option<Exit>) {
        self.life = Life::Gone(Box::new(Departure { why, exit }));
    }
}

impl Slot {
    pub fn owe(&mut self, now: Time, why: StartReason) -> &mut Need {
        self.outage.get_or_insert(Outage::begin(now, &why));
        self.need.insert(Need {
            why,
            step: Step::Queued,
            prefer: None,
            avoid: Vec::new(),
            flapping: false,
            told_starting: false,
            told_unanswered: false,
            told_no_room: None,
        })
    }

    pub fn penalty(&self) -> Option<Penalty> {
        match self.need.as_ref()?.step {
            Step::Penalised(penalty) => Some(penalty),
            _ => None,
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.penalty() == Some(Penalty::Succeeded)
    }

    pub fn is_finished(&self) -> bool {
        self.penalty().is_some_and(Penalty::is_final)
    }

    pub fn has_record(&self) -> bool {
        self.history.failures() > 0 || self.penalty().is_some()
    }

    /// Starts nothing, for now or for good.
    pub fn penalise(&mut self, penalty: Penalty) {
        if let Some(need) = &mut self.need {
            (need.step, need.flapping) = (Step::Penalised(penalty), penalty.is_flapping());
        }
        // Finished work is not an outage.
        self.outage.take_if(|_| penalty.is_final());
    }

    /// What the database should hold for this slot.
    pub fn record(&self, desired: &Desired) -> Option<SlotRecord> {
        let version = desired.version.clone().filter(|_| self.has_record())?;
        let (history, penalty) = (self.history.clone(), self.penalty());
        let avoid = self.need.as_ref().map(|need| need.avoid.clone()).unwrap_or_default();
        let (retries, generation) = (desired.retries, desired.generation);
        Some(SlotRecord { version, retries, generation, history, penalty, avoid })
    }
}

impl Crash {
    pub fn new(exit: Exit, at: Seconds, fallback: Option<Fallback>) -> Crash {
        Crash {
            exit,
            at,
            judged: false,
            is_news: true,
            fallback,
            verdict_is_owed: false,
            called_off_at: None,
        }
    }
}

impl Step {
    /// When the start joins the queue by itself.
    pub fn deadline(&self) -> Option<Time> {
        match self {
            Step::Penalised(penalty) => penalty.ends_at(),
            Step::Paused { until }
            | Step::Asked { until, .. }
            | Step::Placed { until, .. }
            | Step::Blocked { until, .. } => Some(*until),
            Step::Queued | Step::Unconfirmed(_) => None,
        }
    }
}
