//! Live instances that fill no index any more.

use upkeep_api::{Cause, Trouble};
use upkeep_model::{Hold, SlotState, Time, shell_word};
use upkeep_protocol::{Advertisement, Alike, DrainProgress};

use super::{Case, concerning, restraints, words::indices};

impl Case<'_> {
    pub(super) fn leaving(&self, alike: &Alike) -> Option<Trouble> {
        let ((standing, _), instance) = (self.seen?, alike.sample.instance.as_ref()?);
        let what = |fate: &str| format!("an instance at {} {fate}", indices(alike));
        let trouble = match alike.sample.hold {
            Some(Hold::NewerThanDatabase) => restraints::database_behind("this app"),
            Some(Hold::OtherCluster) => return restraints::foreign(standing),
            Some(Hold::Paused) => return Some(self.pause(standing)),
            _ if alike.sample.state == SlotState::Stopping => {
                let grace = self.app.live_release(&instance.version).map(|it| it.main().stop_grace);
                let grace = grace.map(|span| format!(" of {span}")).unwrap_or_default();
                let next = format!(
                    "Once its requests are done it is told to stop, and killed after its stop_grace{grace}."
                );
                Trouble::new(Cause::Stopping, what("is stopping"), next)
                    .shown_by(alike.sample.condition().and_then(|it| it.concern.clone()))
            }
            // It serves on. In a rollout, its replacement's own trouble says all.
            None | Some(Hold::AwaitsTurn | Hold::ReplacementNotReady) => {
                let offer =
                    self.offers.iter().find(|it| Some(&it.id) == instance.agent.as_ref())?;
                let drain = drain(self.now, offer)?;
                Trouble { what: format!("{}, and {}", what("has to move"), drain.what), ..drain }
            }
            Some(hold) => {
                Trouble::new(Cause::Stopping, what(&format!("is {hold}")), "It is stopped then.")
            }
        };
        Some(concerning(alike, trouble))
    }
}

pub fn drain(now: Time, offer: &Advertisement) -> Option<Trouble> {
    let DrainProgress::Remaining(remaining) = offer.upkeep.as_ref()?.drain? else { return None };
    let next = format!(
        "Each instance there serves until its replacement is ready. In {} the rest are stopped all the same.",
        remaining.rough()
    );
    let trouble = Trouble::new(Cause::Draining, format!("{} is draining", offer.id), next)
        .at(now + remaining)
        .advise(
            "To keep them there, end the drain.",
            format!("upkeep undrain {}", shell_word(&offer.id)),
        );
    Some(trouble)
}
