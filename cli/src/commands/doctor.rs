//! `upkeep doctor`.

use anyhow::ensure;
use upkeep_api::{Agent, AgentState, BusRejection, Cause, ClusterWhy, Info};
use upkeep_daemon::{Checkup, Verdict};
use upkeep_model::count;

use crate::{
    client::Client,
    output::{self, Format, say},
};

const APPS_EXPLAINED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Check this machine and a daemon's settings, and not the cluster
    #[command(subcommand)]
    daemon: Option<Daemon>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Daemon {
    /// Check that a manager can run here with these settings
    HealthManager(upkeep_manager::Args),
    /// Check that a controller can run here with these settings
    CloudController(Box<upkeep_controller::Args>),
    /// Check that a router can run here with these settings
    Router(upkeep_router::Args),
    /// Check that an agent can run here with these settings
    #[cfg(target_os = "linux")]
    DeaAgent(upkeep_agent::Args),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Checkup(findings) = match &args.daemon {
        None => examine_cluster().await?,
        Some(Daemon::HealthManager(args)) => upkeep_manager::examine(args).await,
        Some(Daemon::CloudController(args)) => upkeep_controller::examine(args).await,
        Some(Daemon::Router(args)) => upkeep_router::examine(args).await,
        #[cfg(target_os = "linux")]
        Some(Daemon::DeaAgent(args)) => upkeep_agent::examine(args).await,
    };
    if args.format.json {
        output::json(&findings)?;
    }
    for finding in findings.iter().filter(|_| !args.format.json) {
        let verdict = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Problem => "PROBLEM",
        };
        say(format_args!("{verdict:<8} {}: {}", finding.subject, finding.detail))?;
        finding.fix.iter().try_for_each(|fix| say(format_args!("{:<8} fix: {fix}", "")))?;
    }
    let problems = findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count();
    ensure!(problems == 0, "found {}", count(problems, "problem"));
    Ok(())
}

async fn examine_cluster() -> anyhow::Result<Checkup> {
    let (client, mut checkup, mut agents) =
        (Client::current()?, Checkup::default(), Vec::<Agent>::new());
    let mut manager_answers = false;
    let api = async {
        let info: Info = client.get("/info").send().await?;
        manager_answers = info.manager_answers;
        Ok(format!("{} runs upkeep {} and knows you as {}", client.url(), info.version, info.user))
    };
    let fix = "check the address, token and CA file, and run `upkeep doctor cloud-controller --config FILE` on its host";
    if !checkup.check("api", fix, api).await {
        return Ok(checkup);
    }
    let database = async {
        agents = client.get("/agents").send().await?;
        Ok("the controller can read it".into())
    };
    if !checkup
        .check("database", "start Postgres, or correct the controller's database_url", database)
        .await
    {
        return Ok(checkup);
    }
    examine_bus(&client, &mut checkup).await;
    let manager = async {
        ensure!(manager_answers, "none answers, so nothing is being healed");
        Ok("a leader answers".into())
    };
    checkup
        .check(
            "manager",
            "start one, or run `upkeep doctor health-manager --config FILE` on its host",
            manager,
        )
        .await;
    examine_agents(&agents, &mut checkup);
    if manager_answers {
        examine_apps(&client, &mut checkup).await?;
    }
    Ok(checkup)
}

async fn examine_bus(client: &Client, checkup: &mut Checkup) {
    let rejections = client.get("/bus/rejections").send::<Vec<BusRejection>>().await;
    match rejections
        .map(|all| all.iter().filter(|one| one.malformed).map(|one| one.times).sum::<u64>())
    {
        Ok(0) => checkup.add("bus", Verdict::Ok, "the controller is connected", ""),
        Ok(bad) => {
            let detail = format!("daemons have rejected {}", count(bad, "malformed message"));
            checkup.add(
                "bus",
                Verdict::Warning,
                detail,
                "`upkeep events --bus` says what is wrong with them",
            );
        }
        Err(error) => checkup.add(
            "bus",
            Verdict::Problem,
            error,
            "start NATS, or correct the controller's nats_url",
        ),
    }
}

fn examine_agents(agents: &[Agent], checkup: &mut Checkup) {
    let fix = "start it, or run `upkeep doctor dea-agent --config FILE` on its host";
    let live = agents
        .iter()
        .filter(|agent| agent.state == AgentState::Live && agent.max_memory.is_some())
        .count();
    match live {
        0 => checkup.add(
            "agents",
            Verdict::Problem,
            "none offers to run instances",
            fix.replace("start it", "start one"),
        ),
        1 => checkup.add(
            "agents",
            Verdict::Warning,
            "only one is live, so its loss cannot be healed",
            "add another",
        ),
        _ => checkup.add("agents", Verdict::Ok, format_args!("{live} are live"), ""),
    }
    for lost in agents.iter().filter(|agent| agent.state == AgentState::Lost) {
        checkup.add("agents", Verdict::Warning, format_args!("{} is lost", lost.id), fix);
    }
}

async fn examine_apps(client: &Client, checkup: &mut Checkup) -> anyhow::Result<()> {
    let ClusterWhy { troubles, apps, troubled_apps, .. } = client.get("/why").send().await?;
    for trouble in &troubles {
        match trouble.cause {
            // It has its own finding.
            Cause::AgentLost => {}
            // As after every start.
            Cause::StaleView => checkup.add("healing", Verdict::Ok, &trouble.what, ""),
            _ => checkup.add("healing", Verdict::Warning, &trouble.what, "see `upkeep why`"),
        }
    }
    let explained = &apps[..apps.len().min(APPS_EXPLAINED)];
    for it in explained {
        let fix = format_args!("see `upkeep why {}`", it.app);
        checkup.add("apps", Verdict::Warning, &it.verdict, fix);
    }
    if let more @ 1.. = troubled_apps as usize - explained.len() {
        let detail = format_args!("{more} more are in trouble");
        checkup.add("apps", Verdict::Warning, detail, "see `upkeep why`");
    } else if apps.is_empty() && troubles.iter().all(|it| it.cause == Cause::AgentLost) {
        checkup.add("apps", Verdict::Ok, "none is in trouble", "");
    }
    Ok(())
}
