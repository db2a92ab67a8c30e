//! `upkeep status`, and the commands with which an operator holds healing back or lets it go on.

use std::time::Duration;

use upkeep_api::{App, Brake, Done, Status};
use upkeep_model::{AgentId, Span, count, list, spec::AppName};

use crate::{
    client::{Client, agent_path},
    output::{self, Format, confirm, note, say},
};

const PAUSE_CHECKS: usize = 100;
const PAUSE_CHECK_PERIOD: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct PauseArgs {
    /// [default: every app]
    name: Option<AppName>,
    /// The same as naming no app
    #[arg(long, conflicts_with = "name")]
    all: bool,
}

#[derive(clap::Subcommand)]
pub enum BrakeCommand {
    /// Let the manager do what a brake holds back
    Release {
        /// `silence` replaces what the silent agents run. `database` stops or replaces all that
        /// the database does not account for
        #[arg(value_parser = brake)]
        brake: Brake,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct DeadArgs {
    agent: AgentId,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

fn brake(text: &str) -> Result<Brake, &'static str> {
    text.parse().map_err(|_| "the brakes are silence and database")
}

pub async fn status(format: Format) -> anyhow::Result<()> {
    let status: Status = Client::current()?.get("/status").send().await?;
    if format.json {
        return output::json(&status);
    }
    let agents = count(status.agents, "agent");
    say(match status.epoch {
        Some(epoch) => format!(
            "A manager leads partition {} in epoch {epoch}, with {agents}.",
            status.partition
        ),
        None => format!(
            "No manager leads partition {}, so agents restart crashes by themselves. It has {agents}.",
            status.partition
        ),
    })?;
    for agent in &status.drains {
        say(format_args!("Agent {} is {}.", agent.id, super::draining::state(agent)))?;
    }
    let restraints = restraints(&status);
    if restraints.is_empty() && status.epoch.is_some() {
        say("Nothing holds healing back.")?;
    }
    Ok(restraints.iter().try_for_each(say)?)
}

/// Each with the way out of it.
fn restraints(it: &Status) -> Vec<String> {
    let silence = it.silent_agents.zip(it.silence_remaining_ms).map(|(silent, remaining)| {
        format!(
            "Brake (silence): {silent} of the agents are silent, which is more likely the network than their death. What they run is replaced bit by bit, beginning in {}.\n  To replace it all now: upkeep brake release silence",
            Span::millis(remaining).rough()
        )
    });
    let release = "To have the database's way: upkeep brake release database";
    let all = [
        (!it.trusts_its_view).then(|| "The manager has not heard the bus for long enough to call anything missing.".into()),
        silence,
        listed(&it.foreign_agents).map(|agents| format!("Brake (database): these agents belong to another database, and their apps are left alone: {agents}.\n  Is database_url right? {release}")),
        listed(&it.newer_apps).map(|apps| format!("Brake (database): these apps run newer than the database has them, and are left alone: {apps}.\n  Was it restored? Push each again. {release}")),
        listed(&it.unconfirmed_agents).map(|agents| format!("An at_most_one app may still run on these silent agents: {agents}.\n  If a machine is surely down: upkeep declare-dead AGENT")),
        it.paused.then(|| "All healing is paused.\n  To go on: upkeep resume".into()),
        listed(&it.paused_apps).map(|apps| format!("Healing is paused for {apps}.\n  To go on: upkeep resume APP")),
    ];
    all.into_iter().flatten().collect()
}

fn listed(items: &[impl ToString]) -> Option<String> {
    (!items.is_empty()).then(|| list(items))
}

pub async fn set_paused(PauseArgs { name, .. }: PauseArgs, paused: bool) -> anyhow::Result<()> {
    let (client, verb) = (Client::current()?, if paused { "pause" } else { "resume" });
    match &name {
        Some(name) => drop(client.post(format_args!("/apps/{name}/{verb}")).send::<App>().await?),
        None => drop(client.post(format_args!("/{verb}")).send::<Done>().await?),
    }
    // Whoever pauses is about to do something that healing would undo.
    let has_arrived = |status: &Status| {
        paused
            == name
                .as_ref()
                .map_or(status.paused, |name| status.paused_apps.contains(&name.to_string()))
    };
    let mut seen = None;
    for _ in 0..PAUSE_CHECKS {
        seen = client.get("/status").send::<Status>().await.ok();
        if seen.as_ref().is_none_or(has_arrived) {
            break;
        }
        tokio::time::sleep(PAUSE_CHECK_PERIOD).await;
    }
    say(format_args!(
        "Healing is {verb}d for {}.",
        name.as_ref().map_or("all apps", AppName::as_str)
    ))?;
    match seen.filter(has_arrived) {
        None => note("That is stored, but no manager has confirmed it yet."),
        Some(status)
            if !paused && (status.paused || name.is_none() && !status.paused_apps.is_empty()) =>
        {
            note("Another pause is still in force: see `upkeep status`.");
        }
        Some(_) => {}
    }
    Ok(())
}

pub async fn release(BrakeCommand::Release { brake, yes }: BrakeCommand) -> anyhow::Result<()> {
    let client = Client::current()?;
    if brake == Brake::Database {
        confirm(yes, "Stop or replace all that the database does not account for?")?;
    }
    tell(client.post(format_args!("/brakes/{brake}/release")).send().await?)
}

pub async fn declare_dead(DeadArgs { agent, yes }: DeadArgs) -> anyhow::Result<()> {
    let client = Client::current()?;
    confirm(yes, format_args!("Is it certain that nothing runs on the machine of {agent}?"))?;
    tell(client.post(format_args!("{}/declare-dead", agent_path(&agent))).send().await?)
}

fn tell(Done { done }: Done) -> anyhow::Result<()> {
    Ok(say(format_args!("Done: {done}."))?)
}
