//! Ids. They are opaque text on the wire, and are checked once, here, so that they are safe in a
//! subject, a log line or a terminal from then on.

use std::fmt;

use ecow::EcoString;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use crate::scalar::checked_text;

const MAX_ID_BYTES: usize = 128;

fn opaque(text: &str) -> Result<(), String> {
    if text.is_empty() || text.len() > MAX_ID_BYTES {
        Err(format!("an id has 1 to {MAX_ID_BYTES} bytes, not {}", text.len()))
    } else if text.contains(char::is_control) {
        Err(format!("{text:?} has a control character"))
    } else {
        Ok(())
    }
}

/// For ids that become one token of a bus subject.
fn token(text: &str) -> Result<(), String> {
    opaque(text)?;
    match text.chars().find(|c| c.is_whitespace() || ".*>".contains(*c)) {
        Some(bad) => Err(format!("{text:?} cannot be part of a bus subject: it has {bad:?}")),
        None => Ok(()),
    }
}

fn digest(text: &str) -> Result<(), String> {
    let is_hex = text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    if is_hex && matches!(text.len(), 40 | 64) {
        Ok(())
    } else {
        Err("a digest has 40 (SHA-1) or 64 (SHA-256) lower-case hex digits".into())
    }
}

checked_text!(
    /// Never reused. Ours are the decimal row ids of Postgres, which are short enough to be held
    /// inline: no allocation, and no pointer to follow in a map of them.
    AppId(EcoString), opaque
);
checked_text!(
    /// One run of one index, chosen by its agent.
    InstanceId, opaque
);
checked_text!(
    /// `<package hash>-<release number>`.
    Version, opaque
);
checked_text!(
    /// Names one request to start, so that a repeat of it starts nothing.
    AttemptId, opaque
);
checked_text!(
    /// Random, made with the database. Tells a wrong or empty database from the right one.
    ClusterId, opaque
);
checked_text!(
    /// A name for what an agent must have to run an app.
    Runtime, opaque, deserialize_str
);
checked_text!(
    /// Stays the same across an agent's restarts.
    AgentId, token
);
checked_text!(
    /// Stays the same across a router's restarts.
    RouterId, opaque
);
checked_text!(
    /// A shard of the apps, with a leading manager of its own.
    Partition(EcoString), token
);
checked_text!(
    /// An app's secrets as they were at one time. Random, so it says nothing about them.
    SecretsId, digest
);
checked_text!(
    /// The hash of a package.
    Digest, digest
);

fn random_hex(rng: &mut impl Rng) -> std::sync::Arc<str> {
    format!("{:032x}", rng.random::<u128>()).into()
}

impl InstanceId {
    pub fn random(rng: &mut impl Rng) -> Self {
        Self(random_hex(rng))
    }

    /// Enough of the id for people to tell instances apart.
    pub fn short(&self) -> &str {
        &self.0[..self.0.floor_char_boundary(8)]
    }
}

impl RouterId {
    /// `router a`, `routers a, b`.
    pub fn list(routers: &[RouterId]) -> String {
        let names: Vec<_> = routers.iter().map(RouterId::as_str).collect();
        format!("router{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
    }
}

impl AttemptId {
    pub fn random(rng: &mut impl Rng) -> Self {
        Self(random_hex(rng))
    }
}

impl SecretsId {
    pub fn random(rng: &mut impl Rng) -> Self {
        Self(format!("{}{}", random_hex(rng), random_hex(rng)).into())
    }
}

impl AppId {
    pub fn from_row(id: i64) -> Self {
        Self(ecow::eco_format!("{id}"))
    }

    /// `None` for an id that no row can have, `007` included.
    pub fn row(&self) -> Option<i64> {
        self.0.parse().ok().filter(|&id| Self::from_row(id) == *self)
    }
}

impl Version {
    pub fn new(package: &Digest, release: u32) -> Self {
        Self(format!("{package}-{release}").into())
    }

    pub fn release(&self) -> Option<u32> {
        self.0.rsplit_once('-')?.1.parse().ok()
    }
}

impl Digest {
    pub(crate) fn blank() -> Self {
        Self("0".repeat(40).into())
    }
}

impl Runtime {
    /// What the bus calls the runtime of an app that needs none.
    pub const ANY: &str = "any";

    /// `python3.11` is a version of `python3` and of `python`, and `node20` is none of `node2`.
    pub fn is_version_of(&self, family: &Runtime) -> bool {
        let is_numbered = family.0.ends_with(|c: char| c.is_ascii_digit());
        self.0.strip_prefix(&*family.0).is_some_and(|rest| {
            rest.starts_with(|c: char| if is_numbered { c == '.' } else { c.is_ascii_digit() })
        })
    }
}

impl Default for Partition {
    fn default() -> Self {
        Self("default".into())
    }
}

/// Which copy of an app, from 0.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
#[serde(try_from = "i64")]
pub struct Index(pub u32);

impl Index {
    /// Far above any app's size: up to here an index is surplus, beyond it nonsense.
    const MAX: u32 = 1_000_000;
}

impl TryFrom<i64> for Index {
    type Error = String;

    fn try_from(index: i64) -> Result<Self, String> {
        match u32::try_from(index) {
            Ok(index) if index <= Self::MAX => Ok(Self(index)),
            _ => Err(format!("{index} is not an index (0 to {})", Self::MAX)),
        }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Rises with each new leader of a partition. Whoever has seen one refuses all lower ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u32);

/// Rises with each change to what an app should run, which a retry or a pause is not. Instances carry
/// the one that they were started under, which is how a database that has gone back in time is found
/// out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub i64);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::from_json;

    #[test]
    fn a_number_and_its_text_are_the_same_app() {
        assert_eq!(from_json::<AppId>(b"42"), from_json::<AppId>(br#""42""#));
        assert_eq!(AppId::from_row(42).row(), Some(42));
        assert_eq!("042".parse::<AppId>().unwrap().row(), None);
    }

    #[test]
    fn ids_cannot_reach_other_subjects_or_the_terminal() {
        for bad in ["", "a.b", "*", ">", "a b", "a\r\nPUB x", "\u{1b}[2J", &"x".repeat(129)] {
            assert!(bad.parse::<AgentId>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_runtime_is_a_version_only_of_its_own_family() {
        for (exact, family, is) in [
            ("python3.11", "python3", true),
            ("python3.11", "python", true),
            ("python3.11", "python3.1", false),
            ("node20", "node", true),
            ("node20", "node2", false),
            ("nodejs", "node", false),
        ] {
            let exact: Runtime = exact.parse().unwrap();
            assert_eq!(exact.is_version_of(&family.parse().unwrap()), is, "{exact} of {family}");
        }
    }

    #[test]
    fn absurd_indices_are_refused() {
        for bad in ["-1", "1099511627776", "1.5", "\"0\""] {
            assert!(from_json::<Index>(bad.as_bytes()).is_err(), "{bad}");
        }
        assert_eq!(from_json(b"9999"), Ok(Index(9999)));
    }
}
