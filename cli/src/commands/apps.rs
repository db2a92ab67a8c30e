//! The commands that show how things stand.

use std::collections::BTreeSet;

use upkeep_api::{Agent, App, AppDetail, AppQuery, Crash, Slot};
use upkeep_model::{Enforcement, Enforcer, Limits, Megabytes, Process, Span, spec::AppName};

use crate::{
    client::Client,
    commands::releases,
    output::{self, Format, local_time, note, or_dash, say, table},
};

pub const NO_MANAGER: &str = "No health manager answered, so what is running is not known.";

#[derive(clap::Args)]
pub struct ShowArgs {
    pub name: AppName,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Also past the first 1,000. --json always does
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn list(ListArgs { all, format }: ListArgs) -> anyhow::Result<()> {
    let enough = if all || format.json { usize::MAX } else { AppQuery::MAX_LIMIT as usize };
    let mut apps = Client::current()?.apps_up_to(enough).await?;
    apps.sort_by(|a, b| a.name.cmp(&b.name));
    if apps.iter().any(|app| app.running.is_none()) {
        note(NO_MANAGER);
    }
    if format.json {
        return output::json(&apps);
    }
    if apps.is_empty() {
        return Ok(say("No apps yet. `upkeep push` adds one.")?);
    }
    let rows = apps.iter().map(|app| {
        [
            app.name.to_string(),
            state(app),
            running(app) + &finished(app) + if app.paused { ", paused" } else { "" },
            match app.rollout.as_ref().and_then(|it| Some((it.from?, it.stage))) {
                Some((from, stage)) => format!("{from} to {} ({stage})", or_dash(app.release)),
                None => or_dash(app.release),
            },
            joined(&app.routes),
        ]
    });
    table(["NAME", "STATE", "RUNNING", "RELEASE", "ROUTES"], rows)?;
    if apps.len() >= enough {
        note(format_args!("These are the {enough} oldest. `upkeep apps --all` lists every app."));
    }
    Ok(())
}

fn state(app: &App) -> String {
    format!("{}{}", app.state, if app.asleep { " (asleep)" } else { "" })
}

fn running(app: &App) -> String {
    format!("{}/{}", app.running.map_or("?".into(), |running| running.to_string()), app.instances)
}

fn finished(app: &App) -> String {
    let counts = [(app.succeeded, "succeeded"), (app.failed, "failed")];
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!(", {count} {how}"))
        .collect()
}

/// Each limit, and what enforces it on the agents that have the app.
fn limits(detail: &AppDetail, process: &Process) -> Vec<String> {
    let by = |pick: fn(Enforcement) -> Enforcer| {
        let means =
            detail.slots.iter().filter_map(|slot| Some(pick(slot.enforcement?).to_string()));
        let means = Vec::from_iter(BTreeSet::from_iter(means));
        if means.is_empty() { String::new() } else { format!(" (by {})", means.join(" or ")) }
    };
    let Limits { memory, cpu_weight, processes, descriptors } = process.limits;
    let all = [
        memory.map(|size| format!("{size} of memory{}", by(|it| it.memory))),
        cpu_weight.map(|weight| format!("CPU weight {weight}{}", by(|it| it.cpu_weight))),
        processes.map(|count| format!("{count} processes{}", by(|it| it.processes))),
        descriptors.map(|count| format!("{count} descriptors")),
    ];
    all.into_iter().flatten().collect()
}

fn describe_processes(detail: &AppDetail) -> anyhow::Result<()> {
    let release = detail.spec.outline()?;
    for (n, process) in release.processes.iter().enumerate() {
        let mut limits = limits(detail, process);
        if n == 0 {
            if let Some(image) = &detail.spec.image {
                say(format_args!("Image    {image}"))?;
            }
            say(format_args!("Command  {}", or_dash(detail.spec.command.as_ref())))?;
            limits.extend(release.disk.map(|size| format!("{size} of disk (by sampling)")));
        } else {
            let image = process.source.image().map(|image| image.reference.to_string());
            let what: Vec<_> =
                image.into_iter().chain(process.command.iter().map(ToString::to_string)).collect();
            say(format_args!("Sidecar  {}: {}", process.name, what.join(" ")))?;
        }
        if !limits.is_empty() {
            say(format_args!("Limits   {}", joined(&limits)))?;
        }
        for check in &process.checks {
            say(format_args!(
                "Check    {} `{}`, every {}",
                check.role,
                check.probe.label(),
                check.period
            ))?;
        }
    }
    Ok(())
}

