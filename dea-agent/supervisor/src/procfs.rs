//! Finds processes through `/proc`, and never mistakes one for a later holder of its id.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::RawDir;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// Names one process for the length of a boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub pid: Pid,
    /// In clock ticks since boot.
    pub start_time: u64,
}

impl Identity {
    /// `None` once it has been reaped.
    pub fn stat(self) -> io::Result<Option<Stat>> {
        match Stat::read(self.pid) {
            Ok(stat) => Ok((stat.identity == self).then_some(stat)),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A pidfd, or `None` if it has ended.
    pub fn open(self) -> io::Result<Option<OwnedFd>> {
        let pidfd = match pidfd_open(self.pid, PidfdFlags::empty()) {
            // The last two mean that the id now belongs to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            result => result?,
        };
        // Compared after opening: the other way round, the id could change hands in between.
        let is_running = self.stat()?.is_some() && !has_ended(&pidfd, Some(Instant::now()));
        Ok(is_running.then_some(pidfd))
    }

    /// Returns its pidfd if it was there to receive the signal.
    pub fn signal(self, signal: Signal) -> Option<OwnedFd> {
        self.open().ok()?.filter(|pidfd| pidfd_send_signal(pidfd, signal).is_ok())
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH))
}

/// Waits for a process to end, until the deadline if there is one.
pub fn has_ended(pidfd: &impl AsFd, deadline: Option<Instant>) -> bool {
    let mut polled = [PollFd::new(pidfd, PollFlags::IN)];
    retry_on_intr(|| poll(&mut polled, deadline.and_then(time_until).as_ref())) == Ok(1)
}

pub fn time_until(deadline: Instant) -> Option<Timespec> {
    deadline.saturating_duration_since(Instant::now()).try_into().ok()
}

/// The fields of `/proc/PID/stat` that we use. Times are in clock ticks.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub identity: Identity,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub own_cpu: u64,
    pub reaped_cpu: u64,
    pub threads: u64,
    pub resident_pages: u64,
}

impl Stat {
    pub fn read(pid: Pid) -> io::Result<Self> {
        let mut bytes = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat"))?.read(&mut bytes)?;
        Self::parse(pid, &bytes[..length]).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// A snapshot of everything below it, parents first.
    pub fn descendants(self) -> Vec<Stat> {
        let mut found = Vec::new();
        let mut unvisited = vec![self];
        while let Some(parent) = unvisited.pop() {
            let parents = [parent, self].map(|it| it.identity.pid.as_raw_pid());
            for child in parent.children().into_iter().filter_map(|pid| Stat::read(pid).ok()) {
                // Since it was listed it may have been orphaned to the root, or its id reused.
                if parents.contains(&child.parent) {
                    unvisited.push(child);
                    found.push(child);
                }
            }
        }
        found
    }

    /// Listing the threads is half the cost of a sample, and with one there is no need to.
    fn children(self) -> Vec<Pid> {
        let pid = self.identity.pid;
        let of_only_thread = (self.threads == 1).then(|| forked_by(pid, pid.as_raw_pid()).ok());
        of_only_thread.flatten().unwrap_or_else(|| children(pid))
    }

    fn parse(pid: Pid, bytes: &[u8]) -> Option<Self> {
        // Field 2 is the process's name in brackets, and a name can hold anything.
        let text = str::from_utf8(bytes.rsplit(|byte| *byte == b')').next()?).ok()?;
        let field = |number: usize| text.split_ascii_whitespace().nth(number - 3);
        let id = |number| field(number)?.parse::<i32>().ok();
        let count = |number| field(number)?.parse::<u64>().ok();
        Some(Self {
            identity: Identity { pid, start_time: count(22)? },
            parent: id(4)?,
            group: id(5)?,
            session: id(6)?,
            own_cpu: count(14)? + count(15)?,
            reaped_cpu: count(16)? + count(17)?,
            threads: count(20)?,
            resident_pages: count(24)?,
        })
    }
}

/// A process's anonymous and shared memory, with each page divided among those that map it.
///
/// Only who may trace a process can see that division. For others, such as root in a container
/// without `CAP_SYS_PTRACE`, each page counts in full.
pub fn private_bytes(pid: Pid) -> u64 {
    let sum = |file: &str, names: [&str; 2]| -> Option<u64> {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let kibibytes = |name| {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            value.split_whitespace().next()?.parse::<u64>().ok()
        };
        names.into_iter().map(kibibytes).sum()
    };
    sum("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"])
        .or_else(|| sum("status", ["RssAnon:", "RssShmem:"]))
        .map_or(0, |kibibytes| kibibytes << 10)
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// Not by `read_dir`, whose large buffer would spread the zygote's heap over more pages.
pub fn numbered_entries(dir: &str) -> io::Result<Vec<i32>> {
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(File::open(dir)?, &mut buffer);
    let mut numbers = Vec::new();
    while let Some(Ok(entry)) = entries.next() {
        numbers.extend(entry.file_name().to_str().ok().and_then(|name| name.parse::<i32>().ok()));
    }
    Ok(numbers)
}

pub fn all_processes() -> impl Iterator<Item = Stat> {
    let pids = numbered_entries("/proc").unwrap_or_default();
    pids.into_iter().filter_map(|pid| Stat::read(Pid::from_raw(pid)?).ok())
}

/// Includes zombies.
pub fn children(parent: Pid) -> Vec<Pid> {
    // A kernel can be built without these lists.
    if !Path::new("/proc/thread-self/children").exists() {
        let children = all_processes().filter(|stat| stat.parent == parent.as_raw_pid());
        return children.map(|stat| stat.identity.pid).collect();
    }
    let threads = numbered_entries(&format!("/proc/{parent}/task")).unwrap_or_default();
    threads.into_iter().flat_map(|thread| forked_by(parent, thread).unwrap_or_default()).collect()
}

fn forked_by(process: Pid, thread: i32) -> io::Result<Vec<Pid>> {
    let list = fs::read_to_string(format!("/proc/{process}/task/{thread}/children"))?;
    Ok(list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect())
}

pub fn descendants(root: Pid) -> Vec<Stat> {
    Stat::read(root).map(Stat::descendants).unwrap_or_default()
}
