//! Health checks and hooks: what to ask a process, and what its answer is worth.
//!
//! Kubernetes' three probes and Nomad's checks are all values of [`Check`]. A [`Monitor`] follows
//! the checks of one run of one process.

mod monitor;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::monitor::{Monitor, News};
use crate::{
    Span, excerpt,
    scalar::scalar,
    spec::{Command, Port},
};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub role: Role,
    pub probe: Probe,
    /// From the start of the process.
    pub delay: Span,
    /// It also waits until the process has opened its port.
    pub after_port: bool,
    pub period: Span,
    pub timeout: Span,
    /// How many results in a row change its status, either way.
    pub failures: u32,
    pub successes: u32,
    /// The exit codes or HTTP statuses that pass, and those that warn. Any other fails.
    pub pass: Vec<Codes>,
    pub warn: Vec<Codes>,
    /// Its status before any result. A startup check has none.
    pub initial: Option<Grade>,
    pub restart: Option<Sustained>,
    /// In place of the process's own, when this check has it killed.
    pub stop_grace: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Holds the others back until it passes, and has the process killed if it does not.
    Startup,
    /// Has the process killed.
    Liveness,
    /// Decides whether the instance gets traffic.
    Readiness,
}

/// Kills by how long a check has been failing, and not by how often. A count and a duration part
/// ways when probes are slow, or when the grace ends between two of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sustained {
    /// From the start of the process.
    pub grace: Span,
    pub duration: Span,
    pub ignore_warnings: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Exec(Command),
    Tcp(Endpoint),
    Http(Endpoint, HttpRequest),
    /// With the service's name, which is empty for the whole server.
    Grpc(Endpoint, String),
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// The agent's own address, unless given.
    pub host: Option<String>,
    pub port: Port,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpRequest {
    pub tls: bool,
    /// Check certificates against the system's roots and the target's host, after a redirect too.
    pub verify_tls: bool,
    pub method: String,
    /// Starts with `/` and may hold a query.
    pub path: String,
    /// Each replaces the default of its name; an empty value only removes that.
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    /// With none, the hook only lets `time` pass.
    pub probe: Option<Probe>,
    /// The longest that the probe may take.
    pub time: Span,
}

/// What one run of a probe saw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// A connection was made, or a gRPC service is serving.
    Fine,
    Exited {
        code: i32,
        output: String,
    },
    Answered {
        status: u16,
        body: String,
    },
    Failed(String),
    /// With what it had printed by then.
    TimedOut(String),
    /// The agent could not carry it out, which says nothing about the app.
    Unknown(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Pass,
    /// Good enough for traffic and for a count of failures, but not for [`Sustained`].
    Warn,
    Fail,
}

/// A check that does not pass, in its own words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub role: Role,
    pub probe: String,
    /// `None` if it could not be carried out.
    pub grade: Option<Grade>,
    pub times: u32,
    pub output: String,
}

/// `429`, or `200-299`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codes(pub u16, pub u16);

impl Check {
    /// About how long a process may fail it before that has it killed. `None` if it never does.
    pub fn patience(&self) -> Option<Span> {
        let by_count =
            (self.role != Role::Readiness).then(|| self.delay + self.period * self.failures);
        by_count.into_iter().chain(self.restart.map(|it| it.grace + it.duration)).min()
    }

    /// `None` for a reading that counts neither way.
    pub fn grade(&self, reading: &Reading) -> Option<Grade> {
        let code = match *reading {
            Reading::Fine => return Some(Grade::Pass),
            Reading::Failed(_) | Reading::TimedOut(_) => return Some(Grade::Fail),
            Reading::Unknown(_) => return None,
            Reading::Exited { code, .. } => code,
            Reading::Answered { status, .. } => status.into(),
        };
        let is_in =
            |list: &[Codes]| list.iter().any(|it| (it.0.into()..=it.1.into()).contains(&code));
        Some(match (is_in(&self.warn), is_in(&self.pass)) {
            (true, _) => Grade::Warn,
            (_, true) => Grade::Pass,
            _ => Grade::Fail,
        })
    }
}

impl Hook {
    /// However long the hook took, the process keeps this much of its grace.
    const LEAST_GRACE: Span = Span::secs(2);

    /// Why it failed, if it did. Any HTTP answer will do: the request has been delivered.
    pub fn failure(&self, reading: &Reading) -> Option<String> {
        let has_worked = matches!(
            reading,
            Reading::Fine | Reading::Answered { .. } | Reading::Exited { code: 0, .. }
        );
        let probe = self.probe.as_ref().filter(|_| !has_worked)?;
        Some(format!("`{}`: {}", probe.label(), reading.describe(self.time)))
    }

    /// From the stop signal to SIGKILL, after a pre-stop hook that `took` this long.
    pub fn grace_left(grace: Span, took: Span) -> Span {
        (grace - took).max(Self::LEAST_GRACE.min(grace))
    }
}

impl Probe {
    const LABEL_CHARACTERS: usize = 60;

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Probe::Exec(_) => None,
            Probe::Tcp(at) | Probe::Http(at, _) | Probe::Grpc(at, _) => Some(at),
        }
    }

    /// Leaves out headers, query and body, which may hold credentials.
    pub fn label(&self) -> String {
        let whole = match self {
            Probe::Exec(command) => command.to_string(),
            Probe::Tcp(at) => format!("TCP {}", at.port),
            Probe::Http(_, HttpRequest { method, path, .. }) => {
                format!("{method} {}", path.split('?').next().unwrap_or_default())
            }
            Probe::Grpc(_, service) => format!("gRPC {service}"),
        };
        excerpt(&whole[..whole.floor_char_boundary(Self::LABEL_CHARACTERS)])
    }
}

impl Reading {
    pub fn map_text(mut self, change: impl FnOnce(String) -> String) -> Reading {
        if let Reading::Exited { output: text, .. }
        | Reading::Answered { body: text, .. }
        | Reading::Failed(text)
        | Reading::TimedOut(text)
        | Reading::Unknown(text) = &mut self
        {
            *text = change(std::mem::take(text));
        }
        self
    }

    fn describe(&self, timeout: Span) -> String {
        let (what, output) = match self {
            Reading::Fine => return String::new(),
            Reading::Failed(why) | Reading::Unknown(why) => return excerpt(why),
            Reading::Exited { code, output } => (format!("exit status {code}"), output),
            Reading::Answered { status, body } => (format!("HTTP {status}"), body),
            Reading::TimedOut(output) => (format!("timed out after {timeout}"), output),
        };
        match output.trim() {
            "" => what,
            output => excerpt(&format!("{what}: {output}")),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} check `{}` ", self.role, self.probe)?;
        match (self.grade, self.times) {
            (None, 0) => return f.write_str("has not answered yet"),
            (None, _) => f.write_str("could not be run"),
            (Some(Grade::Fail), ..=1) => f.write_str("failed"),
            (Some(Grade::Fail), times) => write!(f, "failed {times} times"),
            (Some(_), _) => f.write_str("warns"),
        }?;
        write!(f, ": {}", self.output)
    }
}

impl FromStr for Codes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low), Ok(high)) if low <= high && high < 1000 => Ok(Codes(low, high)),
            _ => Err(format!("{text:.40?} is not a status or a range, such as 429 or 200-299")),
        }
    }
}

impl fmt::Display for Codes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Codes(low, high) if low == high => write!(f, "{low}"),
            Codes(low, high) => write!(f, "{low}-{high}"),
        }
    }
}

scalar!(Codes);
