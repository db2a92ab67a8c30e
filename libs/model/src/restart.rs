//! When to restart what has failed.
//!
//! Cloud Foundry's flapping, Kubernetes' back-off and Nomad's `restart` and `reschedule` are all
//! values of one [`Tier`], and [`Policy::judge`] is the only function that decides. The agent asks
//! it about a process, and the manager about an index. Each keeps its own [`History`].

mod jitter;

use serde::{Deserialize, Serialize};

pub use self::jitter::Jitter;
use crate::Portion;

/// How many of an app's instances may be down at once because a check had them killed. When all
/// fail together the cause is seldom in them, and killing all turns a poor service into none.
pub const USUAL_KILL_BUDGET: Portion = Portion::Percent(20);
/// A killed instance counts against that until it is ready again, but no longer than this: one that
/// never recovers must not shield the others for ever.
pub const LONGEST_CHARGE: Span = Span::secs(300);

use crate::{AgentId, Exit, InstanceId, Span, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub when: When,
    /// How the agent restarts a process inside its instance. With none, the instance ends with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place: Option<Tier>,
    /// How the manager replaces an instance that has ended.
    pub replace: Tier,
    pub moves: Moves,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    #[default]
    #[serde(alias = "Always")]
    Always,
    #[serde(alias = "OnFailure", alias = "on_failure")]
    OnFailure,
    #[serde(alias = "Never")]
    Never,
}

/// When a replacement shuns the agents on which the index has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moves {
    Never,
    Always,
    /// When a check has it killed, and the free restarts on the same agent have not helped.
    #[default]
    IfUnhealthyAgain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    InPlace,
    Replace,
}

#[derive(Clone, Copy, Debug)]
pub struct Ending<'a> {
    pub instance: &'a InstanceId,
    pub agent: Option<&'a AgentId>,
    pub exit: &'a Exit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    /// This many failures restart with no wait.
    pub free: u32,
    pub curve: Curve,
    pub base: Span,
    pub cap: Span,
    pub jitter: Jitter,
    pub memory: Memory,
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Curve {
    Constant,
    #[serde(alias = "exponential")]
    Doubling,
    Fibonacci,
}

