//! How much one user's apps may take together.

use std::{fmt, ops::Add};

use upkeep_model::{App, AppState, Release};

/// Both what is taken and what may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub apps: u64,
    pub routes: u64,
    pub megabytes: u64,
    /// Processes with no memory limit, which could take any amount.
    pub unlimited: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverQuota {
    Apps { allowed: u64 },
    Routes { allowed: u64 },
    Memory { wanted: u64, allowed: u64 },
    NoMemoryLimit,
}

impl Share {
    /// A sleeping app keeps its memory, so that waking is never refused. In a rollout the larger
    /// release counts, so that a revert never is either.
    pub fn of(app: &App) -> Share {
        if app.state == AppState::Deleted {
            return Share::default();
        }
        let runs = app.state == AppState::Started || app.asleep;
        let instances = if runs { u64::from(app.spec.instance_count()) } else { 0 };
        let releases = app.release.iter().chain(app.outgoing()).map(|(_, release)| release);
        let each = releases.clone().filter_map(Release::memory).max().unwrap_or_default();
        let unlimited =
            releases.flat_map(|it| &it.processes).filter(|it| it.limits.memory.is_none());
        Share {
            apps: 1,
            routes: app.routes.len() as u64,
            megabytes: instances * u64::from(each.0),
            unlimited: instances * unlimited.count() as u64,
        }
    }

    pub fn total<'a>(apps: impl IntoIterator<Item = &'a App>) -> Share {
        apps.into_iter().map(Share::of).fold(Share::default(), Add::add)
    }

    pub fn exceeds(self, other: Share) -> bool {
        self.apps > other.apps
            || self.routes > other.routes
            || self.megabytes > other.megabytes
            || self.unlimited > other.unlimited
    }

    /// Whether this quota lets one app go from `before` to `after` beside the `others`. Only what
    /// grows is judged, so that a user whose quota has been lowered can still work down to it.
    pub fn admits(self, others: Share, before: Share, after: Share) -> Result<(), OverQuota> {
        let is_over = |part: fn(Share) -> u64| {
            part(after) > part(before) && part(others) + part(after) > part(self)
        };
        Err(if is_over(|it| it.apps) {
            OverQuota::Apps { allowed: self.apps }
        } else if is_over(|it| it.routes) {
            OverQuota::Routes { allowed: self.routes }
        } else if is_over(|it| it.unlimited) {
            OverQuota::NoMemoryLimit
        } else if is_over(|it| it.megabytes) {
            let wanted = others.megabytes + after.megabytes;
            OverQuota::Memory { wanted, allowed: self.megabytes }
        } else {
            return Ok(());
        })
    }
}

impl Add for Share {
    type Output = Share;

    fn add(self, other: Share) -> Share {
        Share {
            apps: self.apps + other.apps,
            routes: self.routes + other.routes,
            megabytes: self.megabytes + other.megabytes,
            unlimited: self.unlimited + other.unlimited,
        }
    }
}

impl fmt::Display for OverQuota {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            OverQuota::Apps { allowed } => {
                write!(f, "the quota of apps is {allowed}, stopped ones included: delete one first")
            }
            OverQuota::Routes { allowed } => {
                write!(
                    f,
                    "the quota of routes is {allowed}, for all apps together: unmap one first"
                )
            }
            OverQuota::Memory { wanted, allowed } => write!(
                f,
                "the quota of memory is {allowed}M, and the started apps would take {wanted}M"
            ),
            OverQuota::NoMemoryLimit => {
                f.write_str("memory: under a quota, an app and each of its sidecars need a limit")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{OverQuota::*, *};

    #[test]
    fn only_growth_past_the_quota_is_refused() {
        let share = |[apps, routes, megabytes, unlimited]: [u64; 4]| Share {
            apps,
            routes,
            megabytes,
            unlimited,
        };
        let (none, idle, over) = ([0; 4], [1, 0, 0, 0], Memory { wanted: 513, allowed: 512 });
        for (name, others, before, after, want) in [
            ("the last of each", [1, 1, 256, 0], none, [1, 1, 256, 0], Ok(())),
            ("an app too many", [2, 0, 0, 0], none, idle, Err(Apps { allowed: 2 })),
            ("a route too many", [1, 2, 0, 0], idle, [1, 1, 0, 0], Err(Routes { allowed: 2 })),
            ("a megabyte too many", [1, 0, 256, 0], idle, [1, 0, 257, 0], Err(over)),
            ("no limit", none, idle, [1, 0, 0, 1], Err(NoMemoryLimit)),
            ("shrinking while over", [5, 5, 900, 0], [1, 1, 128, 0], [1, 1, 64, 0], Ok(())),
            ("over in something else", [5, 0, 900, 0], idle, [1, 1, 0, 0], Ok(())),
        ] {
            let verdict = share([2, 2, 512, 0]).admits(share(others), share(before), share(after));
            assert_eq!(verdict, want, "{name}");
        }
    }
}
