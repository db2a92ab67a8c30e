//! One program of the cluster, across its deaths and restarts. Dropping it stops it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::User;
use rustix::process::{Pid, Signal};
use tokio::{task, time};

use crate::folder::Folder;
use crate::info::ProcessInfo;
use crate::log::Log;
use crate::probe::{Health, Probe};
use crate::{procfs, spawn, wait};

/// Far more than a start takes, unless a test run has every core busy.
const START_LIMIT: Duration = Duration::from_secs(60);

pub struct Launch {
    pub role: &'static str,
    pub id: Option<String>,
    pub status_url: Option<String>,
    pub program: String,
    /// Must name a path of this cluster, and be the same in every run: see [`procfs`].
    pub args: Vec<String>,
    /// Whom to run as, if not as ourselves.
    pub user: Option<User>,
    /// Variables of ours that it must not inherit.
    pub hidden_variables: Vec<String>,
    pub stop_signal: Signal,
}

impl Launch {
    pub fn new(role: &'static str, program: String, args: &[&str]) -> Self {
        Self {
            role,
            id: None,
            status_url: None,
            program,
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
            user: None,
            hidden_variables: Vec::new(),
            stop_signal: Signal::TERM,
        }
    }

    fn name(&self) -> &str {
        self.id.as_deref().unwrap_or(self.role)
    }

    /// Whether `argv` is this launch, perhaps by another build or behind an interpreter.
    pub fn recognises(&self, argv: &[&str]) -> bool {
        argv.len() > self.args.len() && argv[argv.len() - self.args.len()..] == self.args
    }

    /// The same launch for someone else to run. Unlike `su`, `setpriv` keeps its pid.
    fn argv(&self) -> Vec<String> {
        let as_user = self.user.iter().flat_map(|User { uid, gid, .. }| {
            let ids = [format!("--reuid={uid}"), format!("--regid={gid}")];
            ["setpriv".to_owned(), "--clear-groups".to_owned()].into_iter().chain(ids)
        });
        as_user.chain([self.program.clone()]).chain(self.args.iter().cloned()).collect()
    }

    fn spawn(&self, log: &mut Log) -> Result<Child> {
        let output = log.open().with_context(|| format!("cannot open {}", log.path().display()))?;
        let mut command = Command::new(&self.program);
        command.args(&self.args).current_dir("/");
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        for variable in &self.hidden_variables {
            command.env_remove(variable);
        }
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        spawn::tethered(command, self.stop_signal)
            .with_context(|| format!("cannot start {} ({})", self.name(), self.program))
    }
}

pub struct Process {
    launch: Launch,
    pub log: Log,
    child: Child,
    /// The child's, or that of the copy last seen running in its place.
    pid: u32,
    started: Instant,
}

impl Process {
    pub fn start(launch: Launch, folder: &Folder) -> Result<Self> {
        let mut log = Log::new(&folder.logs, launch.name());
        let child = launch.spawn(&mut log)?;
        Ok(Self { launch, log, pid: child.id(), child, started: Instant::now() })
    }

    /// Starts it again. It must not be running.
    pub fn restart(&mut self) -> Result<()> {
        self.child = self.launch.spawn(&mut self.log)?;
        self.pid = self.child.id();
        self.started = Instant::now();
        Ok(())
    }

    pub fn name(&self) -> &str {
        self.launch.name()
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn info(&self) -> ProcessInfo {
        ProcessInfo {
            role: self.launch.role.to_owned(),
            pid: self.pid,
            id: self.launch.id.clone(),
            status_url: self.launch.status_url.clone(),
            command: self.launch.argv(),
        }
    }

    /// How our child ended, if it has.
    fn exit(&mut self) -> Option<ExitStatus> {
        // Waiting fails only when SIGCHLD is ignored, and the kernel has thrown the status away.
        self.child.try_wait().unwrap_or(Some(ExitStatus::default()))
    }

    pub fn is_our_child(&mut self) -> bool {
        self.exit().is_none()
    }

    /// How it ended, unless it was last a copy, whose status goes to its own parent.
    pub fn last_exit(&mut self) -> Option<ExitStatus> {
        self.exit().filter(|_| self.pid == self.child.id())
    }

    /// Our child if it lives, or else a copy that someone started by hand.
    pub fn running(&mut self) -> Option<Pid> {
        if self.exit().is_none() {
            return Some(Pid::from_child(&self.child));
        }
        // A copy's own children look like it for a moment after each fork.
        let copies = procfs::find(|argv| self.launch.recognises(argv));
        let number = |pid: &Pid| pid.as_raw_pid().cast_unsigned();
        let copy = copies.into_iter().min_by_key(|copy| number(copy) != self.pid)?;
        if number(&copy) != self.pid {
            self.pid = number(&copy);
            self.started = Instant::now();
        }
        Some(copy)
    }

    pub async fn wait_until_ready(&mut self, probe: &Probe) -> Result<()> {
        loop {
            let (probe, pid) = (probe.clone(), self.pid);
            let health = task::spawn_blocking(move || probe.ask(pid)).await?;
            if let Some(status) = self.exit() {
                bail!("{} failed to start ({status}); {}", self.name(), self.log.tail());
            }
            if health == Health::Ready {
                return Ok(());
            }
            ensure!(self.age() < START_LIMIT, self.too_slow());
            time::sleep(wait::POLL).await;
        }
    }

    /// For a program that does one job and exits.
    pub async fn wait_for_success(mut self) -> Result<()> {
        wait::until(START_LIMIT, || Ok(self.exit().is_some())).await?;
        let status = self.exit().with_context(|| self.too_slow())?;
        ensure!(status.success(), "{} failed ({status}); {}", self.name(), self.log.tail());
        Ok(())
    }

    fn too_slow(&self) -> String {
        format!("{} is not ready after {START_LIMIT:?}; {}", self.name(), self.log.tail())
    }

    /// Ends our child and any copy of it.
    pub fn stop(&mut self) {
        if self.exit().is_none() {
            procfs::interrupt(Pid::from_child(&self.child), self.launch.stop_signal);
            if !wait::blocking_until(procfs::GRACE, || self.exit().is_some()) {
                let _ = self.child.kill().and_then(|()| self.child.wait());
            }
        }
        procfs::end(self.launch.stop_signal, |argv| self.launch.recognises(argv));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
