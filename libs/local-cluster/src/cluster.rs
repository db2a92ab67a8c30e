//! The servers and the daemons together: started, kept running and stopped in order.

use std::convert::Infallible;
use std::path::{self, PathBuf};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::{task, time};

use crate::daemons::{Daemon, Launcher};
use crate::info::ClusterInfo;
use crate::process::Process;
use crate::procfs;
use crate::servers::Servers;
use crate::watch::Watch;

/// How often to look for what sends no SIGCHLD: a restart that is due, or a copy.
const ROUND: Duration = Duration::from_millis(250);
/// While every process is our living child, whose death wakes us, only the logs need a look.
const QUIET_ROUND: Duration = Duration::from_secs(5);

pub struct Options {
    pub dir: PathBuf,
    pub agents: usize,
    /// Whether [`Cluster::supervise`] restarts a process that dies.
    pub restart: bool,
    /// The `upkeep` executable.
    pub binary: PathBuf,
}

/// A running cluster. Dropping it is [`Cluster::stop`], but blocks and reports nothing.
pub struct Cluster {
    // Dropped in this order. The manager goes first, or it would replace the apps being stopped.
    manager: Daemon,
    // Before the agents, which would wait for its longest request.
    router: Daemon,
    agents: Agents,
    controller: Daemon,
    servers: Servers,

    info: ClusterInfo,
    restart: bool,
    /// One for each of `info.processes`.
    watches: Vec<Watch>,
    child_exits: Signal,
}

impl Cluster {
    /// Returns once every daemon is healthy and `cluster.json` is written. If it fails or is
    /// cancelled, it stops what it has started.
    pub async fn start(options: Options) -> Result<Self> {
        let wanted = u16::try_from(options.agents).context("too many agents for one machine")?;
        let binary = path::absolute(&options.binary)?;
        let child_exits = signal(SignalKind::child())?;

        // Daemons would wait for the servers, but their retries take longer than this does.
        let mut servers = Servers::start(&options.dir).await?;
        let api = servers.ports.take(upkeep_provision::ports::API)?;
        let traffic = servers.ports.take(upkeep_provision::ports::ROUTER)?;
        let token = servers.secrets.get("operator_token")?;
        let mut launcher = Launcher { servers: &mut servers, binary: &binary };

        // A killed run with more agents may have left apps that none of ours will adopt.
        let surplus = launcher.unfinished_agents()?.into_iter().filter(|&number| number > wanted);
        let mut surplus = Agents::start(&mut launcher, surplus)?;
        task::spawn_blocking(move || surplus.stop()).await??;

        let mut cluster = Self {
            controller: launcher.controller(api, &token)?,
            agents: Agents::start(&mut launcher, 1..=wanted)?,
            manager: launcher.manager()?,
            router: launcher.router(traffic)?,
            info: ClusterInfo {
                api_url: format!("http://{api}"),
                token,
                nats_url: servers.nats_url().to_owned(),
                database_url: servers.database_url().to_owned(),
                router_url: Some(format!("http://{traffic}")),
                processes: Vec::new(),
            },
            servers,
            restart: options.restart,
            watches: Vec::new(),
            child_exits,
        };
        cluster.servers.secrets.sync()?;
        cluster.controller.wait_until_ready().await?;
        cluster.manager.wait_until_ready().await?;
        cluster.router.wait_until_ready().await?;
        for agent in &mut cluster.agents.0 {
            agent.wait_until_ready().await?;
        }
        cluster.publish()?;
        cluster.watches.resize_with(cluster.info.processes.len(), Watch::default);
        Ok(cluster)
    }

    pub fn info(&self) -> &ClusterInfo {
        &self.info
    }

    /// Reports deaths through `tell`, restarts the dead if asked to, and keeps `cluster.json` true
    /// and the logs bounded. It can be cancelled and called again.
    pub async fn supervise(&mut self, mut tell: impl FnMut(String)) -> Infallible {
        loop {
            self.check().into_iter().for_each(&mut tell);
            let is_quiet = self.processes().all(Process::is_our_child);
            let pause = if is_quiet { QUIET_ROUND } else { ROUND };
            let _ = time::timeout(pause, self.child_exits.recv()).await;
        }
    }

    /// Stops everything, apps included, even those of an agent that is dead.
    pub async fn stop(mut self) -> Result<()> {
        let stop = move || {
            self.wake();
            self.manager.process.stop();
            self.router.process.stop();
            let stopped = self.agents.stop();
            drop(self);
            stopped
        };
        task::spawn_blocking(stop).await?
    }

    /// Undoes every SIGSTOP: a daemon that is leaving would wait for a frozen server.
    fn wake(&mut self) {
        self.processes().filter_map(Process::running).for_each(procfs::thaw);
    }

    /// Returns the news, which `cluster.json` already reflects.
    fn check(&mut self) -> Vec<String> {
        let (mut watches, restart) = (mem::take(&mut self.watches), self.restart);
        let mut news = Vec::new();
        for (process, watch) in self.processes().zip(&mut watches) {
            news.extend(watch.check(process, restart));
            // Tried again next round; saying so each time would drown the news.
            let _ = process.log.trim();
        }
        self.watches = watches;
        if !news.is_empty() {
            news.extend(self.publish().err().map(|error| format!("{error:#}")));
        }
        news
    }

    fn publish(&mut self) -> Result<()> {
        self.info.processes = self.processes().map(|process| process.info()).collect();
        self.info.write(&self.servers.folder.root)
    }

    fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        let servers = [&mut self.servers.postgres, &mut self.servers.nats];
        let daemons =
            [&mut self.manager, &mut self.controller].into_iter().chain(&mut self.agents.0);
        let daemons = daemons.chain([&mut self.router]);
        servers.into_iter().chain(daemons.map(|daemon| &mut daemon.process))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.wake();
    }
}

/// Agents stop side by side, so that their apps' grace periods overlap.
struct Agents(Vec<Daemon>);

impl Agents {
    fn start(launcher: &mut Launcher, numbers: impl Iterator<Item = u16>) -> Result<Self> {
        let mut agents = Self(Vec::new());
        for number in numbers {
            agents.0.push(launcher.agent(number)?);
        }
        Ok(agents)
    }

    fn stop(&mut self) -> Result<()> {
        thread::scope(|scope| {
            let stop = |mut agent: Daemon| scope.spawn(move || agent.stop_with_apps());
            let stopping: Vec<_> = self.0.drain(..).map(stop).collect();
            stopping.into_iter().try_for_each(|agent| agent.join().expect("stopping never panics"))
        })
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
