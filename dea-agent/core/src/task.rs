//! A task is one of an instance's processes, through all its restarts in place.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use upkeep_model::{
    Exit, InstanceId, Process, Progress, Span, Time,
    check::{Monitor, Probe},
    restart::History,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId {
    pub instance: InstanceId,
    /// Its position in the release, where the main process is 0.
    pub process: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub stage: Stage,
    pub restarts: u32,
    pub(crate) last_exit: Option<Exit>,
    pub(crate) history: History,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Launching,
    Alive(Box<Run>),
    /// To be restarted.
    Waiting {
        since: Time,
        pause: Span,
    },
    Over,
}

/// One life of the process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub pid: u32,
    pub(crate) step: Step,
    pub(crate) monitor: Monitor,
    /// Why we are ending it, where that says more than the signal that we send.
    pub(crate) cause: Option<Exit>,
    /// Of the step. It starts afresh with each agent: our absence is not the process's fault.
    #[serde(skip)]
    pub(crate) deadline: Option<Time>,
    #[serde(skip)]
    pub(crate) plea: Option<Plea>,
    #[serde(skip)]
    pub(crate) sample: Option<Sample>,
    /// Where it listens, while its own port is closed.
    #[serde(skip)]
    pub(crate) elsewhere: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    PostStart,
    Serving,
    PreStop { since: Time, grace: Span },
    Signalled { grace: Span },
    Killed,
}

/// A check calls for a kill, and the manager has yet to allow it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plea {
    /// When the agent decides by itself.
    pub until: Time,
    pub told_held: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub at: Time,
    pub memory_bytes: u64,
    pub cpu_percent: f64,
    /// Of the instance's folder, whichever process this is.
    pub disk_bytes: u64,
    /// Processes and threads.
    pub threads: u64,
    /// The kernel has killed one of its processes for memory.
    pub ran_out_of_memory: bool,
}

/// Something that the shell finds out about one run of a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Errand {
    pub task: TaskId,
    /// So that a late result is not taken for one about the next run.
    pub(crate) restarts: u32,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Try the process's first port until it opens.
    OpenPort,
    Check(usize),
    PostStart,
    PreStop,
}

impl Purpose {
    /// What to run, and the timeout if the shell is to keep one. A hook's time is the core's to keep.
    pub fn probe(self, process: &Process) -> Option<(&Probe, Option<Span>)> {
        match self {
            Purpose::OpenPort => None,
            Purpose::Check(n) => process.checks.get(n).map(|it| (&it.probe, Some(it.timeout))),
            Purpose::PostStart => Some((process.post_start.as_ref()?.probe.as_ref()?, None)),
            Purpose::PreStop => Some((process.pre_stop.as_ref()?.probe.as_ref()?, None)),
        }
    }
}

impl Task {
    pub(crate) fn new(now: Time) -> Task {
        Task {
            stage: Stage::Launching,
            restarts: 0,
            last_exit: None,
            history: History::beginning(now),
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let Stage::Alive(run) = &self.stage { Some(run) } else { None }
    }

    /// It has a process, or may have by now.
    pub fn is_active(&self) -> bool {
        matches!(self.stage, Stage::Launching | Stage::Alive(_))
    }

    pub(crate) fn restart_at(&self) -> Option<Time> {
        if let Stage::Waiting { since, pause } = self.stage { Some(since + pause) } else { None }
    }

    pub(crate) fn progress(&self) -> Progress<'_> {
        match &self.last_exit {
            _ if self.run().is_some() => Progress::Alive,
            Some(exit) => Progress::Ended(exit),
            None => Progress::NeverStarted,
        }
    }

    /// The run, for as long as its checks are being made.
    pub(crate) fn serving(&self) -> Option<&Run> {
        self.run().filter(|run| run.step == Step::Serving)
    }
}
