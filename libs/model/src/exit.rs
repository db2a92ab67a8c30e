use std::{fmt, net::SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{Megabytes, Signal, Span, check::Finding, list, spec::ProcessName};

/// How an instance ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Exit {
    Code {
        code: i32,
    },
    Signal {
        signal: i32,
    },
    /// Its command could not be run at all.
    NotExecuted {
        error: String,
    },
    /// It was killed because it never opened its port.
    NeverReady {
        port: u16,
        after: Span,
        /// Where it listened instead.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        elsewhere: Vec<SocketAddr>,
    },
    /// It was killed because a check went on failing.
    Unhealthy(Finding),
    /// It was stopped because its post-start hook failed.
    HookFailed {
        error: String,
    },
    OutOfMemory {
        limit: Megabytes,
    },
    /// It was killed for passing a limit that the kernel does not hold it to.
    OverLimit {
        #[serde(flatten)]
        excess: Excess,
    },
    /// The end of a process other than the main one.
    Sidecar {
        name: ProcessName,
        exit: Box<Exit>,
    },
    /// It was stopped before it had a process.
    NeverStarted,
    /// Our fault or the machine's, so it does not count against the app.
    Platform {
        error: String,
    },
    /// A baseline DEA does not say, and a newer agent may say what we do not understand.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "of", rename_all = "snake_case")]
pub enum Excess {
    Disk { used: Megabytes, limit: Megabytes },
    Processes { used: u64, limit: u32 },
}

impl Exit {
    /// The number that a shell would report.
    pub fn status(&self) -> Option<i32> {
        match self {
            Exit::Code { code } => Some(*code),
            Exit::Signal { signal } => Some(signal.saturating_add(128)),
            Exit::OutOfMemory { .. } => Some(137),
            Exit::Sidecar { exit, .. } => exit.status(),
            _ => None,
        }
    }

    /// What we killed has not succeeded, whatever its status, and no sidecar succeeds for the app.
    pub fn is_success(&self) -> bool {
        *self == Exit::Code { code: 0 }
    }

    pub fn is_platform_fault(&self) -> bool {
        matches!(self, Exit::Platform { .. })
    }

    /// The same, whichever process it befell.
    pub fn cause(&self) -> &Exit {
        if let Exit::Sidecar { exit, .. } = self { exit } else { self }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Exit::Code { code } => write!(f, "exited with status {code}"),
            Exit::Signal { signal } => match Signal::numbered(*signal) {
                Some(name) => write!(f, "killed by signal {signal} ({name})"),
                None => write!(f, "killed by signal {signal}"),
            },
            Exit::NotExecuted { error } | Exit::Platform { error } => f.write_str(error),
            Exit::NeverReady { port, after, elsewhere } => {
                write!(f, "alive but not listening on $PORT ({port}) after {after}")?;
                elsewhere
                    .first()
                    .map_or(Ok(()), |_| write!(f, "; it listens on {}", list(elsewhere)))
            }
            Exit::Unhealthy(finding) => write!(f, "killed because its {finding}"),
            Exit::HookFailed { error } => write!(f, "its post-start hook failed: {error}"),
            Exit::OutOfMemory { limit } => write!(f, "out of memory: its limit is {limit}"),
            Exit::OverLimit { excess: Excess::Disk { used, limit } } => {
                write!(f, "killed for using {used} of disk: its limit is {limit}")
            }
            Exit::OverLimit { excess: Excess::Processes { used, limit } } => {
                write!(f, "killed for having {used} processes and threads: its limit is {limit}")
            }
            Exit::Sidecar { name, exit } => write!(f, "sidecar {name}: {exit}"),
            Exit::NeverStarted => f.write_str("it had not started yet"),
            Exit::Unknown => f.write_str("ended with no exit status reported"),
        }
    }
}
