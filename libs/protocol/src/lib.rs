//! The bus protocol: Cloud Foundry's subjects and payloads, and our additions to them.
//!
//! Everything we add to a baseline message is optional, and most of it sits under one `upkeep`
//! key, whose presence is how a receiver tells our daemons from a baseline sender or a person.

mod command;
mod diagnosis;
mod draining;
mod managers;
mod message;
mod one_off;
mod placement;
mod query;
mod report;
mod role;
mod routing;
pub mod subject;

pub use command::*;
pub use diagnosis::*;
pub use draining::*;
pub use managers::*;
pub use message::{Answer, Message, Rejection, ToAgent};
pub use one_off::*;
pub use placement::*;
pub use query::*;
pub use report::*;
pub use role::{Permissions, Role};
pub use routing::*;

/// The only framework: apps bring their own command.
pub const FRAMEWORK: &str = "standalone";
pub const ANY_RUNTIME: &str = upkeep_model::Runtime::ANY;

/// The baseline writes `null` and leaves a key out interchangeably.
fn null_as_default<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    Ok(<Option<T> as serde::Deserialize>::deserialize(input)?.unwrap_or_default())
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// The baseline controller writes app ids as JSON numbers.
fn as_number<S: serde::Serializer>(app: &upkeep_model::AppId, out: S) -> Result<S::Ok, S::Error> {
    match app.row() {
        Some(number) => out.serialize_i64(number),
        None => out.serialize_str(app.as_str()),
    }
}

/// Unix seconds on the sender's clock: a label, never an input to a decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(from = "f64")]
pub struct Seconds(pub i64);

impl From<f64> for Seconds {
    fn from(seconds: f64) -> Self {
        Seconds(seconds as i64)
    }
}

impl From<upkeep_model::Time> for Seconds {
    fn from(time: upkeep_model::Time) -> Self {
        Seconds(time.unix_seconds())
    }
}
