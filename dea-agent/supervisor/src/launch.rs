//! The agent's end of a launch.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use crate::context::failed_to;
use crate::logs::Position;
use crate::record::{self, PATIENCE, RecordDir, Started};
use crate::wire::{self, Program, Request};
use crate::{Supervised, outcome, sys, zygote};

/// A request is lost if the zygote dies while holding it, and so is the next if it is still dying.
const ATTEMPTS: usize = 3;
/// Each saves every supervisor a page: the one in which the kernel notes its current core, and one
/// that its heap would spread over if freed blocks were cached by size.
const TUNABLES: &str = "glibc.pthread.rseq=0:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0";

/// Not `Debug`, because `env` holds secrets.
#[derive(Clone)]
pub struct Launch {
    /// An existing folder, owned by the agent, for one run at a time. If an earlier run has ended
    /// there, its outcome is forgotten and its log goes on.
    pub record_dir: PathBuf,
    pub work_dir: PathBuf,
    /// `argv[0]` is relative to `work_dir` if it has a slash, else looked up in `env`'s `PATH`.
    pub argv: Vec<String>,
    /// The app's whole environment.
    pub env: Vec<(String, String)>,
    /// The uid and gid to run as, with no other groups and no way to gain privileges.
    pub user: Option<(u32, u32)>,
    pub max_log_bytes: u64,
    /// Named pipes, open for reading, that get its standard output and error in place of the log.
    pub output: Option<[PathBuf; 2]>,
    /// What [`Supervised::terminate`] sends.
    pub stop_signal: i32,
    /// The soft and the hard limit on each process's open files, or as many as the host allows.
    pub max_descriptors: Option<u64>,
    /// The app's niceness, unless ours is higher.
    pub nice: Option<i32>,
    /// Files such as `cgroup.procs`, through which the app joins groups. The supervisor stays
    /// outside, where running out of memory does not kill it.
    pub cgroups: Vec<PathBuf>,
}

/// The process that forks supervisors. It leaves once this is dropped and they have all ended.
#[derive(Debug)]
pub struct Zygote {
    socket: Mutex<OwnedFd>,
}

impl Zygote {
    pub fn spawn() -> io::Result<Self> {
        Ok(Self { socket: Mutex::new(spawn_process()?) })
    }

    /// Blocks until the app has been executed or has failed to be, which shows in its outcome.
    /// An error is a fault of the platform, and leaves no app running.
    pub fn launch(&self, launch: &Launch) -> io::Result<Supervised> {
        let dir = launch.record_dir.display();
        let program = Program::encode(launch);
        let stop_signal = sys::signal(launch.stop_signal).ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidInput, format!("{} is no signal", launch.stop_signal))
        })?;
        for attempt in 0..ATTEMPTS {
            let records = RecordDir::lock(&launch.record_dir)
                .map_err(failed_to(format_args!("lock {dir}")))?;
            if records.is_used() {
                end_earlier_run(&launch.record_dir)?;
                // That run was this launch's own, and a command must not run twice.
                if attempt > 0 {
                    return Err(io::Error::other("the supervisor died as it started"));
                }
            }
            records.clear().map_err(failed_to(format_args!("clear the records in {dir}")))?;
            let log = Position::resume(&launch.record_dir, launch.max_log_bytes)
                .map_err(failed_to(format_args!("continue the log in {dir}")))?;
            let (channel, theirs) = UnixStream::pair()?;
            self.submit(Request { channel: theirs, records, stop_signal, log })?;
            if let Some((text, mut descriptors)) = exchange(&channel, &program)? {
                return match (descriptors.pop(), Started::decode(&text)) {
                    (Some(pidfd), Some(started)) => Ok(Supervised::new(pidfd, &started)),
                    (None, Some(started)) => Err(give_up_on(&started)),
                    (_, None) => Err(io::Error::other(text)),
                };
            }
        }
        Err(io::Error::other("the zygote keeps dying"))
    }

    fn submit(&self, request: Request) -> io::Result<()> {
        let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        match request.send(&*socket) {
            Err(error)
                if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
            {
                *socket = spawn_process()?;
                request.send(&*socket)
            }
            result => result,
        }
        .map_err(failed_to("reach the zygote"))
    }
}

/// Fails if its supervisor is alive, and otherwise sees to it that none of its processes is.
fn end_earlier_run(dir: &Path) -> io::Result<()> {
    if let Some(started) = record::read_started(dir)?
        && started.supervisor.open()?.is_some()
    {
        let message = format!("{} holds the records of a running app", dir.display());
        return Err(io::Error::new(ErrorKind::AlreadyExists, message));
    }
    outcome(dir);
    Ok(())
}

/// Sends the program and returns the answer, or `None` if nobody is left to give one.
fn exchange(
    mut channel: &UnixStream,
    program: &[u8],
) -> io::Result<Option<(String, Vec<OwnedFd>)>> {
    channel.set_write_timeout(Some(PATIENCE))?;
    channel.set_read_timeout(Some(PATIENCE))?;
    // If this fails, the answer says why.
    let _ = channel.write_all(program);
    channel.shutdown(Shutdown::Write)?;
    wire::receive(channel).or_else(|error| {
        // A supervisor that cannot answer kills its app, but it may have answered just now.
        channel.shutdown(Shutdown::Read)?;
        wire::receive(channel)?
            .map(Some)
            .ok_or_else(|| failed_to("hear from the supervisor")(error))
    })
}

/// The kernel drops the pidfd from an answer when we have no descriptor to spare.
fn give_up_on(started: &Started) -> io::Error {
    let _ = rustix::process::kill_process(started.supervisor.pid, crate::supervise::KILL);
    io::Error::other("cannot watch the supervisor: too many open files")
}

fn spawn_process() -> io::Result<OwnedFd> {
    // Without the hook the new process would be a second agent, which would spawn a third.
    if !zygote::is_hooked_in() {
        return Err(io::Error::other("main() must begin by calling serve_if_zygote()"));
    }
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&ours, Timeout::Send, Some(PATIENCE))?;
    set_socket_timeout(&ours, Timeout::Recv, Some(PATIENCE))?;
    // This link leads to the running executable even after an upgrade has replaced the file.
    let mut process = Command::new("/proc/self/exe")
        .arg0(zygote::name())
        .env_clear()
        .env("GLIBC_TUNABLES", TUNABLES)
        .current_dir("/")
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(failed_to("start the zygote"))?;
    thread::Builder::new().name("zygote-reaper".into()).spawn(move || process.wait())?;

    match wire::receive(&ours).map_err(failed_to("hear from the zygote"))? {
        Some((greeting, _)) if greeting == zygote::READY => Ok(ours),
        Some((why, _)) => Err(io::Error::other(format!("the zygote cannot start: {why}"))),
        None => Err(io::Error::other("the zygote died as it started")),
    }
}