/// When failures are forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    /// All at once, when this long has passed since the window began.
    FixedWindow(Span),
    /// All at once, after this long without a failure.
    SinceFailure(Span),
    /// All at once, after one unbroken run this long.
    SinceRestart(Span),
    /// One by one, this long after each restart; or never.
    Sliding(Option<Span>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub failures: u32,
    pub then: Then,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub enum Then {
    /// Leave it to the tier above. With none above, that is giving up.
    #[serde(rename = "replace")]
    Escalate,
    #[serde(rename = "wait")]
    WaitForWindow,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The work is done.
    Complete,
    /// It has failed, and is of the kind that is not tried again.
    Fail,
    RestartHere(Time),
    /// On another agent if there is one. The latest to have failed it comes last.
    Move {
        at: Time,
        avoid: Vec<AgentId>,
    },
    /// The instance ends, and the manager judges it.
    Escalate,
    GiveUp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    window_start: Option<Time>,
    /// Counted apart from `entries`, which keeps only the latest.
    failures: u32,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    instance: InstanceId,
    agent: Option<AgentId>,
    failed_at: Time,
    restarted_at: Time,
    /// Before jitter.
    delay: Span,
}

/// The curves need two. The rest let a new leader recognise crashes that were already counted.
const ENTRIES_KEPT: usize = 8;

impl When {
    /// `Complete` or `Fail`, for an end after which nothing is restarted.
    pub fn finality(self, exit: &Exit) -> Option<Decision> {
        match self {
            _ if exit.is_platform_fault() => None,
            When::Always => None,
            _ if exit.is_success() => Some(Decision::Complete),
            When::OnFailure => None,
            When::Never => Some(Decision::Fail),
        }
    }
}

impl Policy {
    /// For a process that is kept running for the sake of others, and must never be their end.
    pub fn of_follower(&self) -> Policy {
        let own = self.in_place.clone().filter(|tier| tier.base > Span::ZERO).unwrap_or_default();
        Policy { when: When::Always, in_place: Some(Tier { limit: None, ..own }), ..self.clone() }
    }

    /// Records an end that nobody asked for, and decides what follows. `random` is in `0..1`.
    pub fn judge(
        &self,
        level: Level,
        history: &mut History,
        ending: Ending,
        now: Time,
        random: f64,
    ) -> Decision {
        if let Some(decision) = self.when.finality(ending.exit) {
            return decision;
        }
        if level == Level::InPlace {
            // Trying these again on the same machine would change nothing.
            let is_hopeless =
                matches!(ending.exit, Exit::NotExecuted { .. } | Exit::Platform { .. });
            let tier = self.in_place.as_ref().filter(|_| !is_hopeless);
            let at = tier.and_then(|tier| tier.restart_at(history, ending, now, random));
            return at.map_or(Decision::Escalate, Decision::RestartHere);
        }
        let Some(at) = self.replace.restart_at(history, ending, now, random) else {
            return Decision::GiveUp;
        };
        let is_unhealthy_again = matches!(ending.exit.cause(), Exit::Unhealthy(_))
            && history.failures > self.replace.free.max(1);
        match self.moves {
            Moves::Never => Decision::RestartHere(at),
            Moves::IfUnhealthyAgain if !is_unhealthy_again => Decision::RestartHere(at),
            _ => Decision::Move { at, avoid: history.agents() },
        }
    }
}

impl Default for Tier {
    /// Two quick retries cover a stray crash; after that the delay spares whatever the app is
    /// failing against, and the cap keeps recovery within a minute of its cause going away.
    fn default() -> Self {
        Tier {
            free: 2,
            curve: Curve::Doubling,
            base: Span::secs(1),
            cap: Span::secs(60),
            jitter: Jitter::AroundPercent(10),
            memory: Memory::SinceFailure(Span::secs(600)),
            limit: None,
        }
    }
}

impl Tier {
    /// `None` if the tier is exhausted.
    fn restart_at(
        &self,
        history: &mut History,
        ending: Ending,
        now: Time,
        random: f64,
    ) -> Option<Time> {
        self.forget(history, now);
        let window_start = *history.window_start.get_or_insert(now);
        history.failures = history.failures.saturating_add(1);
        let delay = self.delay(history, now);
        let outlasts_window = matches!(self.memory, Memory::Sliding(Some(window))
            if !history.entries.is_empty() && delay >= window);
        let passed =
            self.limit.filter(|limit| history.failures > limit.failures || outlasts_window);
        let restart_at = match (passed.map(|limit| limit.then), self.memory) {
            (None, _) if delay == Span::ZERO => Some(now),
            (None, _) => Some(now + self.jitter.apply(delay, random)),
            (Some(Then::WaitForWindow), Memory::FixedWindow(window)) => Some(window_start + window),
            (Some(_), _) => None,
        };
        let restarted_at = restart_at.unwrap_or(now);
        let (instance, agent) = (ending.instance.clone(), ending.agent.cloned());
        // Most indices crash once, and a first push would make room for four.
        history.entries.reserve_exact(history.entries.is_empty().into());
        history.entries.push(Entry { instance, agent, failed_at: now, restarted_at, delay });
        if history.entries.len() > ENTRIES_KEPT && !matches!(self.memory, Memory::Sliding(Some(_)))
        {
            history.entries.remove(0);
        }
        restart_at
    }

    /// The first moment at which `history` no longer matters, if there is one.
    pub fn forgets_at(&self, history: &History) -> Option<Time> {
        let last = history.entries.last();
        let remembered_until = match self.memory {
            Memory::FixedWindow(window) => history.window_start? + window,
            Memory::SinceFailure(gap) => last?.failed_at + gap,
            Memory::SinceRestart(run) => last?.restarted_at + run,
            Memory::Sliding(_) => return None,
        };
        Some(remembered_until + Span::millis(1))
    }

    fn forget(&self, history: &mut History, now: Time) {
        if self.forgets_at(history).is_some_and(|at| at <= now) {
            *history = History::default();
        }
        if let Memory::Sliding(Some(window)) = self.memory {
            history.entries.retain(|entry| now.since(entry.restarted_at) < window);
            history.failures = history.entries.len() as u32;
        }
    }

    fn delay(&self, history: &History, now: Time) -> Span {
        if history.failures <= self.free {
            return Span::ZERO;
        }
        let mut waits = history.entries.iter().rev().filter(|entry| entry.delay > Span::ZERO);
        let Some(last) = waits.next() else { return self.base.min(self.cap) };
        let grown = match (self.curve, waits.next()) {
            (Curve::Doubling, _) => last.delay + last.delay,
            (Curve::Fibonacci, Some(before))
                if (before.delay, last.delay) != (self.cap, self.base) =>
            {
                before.delay + last.delay
            }
            _ => self.base,
        };
        let ran_past_cap = now.since(last.restarted_at) > self.cap;
        match self.memory {
            Memory::Sliding(_) if grown > self.cap && ran_past_cap => self.base,
            _ => grown.min(self.cap),
        }
    }
}

impl History {
    /// For a process that is placed now, which is when a fixed window opens.
    pub fn beginning(now: Time) -> History {
        History { window_start: Some(now), ..History::default() }
    }

    /// Where it has failed, each agent once and the latest last.
    pub fn agents(&self) -> Vec<AgentId> {
        let mut agents = Vec::new();
        for agent in self.entries.iter().filter_map(|entry| entry.agent.as_ref()) {
            agents.retain(|other| other != agent);
            agents.push(agent.clone());
        }
        agents
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn last_failure(&self) -> Option<Time> {
        self.entries.last().map(|entry| entry.failed_at)
    }

    /// It has all that `other` has, and more. Times would not tell: two copies of one history
    /// differ by what their clocks were rebased by.
    pub fn is_beyond(&self, other: &History) -> bool {
        match (self.entries.last(), other.entries.last()) {
            (Some(ours), Some(theirs)) if !other.has_counted(&ours.instance) => {
                self.has_counted(&theirs.instance) || ours.failed_at > theirs.failed_at
            }
            (ours, theirs) => ours.is_some() && theirs.is_none(),
        }
    }

    pub fn has_counted(&self, instance: &InstanceId) -> bool {
        self.entries.iter().any(|entry| entry.instance == *instance)
    }

    /// Its latest part, moved to another clock, which read `to` when this one read `from`.
    pub fn handed_over(&self, from: Time, to: Time) -> History {
        let entries = self.entries[self.entries.len().saturating_sub(ENTRIES_KEPT)..].to_vec();
        let mut history = History { entries, ..*self };
        history.times_mut().for_each(|time| time.0 = time.0.saturating_add(to.0 - from.0));
        history
    }

    pub(crate) fn times_mut(&mut self) -> impl Iterator<Item = &mut Time> {
        let entries = self.entries.iter_mut().flat_map(|e| [&mut e.failed_at, &mut e.restarted_at]);
        self.window_start.iter_mut().chain(entries)
    }
}

#[cfg(test)]
mod tests;
