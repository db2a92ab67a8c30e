//! The manager's `/varz` and `/metrics`.

use std::collections::BTreeMap;

use serde_json::json;
use strum::VariantNames;
use upkeep_daemon::{Histogram, Report, clock};
use upkeep_manager_core::{Census, Failure, Group, Manager, Summary, Survey, Totals};
use upkeep_model::{Event, Happening, Partition, Span, StartReason, StopReason};
use upkeep_protocol::{ANY_RUNTIME, FRAMEWORK, subject};

use crate::Args;

const COUNTED_SUBJECTS: [(&str, &str); 6] = [
    (subject::HEARTBEAT, "heartbeat_msgs_received"),
    (subject::PULSE, "pulse_msgs_received"),
    (subject::EXITED, "droplet_exited_msgs_received"),
    (subject::UPDATED, "droplet_updated_msgs_received"),
    (subject::STATUS, "healthmanager_status_msgs_received"),
    (subject::HEALTH, "healthmanager_health_request_msgs_received"),
];

/// The loop does nothing else while it lists them.
const APPS_LISTED: usize = 10_000;

/// Closer together where recoveries gather: just past an agent's timeout, and the longest back-off.
const RECOVERY_SECONDS: &[f64] = &[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 6.0, 7.5, 10.0, 15.0, 30.0, 60.0,
    75.0, 120.0, 300.0, 900.0,
];

pub struct Counters {
    partition: Partition,
    app_series: usize,
    messages: [u64; COUNTED_SUBJECTS.len()],
    starts: BTreeMap<&'static str, u64>,
    stops: BTreeMap<&'static str, u64>,
    events: BTreeMap<&'static str, u64>,
    recoveries: [Histogram; Failure::ALL.len()],
    pub events_dropped: u64,
}

