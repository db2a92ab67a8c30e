//! Explanations. Their text is for people, and may quote what an app printed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use upkeep_model::{AgentId, Index, InstanceId, Time, spec::AppName};
use utoipa::ToSchema;

/// The worst comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    /// No manager answers, or it has not listened for long enough.
    Unknown,
    /// Nothing serves.
    Down,
    Degraded,
    /// On its way to what is wanted, with nothing in the way.
    Changing,
    Healthy,
    /// Stopped, asleep, or done with its work.
    Idle,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Why {
    pub app: AppName,
    pub health: Health,
    /// One sentence.
    pub verdict: String,
    /// The gravest first.
    pub troubles: Vec<Trouble>,
    /// The latest, oldest first.
    pub restarts: Vec<Restart>,
    pub last_words: Option<LastWords>,
    /// The last thing that a person did to it.
    pub last_change: Option<super::Event>,
}

/// One thing that is wrong or awaited, at any number of indices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trouble {
    pub cause: Cause,
    /// The first 20. Empty if it concerns a whole app or cluster.
    pub indices: Vec<Index>,
    /// How many indices there are in all.
    pub count: u32,
    /// What is wrong, as a clause.
    pub what: String,
    pub evidence: Vec<String>,
    /// What upkeep will do, as a sentence.
    pub next: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_at: Option<Timestamp>,
    pub advice: Vec<Advice>,
}

impl Trouble {
    pub fn new(cause: Cause, what: impl Into<String>, next: impl Into<String>) -> Trouble {
        let (what, next) = (what.into(), next.into());
        let (indices, evidence, advice) = Default::default();
        Trouble { cause, indices, count: 0, what, evidence, next, next_at: None, advice }
    }

    /// The verdict has just named it.
    pub fn ends(&self, verdict: &str) -> bool {
        verdict.strip_suffix('.').is_some_and(|it| it.ends_with(&self.what))
    }

    pub fn at(self, time: impl Into<Option<Time>>) -> Trouble {
        Trouble { next_at: time.into().map(Time::timestamp), ..self }
    }

    pub fn shown_by(mut self, evidence: impl IntoIterator<Item = String>) -> Trouble {
        self.evidence.extend(evidence);
        self
    }

    pub fn advise(mut self, text: &str, command: impl Into<Option<String>>) -> Trouble {
        self.advice.push(Advice { text: text.into(), command: command.into() });
        self
    }
}

/// The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NoDatabase,
    NoManager,
    DatabaseBrake,
    SilenceBrake,
    RolloutHalted,
    RolloutStalled,
    Paused,
    Unconfirmed,
    GaveUp,
    Failed,
    NoRoom,
    KillBudget,
    NeverReady,
    BackOff,
    PlatformFault,
    AgentAway,
    AgentLost,

    Unready,
    Unstaged,

    Reverted,
    Flapping,
    StaleView,
    AwaitsPromotion,
    RollingOut,
    Draining,
    RateLimit,

    Starting,
    Stopping,
}

/// Something that a person can do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    /// As a sentence.
    pub text: String,
    /// Quoted for a POSIX shell.
    pub command: Option<String>,
}

/// The chain from the end of one instance to the recovery of its index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Restart {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub index: Index,
    pub instance: Option<InstanceId>,
    pub agent: Option<AgentId>,
    /// With the exit code or signal, or the check's own words.
    pub cause: String,
    /// The exit code, or 128 plus the signal.
    pub exit_status: Option<i32>,
    /// The last that a check said of the instance.
    pub check_output: Option<String>,
    /// The rule that was applied.
    pub rule: String,
    /// When the next attempt was, or will be, made. Null if there is none.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt: Option<Timestamp>,
    /// When the index was ready again, before any later failure.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub recovered: Option<Timestamp>,
    pub recovered_on: Option<AgentId>,
}

/// The last lines of the instance that tells most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastWords {
    pub index: Index,
    pub instance: InstanceId,
    /// At most 10, each cut to 500 characters.
    pub lines: Vec<String>,
    /// Why they cannot be read, if they cannot.
    pub missing: Option<String>,
}

/// For a user who is no admin, only what concerns their apps.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterWhy {
    pub health: Health,
    pub verdict: String,
    /// What concerns all apps.
    pub troubles: Vec<Trouble>,
    /// Agents that several recent failures have in common.
    pub suspects: Vec<Suspect>,
    /// The worst first, and at most 20.
    pub apps: Vec<AppVerdict>,
    /// How many apps are in trouble, in all.
    pub troubled_apps: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Suspect {
    pub agent: AgentId,
    /// One sentence.
    pub what: String,
    /// The first 20.
    pub apps: Vec<String>,
    pub advice: Vec<Advice>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppVerdict {
    pub app: AppName,
    pub health: Health,
    pub verdict: String,
    /// What upkeep will do about its gravest trouble.
    pub next: Option<String>,
}
