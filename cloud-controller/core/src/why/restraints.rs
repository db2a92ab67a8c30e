//! What holds the healing of many apps back at once.

use upkeep_api::{Cause, Trouble};
use upkeep_model::{Time, list};
use upkeep_protocol::{Diagnosis, Standing};

use super::Case;

impl Case<'_> {
    /// Those that matter to the app even while nothing of it waits.
    pub(super) fn restraints(&self, standing: &Standing, seen: &Diagnosis) -> Vec<Trouble> {
        let is_behind = seen.version != self.app.version();
        let all = [
            no_leader(standing),
            silence(self.now, standing),
            standing.ahead.contains(&self.app.id).then(|| database_behind("this app")),
            (standing.paused || self.app.paused).then(|| self.pause(standing)),
            (!standing.trusts_its_view).then(|| listening(self.now, standing)),
            is_behind.then(|| Trouble {
                count: self.app.spec.instance_count(),
                ..Trouble::new(
                    Cause::StaleView,
                    "the manager has not read the app's latest change",
                    "It does so as soon as it reaches the database.",
                )
            }),
        ];
        all.into_iter().flatten().collect()
    }

    pub(super) fn pause(&self, standing: &Standing) -> Trouble {
        let trouble = match standing.paused {
            true => all_paused(),
            false => Trouble::new(Cause::Paused, "the app's healing is paused", WHILE_PAUSED),
        };
        match self.app.paused || !standing.paused {
            true => trouble.advise("Resume the app's healing.", self.command("resume")),
            false => trouble,
        }
    }
}

const WHILE_PAUSED: &str = "Nothing that fails is replaced until healing is resumed.";
const WITHOUT_A_MANAGER: &str =
    "Apps run on, and agents restart crashes by themselves. Nothing is placed or moved.";
const RESTORE_THE_MANAGER: &str =
    "Start a health manager, and check that it reaches NATS and Postgres.";

pub fn all_paused() -> Trouble {
    Trouble::new(Cause::Paused, "all healing is paused", WHILE_PAUSED)
        .advise("Resume it.", Some("upkeep resume".into()))
}

pub fn no_manager() -> Trouble {
    Trouble::new(Cause::NoManager, "no health manager answers", WITHOUT_A_MANAGER)
        .advise(RESTORE_THE_MANAGER, Some("upkeep doctor".into()))
}

pub fn no_leader(standing: &Standing) -> Option<Trouble> {
    let what = "no health manager leads".into();
    standing.epoch.is_none().then(|| Trouble { what, ..no_manager() })
}

pub fn listening(now: Time, standing: &Standing) -> Trouble {
    let what = "the manager has not heard the bus for long enough to call anything missing";
    let next = format!(
        "It trusts its view in {}, if it goes on hearing the bus.",
        standing.trusts_in.rough()
    );
    Trouble::new(Cause::StaleView, what, next)
        .at(now + standing.trusts_in)
        .shown_by(["It has just started or reconnected, or has missed a message.".into()])
        .advise("If that lasts, check NATS.", Some("upkeep doctor".into()))
}

pub fn silence(now: Time, standing: &Standing) -> Option<Trouble> {
    let silence = standing.silence.as_ref()?;
    let what = format!(
        "the silence brake is on ({} of {} agents are silent)",
        silence.silent, standing.agents
    );
    let next = format!(
        "What they run is replaced bit by bit, beginning in {}.",
        silence.remaining.rough()
    );
    let trouble = Trouble::new(Cause::SilenceBrake, what, next)
        .at(now + silence.remaining)
        .shown_by([
            "When most fall silent together, the network is a likelier cause than their death."
                .into(),
        ])
        .advise(
            "If those machines are surely down, replace it all now.",
            Some("upkeep brake release silence".into()),
        );
    Some(trouble)
}

pub fn database_behind(apps: &str) -> Trouble {
    database_brake(format!("what runs of {apps} is newer than the database"))
        .advise("If the database was restored, push again what it has lost.", None)
}

pub fn foreign(standing: &Standing) -> Option<Trouble> {
    let agents = Some(&standing.foreign_agents).filter(|all| !all.is_empty())?;
    let trouble = database_brake("some agents belong to another database".into())
        .shown_by([format!("They are {}.", list(agents))])
        .advise("Check that database_url names the right one.", None);
    Some(trouble)
}

fn database_brake(cause: String) -> Trouble {
    let next = "What the database cannot account for is left alone, until a person acts.";
    Trouble::new(Cause::DatabaseBrake, format!("the database brake is on ({cause})"), next).advise(
        "To have the database's way, and stop or replace the rest, release the brake.",
        Some("upkeep brake release database".into()),
    )
}
