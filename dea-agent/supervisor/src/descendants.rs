//! An app's processes: all those below its supervisor, or below its container's init.

use std::time::Duration;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Pid, Signal};

use crate::procfs::{self, Identity, Stat};

#[derive(Clone, Copy, Debug)]
pub struct Descendants(pub(crate) Identity);

/// What all of an app's processes use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The sum of their resident sizes, in which a page that they share counts once for each.
    pub memory_bytes: u64,
    /// Includes processes that have ended.
    pub cpu_time: Duration,
    /// Processes and threads, zombies included, as the pids controller counts them.
    pub tasks: u64,
}

impl Descendants {
    /// `None` if there is no such process.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self(Stat::read(Pid::from_raw(pid.try_into().ok()?)?).ok()?.identity))
    }

    pub fn eldest(&self) -> Option<u32> {
        procfs::children(self.0.pid).first().map(|pid| pid.as_raw_pid().unsigned_abs())
    }

    pub fn pids(&self) -> Vec<u32> {
        let all = procfs::descendants(self.0.pid);
        all.iter().map(|it| it.identity.pid.as_raw_pid().unsigned_abs()).collect()
    }

    /// If we may signal their root. The kernel takes a container's processes along with its init.
    pub fn kill_root(&self) {
        self.0.signal(Signal::KILL);
    }

    /// Zero once their root is gone.
    pub fn usage(&self) -> Usage {
        let Ok(Some(root)) = self.0.stat() else { return Usage::default() };
        let processes = root.descendants();
        let pages: u64 = processes.iter().map(|process| process.resident_pages).sum();
        let ticks: u64 = processes.iter().map(|process| process.own_cpu + process.reaped_cpu).sum();
        let millis = (ticks + root.reaped_cpu) * 1000 / clock_ticks_per_second();
        Usage {
            memory_bytes: pages * page_size() as u64,
            cpu_time: Duration::from_millis(millis),
            tasks: processes.iter().map(|process| process.threads).sum(),
        }
    }

    /// The bytes of anonymous and shared memory that they map, each page counted once. Far slower
    /// than [`usage`](Self::usage), as the kernel walks their page tables.
    pub fn private_memory(&self) -> u64 {
        let Ok(Some(_)) = self.0.stat() else { return 0 };
        let processes = procfs::descendants(self.0.pid);
        processes.iter().map(|process| procfs::private_bytes(process.identity.pid)).sum()
    }
}
