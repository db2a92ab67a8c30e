//! What a manager knows of what is wrong, in answers whose size does not grow with the fleet.

use serde::{Deserialize, Serialize};
use upkeep_model::{AppId, Index, Span, Version, rollout::Setback};

use crate::{Condition, SlotView, Tally};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Troubled {
    /// The worst first, and at most [`Troubled::LISTED`].
    pub apps: Vec<AppId>,
    pub count: u32,
}

impl Troubled {
    pub const LISTED: usize = 20;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// What the manager takes to be current, which may be a moment behind.
    pub version: Option<Version>,
    pub tally: Tally,
    /// How many indices of a rollout have been found healthy.
    pub rolled: u32,
    /// Until the rollout fails, if it gets no further.
    pub deadline: Option<Span>,
    /// The wanted indices that are not simply running.
    pub slots: Vec<Alike>,
    /// Live instances that fill no slot.
    pub extras: Vec<Alike>,
}

/// Indices with the same symptoms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alike {
    /// The one that has waited longest, or whose turn comes first.
    pub sample: SlotView,
    /// At most [`Alike::LISTED`].
    pub indices: Vec<Index>,
    pub count: u32,
    /// Their agents are silent, so this is only what was last heard.
    pub unheard: bool,
}

impl Alike {
    pub const LISTED: usize = 20;
}

impl SlotView {
    /// An instance that has run this long is past whatever ailed its index.
    pub const STEADY_AFTER: Span = Span::secs(600);

    pub fn condition(&self) -> Option<&Condition> {
        self.instance.as_ref()?.condition.as_ref()
    }

    pub fn has(&self, test: impl Fn(&Condition) -> bool) -> bool {
        self.condition().is_some_and(test)
    }

    /// Crashes of the index, and restarts in place of its instance.
    pub fn failures(&self) -> u32 {
        self.crashes.saturating_add(self.condition().map_or(0, |it| it.restarts))
    }

    /// It has an instance now, but its last few did not last.
    pub fn is_shaky(&self) -> bool {
        self.failures() >= Setback::CRASHES_THAT_FAIL
            && self.instance.as_ref().is_some_and(|it| it.age < Self::STEADY_AFTER)
    }
}
