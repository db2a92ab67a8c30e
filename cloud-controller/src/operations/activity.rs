//! The controller's `/varz` and `/metrics`.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use upkeep_api::PREFIX;
use upkeep_daemon::{Histogram, Report, clock};
use upkeep_model::Time;

use super::Operations;

/// Labels come from these two lists, and never from what a caller sent.
const KINDS: [&str; 5] = ["read", "change", "logs", "package", "build"];
const STATUSES: [&str; 4] = ["2xx", "4xx", "5xx", "abandoned"];
const REQUEST_SECONDS: &[f64] =
    &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0];

#[derive(Default)]
pub struct Activity {
    requests: Tally,
    outcomes: Mutex<Outcomes>,
    pub builds: Tally,
    pub failed_rollouts: AtomicU64,
    pub notifications: Notifications,
    /// When the figures were last read, and the count of requests then.
    last_read: Mutex<Option<(Time, u64)>>,
}

#[derive(Default)]
pub struct Notifications {
    pub delivered: AtomicU64,
    pub failed: AtomicU64,
    pub failed_attempts: AtomicU64,
    pub pending: AtomicU64,
}

impl Notifications {
    fn report(&self, report: &mut Report) {
        for (path, help, count) in [
            ("notifications.delivered", "Notifications that the webhook took.", &self.delivered),
            ("notifications.failed", "Notifications given up or dropped.", &self.failed),
            (
                "notifications.failed_attempts",
                "Failed calls of the webhook.",
                &self.failed_attempts,
            ),
        ] {
            report.counter(path, help, count.load(Relaxed));
        }
        let help = "Notifications in the outbox, which all controllers share.";
        report.gauge("notifications.pending", help, self.pending.load(Relaxed));
    }
}

struct Outcomes {
    by_kind: BTreeMap<&'static str, Histogram>,
    by_status: BTreeMap<&'static str, u64>,
}

impl Default for Outcomes {
    fn default() -> Outcomes {
        Outcomes {
            by_kind: KINDS.map(|kind| (kind, Histogram::new(REQUEST_SECONDS))).into(),
            by_status: STATUSES.map(|status| (status, 0)).into(),
        }
    }
}

/// One API request. It is timed when dropped, so that one whose caller gave up counts too.
pub struct Call<'a> {
    activity: &'a Activity,
    _under_way: UnderWay<'a>,
    began: Instant,
    kind: &'static str,
    status: &'static str,
}

impl Activity {
    pub fn call(&self, method: &str, path: &str) -> Call<'_> {
        let (kind, began) = (kind_of(method, path), Instant::now());
        Call { activity: self, _under_way: self.requests.begin(), began, kind, status: "abandoned" }
    }

    fn outcomes(&self) -> MutexGuard<'_, Outcomes> {
        self.outcomes.lock().expect("nothing panics with this held")
    }
}

/// Sets apart the requests that are slow by nature, so that they do not hide the rest.
fn kind_of(method: &str, path: &str) -> &'static str {
    let mut parts = path.strip_prefix(PREFIX).unwrap_or(path).split('/').skip(1);
    match (method, parts.next(), parts.nth(1)) {
        (_, Some("packages"), _) | (_, Some("apps"), Some("upload" | "application")) => "package",
        (_, Some("apps"), Some("stage")) => "build",
        (_, Some("apps"), Some("logs")) => "logs",
        ("GET" | "HEAD", ..) => "read",
        _ => "change",
    }
}

impl Call<'_> {
    pub fn answer(&mut self, status: u16) {
        self.status = match status {
            ..400 => "2xx",
            400..500 => "4xx",
            _ => "5xx",
        };
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut outcomes = self.activity.outcomes();
        outcomes.by_kind.entry(self.kind).and_modify(|times| times.observe(self.began.elapsed()));
        outcomes.by_status.entry(self.status).and_modify(|count| *count += 1);
    }
}

#[derive(Default)]
pub struct Tally {
    begun: AtomicU64,
    under_way: AtomicU64,
}

/// Counts as under way until it is dropped, so that a cancelled request ends too.
pub struct UnderWay<'a>(&'a Tally);

impl Tally {
    pub fn begin(&self) -> UnderWay<'_> {
        self.begun.fetch_add(1, Relaxed);
        self.under_way.fetch_add(1, Relaxed);
        UnderWay(self)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, Relaxed);
    }
}

impl Operations {
    pub fn report(&self, report: &mut Report) {
        let Activity { requests, builds, failed_rollouts, last_read, .. } = &self.activity;
        let (now, begun) = (clock::now(), requests.begun.load(Relaxed));
        let last = last_read.lock().expect("nothing panics with this held").replace((now, begun));
        let rate = last.map_or(0.0, |(then, before)| {
            (begun - before) as f64 / now.since(then).as_secs_f64().max(0.001)
        });
        report.counter("requests", "API requests.", begun);
        report.gauge(
            "pending_requests",
            "API requests under way.",
            requests.under_way.load(Relaxed),
        );
        report.gauge(
            "requests_per_sec",
            "API requests a second, since these figures were last read.",
            rate.round(),
        );
        let outcomes = self.activity.outcomes();
        for (kind, times) in &outcomes.by_kind {
            let help = "Time until an API request's answer began.";
            report.histogram("request_seconds.{kind}", help, kind, times);
        }
        for (status, count) in &outcomes.by_status {
            report.labelled_counter("responses.{status}", "API requests ended.", status, *count);
        }
        report.counter("stage_cmds", "Builds.", builds.begun.load(Relaxed));
        report.gauge("running_stage_cmds", "Builds under way.", builds.under_way.load(Relaxed));
        report.gauge("pending_stage_cmds", "Always 0: a build starts at once or is refused.", 0);
        let help = "Rollouts that were reverted or halted.";
        report.counter("failed_rollouts", help, failed_rollouts.load(Relaxed));
        self.activity.notifications.report(report);
        report.gauge(
            "advertising_agents",
            "Agents with a valid advertisement.",
            self.controller().advertisements(now).count(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_request_is_of_a_known_kind_and_counts_even_if_abandoned() {
        for (method, path, kind) in [
            ("GET", "/api/v1/apps/logs", "read"),
            ("GET", "/", "read"),
            ("POST", "/api/v1/apps/stage/stop", "change"),
            ("BREW", "/api/v1/pot", "change"),
            ("POST", "/api/v1/apps/web/logs", "logs"),
            ("POST", "/api/v1/apps/web/stage", "build"),
            ("GET", "/api/v1/packages/abc", "package"),
        ] {
            assert_eq!(kind_of(method, path), kind, "{method} {path}");
            assert!(KINDS.contains(&kind));
        }
        let activity = Activity::default();
        [200, 404, 503].into_iter().for_each(|status| activity.call("GET", "/").answer(status));
        drop(activity.call("GET", "/"));
        assert_eq!(activity.outcomes().by_status, STATUSES.map(|status| (status, 1)).into());
    }
}