pub fn joined(items: &[impl ToString]) -> String {
    or_dash(
        Some(items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
            .filter(|all| !all.is_empty()),
    )
}

pub async fn show(args: ShowArgs) -> anyhow::Result<()> {
    let client = Client::current()?;
    let detail = client.app(&args.name).await?;
    let app = &detail.app;
    if app.running.is_none() {
        note(NO_MANAGER);
    }
    if args.format.json {
        return output::json(&detail);
    }
    say(format_args!(
        "{} (id {}) is {}, with {} running{}",
        app.name,
        app.id,
        state(app),
        running(app),
        finished(app)
    ))?;
    say(format_args!(
        "Version  {}",
        app.version.as_ref().map_or("none: not staged yet", |v| v.as_str())
    ))?;
    if let Some(rollout) = releases::describe_rollout(&detail) {
        say(format_args!("Rollout  {rollout}"))?;
    }
    say(format_args!("Routes   {}", joined(&app.routes)))?;
    if app.paused {
        say("Healing  paused")?;
    }
    let secrets = client.secrets(&app.name).await?;
    if !secrets.secrets.is_empty() {
        say(format_args!("Secrets  {}", joined(&secrets.secrets)))?;
    }
    if !secrets.bindings.is_empty() {
        say(format_args!("Bindings {}", joined(&secrets.bindings)))?;
    }
    super::secrets::pending(&app.name, &secrets).into_iter().for_each(note);
    describe_processes(&detail)?;
    let mut slots: Vec<&Slot> = detail.slots.iter().chain(&detail.extras).collect();
    slots.sort_by_key(|slot| slot.index);
    if slots.is_empty() {
        return Ok(());
    }
    say("")?;
    let rows = slots.into_iter().map(|slot| {
        [
            slot.index.to_string(),
            slot.state.to_string(),
            or_dash(slot.age_ms.map(|age| Span::millis(age).rough())),
            or_dash(slot.version.as_ref().and_then(|version| version.release())),
            or_dash(slot.instance.as_ref().map(|id| id.short())),
            or_dash(slot.agent.as_ref()),
            or_dash(slot.pid),
            or_dash(slot.port),
            slot.crashes.to_string(),
            slot.restarts.to_string(),
            slot.note.clone().unwrap_or_default(),
        ]
    });
    Ok(table(
        [
            "INDEX", "STATE", "FOR", "RELEASE", "INSTANCE", "AGENT", "PID", "PORT", "CRASHES",
            "RESTARTS", "",
        ],
        rows,
    )?)
}

pub async fn crashes(args: ShowArgs) -> anyhow::Result<()> {
    let crashes: Vec<Crash> =
        Client::current()?.get(format_args!("/apps/{}/crashes", args.name)).send().await?;
    if args.format.json {
        return output::json(&crashes);
    }
    if crashes.is_empty() {
        return Ok(say(format_args!("{} has no crashes on record.", args.name))?);
    }
    let rows = crashes.into_iter().map(|crash| {
        [
            local_time(crash.time).to_string(),
            or_dash(crash.index),
            or_dash(crash.instance.as_ref().map(|id| id.short())),
            or_dash(crash.agent),
            crash.exit.to_string(),
            crash.next,
        ]
    });
    Ok(table(["TIME", "INDEX", "INSTANCE", "AGENT", "CAUSE", "VERDICT"], rows)?)
}

pub async fn agents(format: Format) -> anyhow::Result<()> {
    let agents: Vec<Agent> = Client::current()?.get("/agents").send().await?;
    if format.json {
        return output::json(&agents);
    }
    if agents.is_empty() {
        return Ok(say("No agent has joined yet.")?);
    }
    let rows = agents.into_iter().map(|agent| {
        [
            agent.id.to_string(),
            super::draining::state(&agent),
            or_dash(agent.instances),
            or_dash(agent.available_memory.map(Megabytes)),
            or_dash(agent.max_memory.map(Megabytes)),
            or_dash(agent.zone),
            or_dash(agent.enforcement.map(|by| by.memory)),
            joined(&agent.drivers.unwrap_or_default()),
            joined(&agent.runtimes.unwrap_or_default()),
            if agent.prod == Some(true) { "prod apps only" } else { "" }.into(),
        ]
    });
    Ok(table(
        [
            "AGENT",
            "STATE",
            "INSTANCES",
            "FREE",
            "MEMORY",
            "ZONE",
            "LIMITS BY",
            "DRIVERS",
            "RUNTIMES",
            "",
        ],
        rows,
    )?)
}
