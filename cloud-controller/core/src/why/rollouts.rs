//! How far a rollout has come, and what became of the last.

use upkeep_api::{Cause, Trouble};
use upkeep_model::{AppState, rollout::Stage};
use upkeep_protocol::Diagnosis;

use super::{Case, is_grave};

impl Case<'_> {
    pub(super) fn rollout(&self, seen: &Diagnosis, at_indices: &[Trouble]) -> Option<Trouble> {
        let (app, pace) = (self.app, self.app.spec.pace());
        let (release, _) = app.release.as_ref().filter(|_| app.state == AppState::Started)?;
        let Some(((from, _), rollout)) = app.outgoing().zip(app.rollout.as_ref()) else {
            return self.revert(*release);
        };
        let (wanted, go_back) = (app.spec.instance_count(), self.command("rollback"));
        let progress = format!("{} of {wanted} healthy", seen.rolled);
        let ending = match pace.auto_revert {
            true => format!("it is reverted to release {from}"),
            false => "it is halted".into(),
        };
        let by_then = seen
            .deadline
            .map(|it| format!("If it gets no further within {}, {ending}.", it.rough()));
        let trouble = match rollout.stage {
            Stage::Halted => {
                let why = self.setback.map(|(_, why)| format!(" ({why})")).unwrap_or_default();
                let what = format!("the rollout of release {release} is halted{why}");
                Trouble::new(
                    Cause::RolloutHalted,
                    what,
                    format!("Release {from} serves on, until a person acts."),
                )
                .advise("Go on with it.", self.command("retry"))
            }
            Stage::Canary if !pace.auto_promote && seen.rolled >= pace.canaries.min(wanted) => {
                let what =
                    format!("the canaries of release {release} are healthy, and await promotion");
                Trouble::new(Cause::AwaitsPromotion, what, "Nothing, until a person acts.")
                    .advise("Roll it out to the rest.", self.command("promote"))
            }
            _ if let Some((obstacle, next)) =
                at_indices.iter().find(|it| is_grave(it)).zip(by_then.as_ref()) =>
            {
                let what = format!(
                    "the rollout of release {release} is stalled at {progress}, as {}",
                    obstacle.what
                );
                Trouble::new(Cause::RolloutStalled, what, next)
            }
            _ => Trouble::new(
                Cause::RollingOut,
                format!("release {release} is being rolled out over release {from} ({progress})"),
                by_then.unwrap_or("The next indices get their turn.".into()),
            ),
        };
        let deadline = seen.deadline.filter(|_| rollout.stage != Stage::Halted);
        Some(trouble.at(deadline.map(|it| self.now + it)).advise("Call it off.", go_back))
    }

    fn revert(&self, current: u32) -> Option<Trouble> {
        let (failed, why) = self.setback.filter(|(newest, _)| *newest > current)?;
        let what = format!("release {failed} failed and was reverted to release {current} ({why})");
        let next = format!("Release {current} serves until the next push.");
        Some(
            Trouble::new(Cause::Reverted, what, next)
                .advise("Read what it printed.", self.command("logs --crashed")),
        )
    }
}