impl Counters {
    pub fn new(args: &Args) -> Counters {
        // Prometheus sees no increase in a series that first appears at 1.
        let zeros = |labels: &[&'static str]| labels.iter().map(|&label| (label, 0)).collect();
        let mut events: BTreeMap<_, _> = zeros(Happening::VARIANTS);
        // Controllers record these.
        events.remove("changed");
        Counters {
            partition: args.partition.clone(),
            app_series: args.app_series,
            messages: Default::default(),
            starts: zeros(StartReason::VARIANTS),
            stops: zeros(StopReason::VARIANTS),
            events,
            recoveries: Failure::ALL.map(|_| Histogram::new(RECOVERY_SECONDS)),
            events_dropped: 0,
        }
    }

    pub fn count_recovery(&mut self, failure: Failure, took: Span) {
        self.recoveries[failure as usize].observe(took);
    }

    pub fn count_message(&mut self, subject: &str) {
        if let Some(position) = COUNTED_SUBJECTS.iter().position(|(counted, _)| *counted == subject)
        {
            self.messages[position] += 1;
        }
    }

    pub fn count_event(&mut self, event: &Event) {
        *self.events.entry(event.kind()).or_default() += 1;
        match &event.what {
            Happening::Starting { why } => *self.starts.entry(why.into()).or_default() += 1,
            Happening::Stopping { why } => *self.stops.entry(why.into()).or_default() += 1,
            _ => {}
        }
    }

    pub fn report(&self, report: &mut Report, manager: &Manager, users: &[String]) {
        for ((_, name), count) in COUNTED_SUBJECTS.iter().zip(self.messages) {
            report.counter(name, "Bus messages received.", count);
        }
        for (path, help, counts) in [
            ("starts.{reason}", "Instances asked to start.", &self.starts),
            ("stops.{reason}", "Instances asked to stop.", &self.stops),
            ("events.{kind}", "Events recorded.", &self.events),
        ] {
            counts
                .iter()
                .for_each(|(label, count)| report.labelled_counter(path, help, label, *count));
        }
        report.counter(
            "events_dropped",
            "Events not stored, as the database was away.",
            self.events_dropped,
        );
        for failure in Failure::ALL {
            report.histogram(
                "recovery_seconds.{cause}",
                "Time from a failure until its index is ready again.",
                failure.name(),
                &self.recoveries[failure as usize],
            );
        }
        report.labelled_gauge("info.{partition}", "Always 1.", self.partition.as_str(), 1);
        report.list("users", || users.iter().map(|name| json!({"email": name})));
        report.list("apps", || {
            manager.apps().take(APPS_LISTED).map(|(id, app)| {
                json!({
                    "droplet_id": id, "state": app.state, "name": app.name,
                    "user": app.owner, "instances": app.instances,
                })
            })
        });
        let now = clock::now();
        let (summary, totals) = (manager.summary(now), manager.totals());
        report_view(report, &summary);
        // Every manager knows the fleet, and a sum over managers must count it once.
        report.qualified(summary.epoch.is_none().then_some("standby"), |report| {
            report.gauge("total_users", "Users.", users.len());
            report.gauge("live_agents", "Our agents that are not lost.", summary.agents);
            report.gauge(
                "silent_agents",
                "Live agents that are at least halfway to being lost.",
                manager.silent_agents(now),
            );
            report.gauge(
                "mass_loss_brake",
                "1 while most agents are silent and not yet replaced.",
                summary.braking,
            );
            report.gauge(
                "healing_paused",
                "1 while an operator has paused all healing.",
                summary.paused,
            );
            report_totals(report, totals);
            report_survey(report, &manager.survey(self.app_series), totals.all.apps);
        });
    }
}

fn report_view(report: &mut Report, summary: &Summary) {
    report.gauge("leader", "1 while this manager holds the lease.", summary.epoch.is_some());
    report.gauge(
        "epoch",
        "The lease's epoch while held, else 0.",
        summary.epoch.unwrap_or_default().0,
    );
    report.gauge(
        "view_trusted",
        "1 once the bus has been heard for a full timeout.",
        summary.trusted,
    );
    report.gauge(
        "view_age_seconds",
        "Time since this manager last proved that it has read all that the bus carried.",
        summary.view_age.as_secs_f64(),
    );
    report.gauge(
        "desired_age_seconds",
        "Time since the database last answered this manager's sweep.",
        summary.desired_age.as_secs_f64(),
    );
}

/// The figures that the fleet and each app both have.
fn census_figures(census: &Census) -> [(&'static str, &'static str, i32); 8] {
    [
        ("wanted_instances", "Indices that should run.", census.wanted()),
        ("ready_instances", "Wanted indices with a ready instance.", census.running),
        ("starting_instances", "Wanted indices that are starting.", census.starting),
        (
            "finished_instances",
            "Wanted indices whose work has succeeded or failed.",
            census.finished,
        ),
        ("missing_instances", "Wanted indices with no instance.", census.missing),
        ("flapping_instances", "Indices in back-off, or given up.", census.flapping),
        ("extra_instances", "Live instances that fill no wanted index.", census.extra),
        ("crashed_instances", "Crashed instances that agents still keep.", census.crashed),
    ]
}

fn report_survey(report: &mut Report, survey: &Survey, apps: i64) {
    report.gauge("no_room_instances", "Missing indices that no agent can take.", survey.no_room);
    report.gauge("given_up_instances", "Indices that wait for a retry.", survey.given_up);
    report.gauge("paused_apps", "Apps whose healing an operator has paused.", survey.paused_apps);
    report.gauge(
        "unconfirmed_instances",
        "Indices whose only allowed copy may still run on a silent agent.",
        survey.unconfirmed,
    );
    report.gauge(
        "held_instances",
        "Instances left alone: of another database, or newer than this one.",
        survey.held,
    );
    report.gauge(
        "apps_without_series",
        "Apps beyond the app_series setting.",
        apps - survey.apps.len() as i64,
    );
    for app in &survey.apps {
        for (name, help, value) in census_figures(&app.census) {
            report.labelled_gauge(&format!("app.{{app}}.{name}"), help, app.name.as_str(), value);
        }
        report.labelled_gauge(
            "app.{app}.recent_crashes",
            "Crashes that still count towards back-off.",
            app.name.as_str(),
            app.recent_crashes,
        );
    }
}

fn report_totals(report: &mut Report, totals: &Totals) {
    let (all, census) = (&totals.all, &totals.all.census);
    report.gauge("total_apps", "Apps.", all.apps);
    report.gauge("total_instances", "Instances of all apps, stopped apps included.", all.instances);
    report.gauge("queue_length", "Starts held back by the rate limit.", census.queued);
    report.gauge(
        "running_instances",
        "Wanted indices that are starting or running.",
        census.running + census.starting,
    );
    report.gauge("down_instances", "The baseline's name for missing_instances.", census.missing);
    for (name, help, value) in census_figures(census) {
        report.gauge(name, help, value);
    }
    report_group(report, "frameworks.{framework}", FRAMEWORK, all);
    for (runtime, group) in &totals.by_runtime {
        let runtime = runtime.as_ref().map_or(ANY_RUNTIME, |runtime| runtime.as_str());
        report_group(report, "runtimes.{runtime}", runtime, group);
    }
}

fn report_group(report: &mut Report, by: &str, label: &str, group: &Group) {
    let census = &group.census;
    for (section, name, value) in [
        ("total", "apps", group.apps),
        ("total", "started_apps", group.started_apps),
        ("total", "instances", group.instances),
        ("total", "started_instances", group.started_instances),
        ("total", "memory", group.memory),
        ("total", "started_memory", group.started_memory),
        ("running", "apps", group.started_apps),
        ("running", "crashes", census.crashed.into()),
        ("running", "running_instances", (census.running + census.starting).into()),
        ("running", "missing_instances", census.missing.into()),
        ("running", "flapping_instances", census.flapping.into()),
    ] {
        let help =
            "The fleet's figure of this name, for one group of apps. Memory is in megabytes.";
        report.labelled_gauge(&format!("{section}.{by}.{name}"), help, label, value);
    }
}
