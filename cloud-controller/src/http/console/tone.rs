//! How a state looks. Each tone has a shape as well as a colour.

use maud::{Markup, html};
use upkeep_api::{AgentState, Health, ReleaseState};
use upkeep_model::SlotState;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Good,
    Quiet,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Tone::Bad => "bad",
            Tone::Warn => "warn",
            Tone::Busy => "busy",
            Tone::Good => "good",
            Tone::Quiet => "quiet",
        }
    }

    pub fn mark(self) -> Markup {
        html! { i class={ "mark " (self.class()) } {} }
    }

    pub fn label(self, text: &str) -> Markup {
        html! { span class={ "state " (self.class()) } { (self.mark()) (text) } }
    }
}

/// A state in its own word and tone.
pub fn state(state: impl Into<Tone> + ToString) -> Markup {
    let word = state.to_string().to_lowercase();
    state.into().label(&word)
}

impl From<Health> for Tone {
    fn from(health: Health) -> Tone {
        match health {
            Health::Down => Tone::Bad,
            Health::Degraded | Health::Unknown => Tone::Warn,
            Health::Changing => Tone::Busy,
            Health::Healthy => Tone::Good,
            Health::Idle => Tone::Quiet,
        }
    }
}

impl From<SlotState> for Tone {
    fn from(state: SlotState) -> Tone {
        match state {
            SlotState::Down | SlotState::Flapping | SlotState::Failed => Tone::Bad,
            SlotState::Unready | SlotState::Restarting => Tone::Warn,
            SlotState::Starting => Tone::Busy,
            SlotState::Running => Tone::Good,
            SlotState::Stopping | SlotState::Succeeded => Tone::Quiet,
        }
    }
}

impl From<AgentState> for Tone {
    fn from(state: AgentState) -> Tone {
        match state {
            AgentState::Lost => Tone::Bad,
            AgentState::Leaving => Tone::Warn,
            AgentState::Draining => Tone::Busy,
            AgentState::Live | AgentState::Baseline => Tone::Good,
            AgentState::Drained | AgentState::Left => Tone::Quiet,
        }
    }
}

impl From<ReleaseState> for Tone {
    fn from(state: ReleaseState) -> Tone {
        match state {
            ReleaseState::Failed => Tone::Bad,
            ReleaseState::Incoming => Tone::Busy,
            ReleaseState::Current | ReleaseState::Outgoing => Tone::Good,
            ReleaseState::Retired | ReleaseState::Abandoned => Tone::Quiet,
        }
    }
}
