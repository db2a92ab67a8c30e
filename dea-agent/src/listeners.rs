//! Where a process listens. One that never gets ready has most often ignored `$PORT`.

use std::{collections::BTreeSet, convert::Infallible, net::SocketAddr, time::Duration};

use procfs::{
    net::TcpState,
    process::{FDTarget, Process},
};
use upkeep_supervisor::Descendants;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MOST_TOLD: usize = 3;

/// Tells of each change, for as long as it is awaited.
pub async fn follow(pid: u32, tell: impl Fn(Vec<SocketAddr>)) -> Infallible {
    let (mut pause, mut seen, mut told) = (FIRST_PAUSE, Vec::new(), Vec::new());
    loop {
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
        let found = tokio::task::spawn_blocking(move || of(pid)).await.unwrap_or_default();
        // What is seen once may be the right port, which the next knock will find open.
        if found != seen {
            (seen, pause) = (found, FIRST_PAUSE);
        } else if found != told {
            told = found.clone();
            tell(found);
        }
    }
}

/// Of the process and all below it. Empty if we may not look.
fn of(pid: u32) -> Vec<SocketAddr> {
    let family = Descendants::of(pid).into_iter().flat_map(|below| below.pids()).chain([pid]);
    let family = Vec::from_iter(family.filter_map(|pid| Process::new(pid as i32).ok()));
    let open = family.iter().flat_map(Process::fd).flatten().flatten();
    let sockets = BTreeSet::from_iter(open.filter_map(|file| match file.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    }));
    // The tables have every socket of the machine, so they are read only when there is cause.
    let Some(root) = family.last().filter(|_| !sockets.is_empty()) else { return Vec::new() };
    let all = [root.tcp(), root.tcp6()].into_iter().flatten().flatten();
    let own = all.filter(|it| it.state == TcpState::Listen && sockets.contains(&it.inode));
    BTreeSet::from_iter(own.map(|it| it.local_address)).into_iter().take(MOST_TOLD).collect()
}
