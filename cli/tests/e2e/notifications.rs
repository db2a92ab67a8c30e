//! The webhook hears of each kind of trouble, once.

mod delivery;
mod receiver;

use std::fs;

use upkeep_api::NotificationKind::*;

use self::receiver::{Call, Receiver};
use crate::harness::*;

const SIGNING_SECRET: &str = "signed-kept-secret";

#[test]
fn trouble_is_told_once() {
    side_by_side(["apps", "cluster"], async |of| match of {
        "apps" => two_controllers_tell_of_each_apps_trouble_once().await,
        _ => lost_agents_and_both_brakes_are_told_of().await,
    });
}

#[test]
fn notifications_are_delivered() {
    side_by_side(["retries", "bounds"], async |story| match story {
        "retries" => delivery::deliveries_survive_refusals_and_restarts().await,
        _ => delivery::a_flood_is_summed_up_and_the_outbox_is_bounded().await,
    });
}

/// Waits until every event so far has been judged, and the outbox is empty.
async fn all_is_sent(cluster: &Cluster) {
    let last = cluster.query("SELECT last_event FROM cluster").await;
    let is_done = format!(
        "SELECT last_event >= {last} AND NOT EXISTS (SELECT FROM notifications WHERE state = 'pending')
         FROM notifier"
    );
    until("all sent", async || cluster.query(&is_done).await, |it| it == "t\n").await;
}

async fn keeps_its_secrets(cluster: &Cluster) {
    let logs = fs::read_dir(cluster.dir().join("logs")).unwrap();
    let mut shown =
        Vec::from_iter(logs.map(|log| fs::read_to_string(log.unwrap().path()).unwrap()));
    shown.push(cluster.status_page(CONTROLLER, "varz").await);
    shown.push(cluster.ok(&["notifications", "--json"]).await);
    shown.push(cluster.ok(&["events", "--json"]).await);
    assert_eq!(shown.iter().find(|it| it.contains("kept-secret")), None);
}

/// By another implementation than the controller's.
async fn assert_is_signed(cluster: &Cluster, call: &Call) {
    let header = |name| call.headers[name].to_str().unwrap();
    let sign =
        "import hmac, sys; print(hmac.digest(*map(str.encode, sys.argv[1:]), 'sha256').hex())";
    let signed = format!("{}.{}", header("upkeep-timestamp"), call.body);
    let digest =
        succeeds(cluster.command("python3").args(["-c", sign, SIGNING_SECRET, &signed])).await;
    assert_eq!(header("upkeep-signature"), format!("sha256={}", digest.trim()));
}

async fn two_controllers_tell_of_each_apps_trouble_once() {
    let receiver = Receiver::start().await;
    let settings =
        [("UPKEEP_WEBHOOK_URL", &*receiver.url), ("UPKEEP_WEBHOOK_SECRET", SIGNING_SECRET)];
    let mut cluster = Cluster::with(&["--agents", "1"], &settings).await;
    let same = settings.map(|(name, value)| format!("{name}={value}"));
    cluster.add(CONTROLLER, "second", &[&same[0], &same[1]]).await;

    let flaps = "routes: []
command: echo >> $CUES/journal; exit 3
instances: 3
restart: {delay: 500ms, curve: constant}";
    cluster.admit("flaps", &[flaps]).await;
    let gives_up = ["routes: []\ncommand: exit 4\nrestart: {attempts: 1}"];
    cluster.admit("quits", &gives_up).await;
    let shouts = "routes: []
command: sleep 1000
restart: {when: never}
liveness: {exec: 'echo \"<!channel> @here\"; false', period: 100ms, failures: 1}";
    cluster.admit("shouts", &[shouts]).await;
    let rollouts = [("reverts", RolloutReverted, true), ("halts", RolloutHalted, false)];
    let manifest = |reverts| {
        format!(
            "routes: []\nrollout: {{min_healthy: 0s, auto_revert: {reverts}}}\nrestart: {{immediate: 3, delay: 1h}}"
        )
    };
    for (name, _, reverts) in rollouts {
        cluster.admit(name, &[&manifest(reverts), "command: sleep 1000"]).await;
    }

    let flapping = receiver.gets(1, Flapping, Some("flaps")).await;
    assert_has(&flapping.text, &["`flaps` is flapping", "status 3", "`upkeep why flaps`"]);
    assert_eq!((flapping.index.is_some(), flapping.agent), (true, "agent-1".parse().ok()));
    let failed = receiver.gets(1, Failed, Some("shouts")).await;
    assert_has(&failed.text, &["‹!channel› ＠here"]);
    assert_is_signed(&cluster, &receiver.calls(|it| it.id == failed.id)[0]).await;
    for (name, kind, reverts) in rollouts {
        let proven =
            format!("SELECT proven FROM releases JOIN apps ON id = app_id WHERE name = '{name}'");
        until("a healthy release", async || cluster.query(&proven).await, |it| it == "t\n").await;
        cluster.admit(name, &[&manifest(reverts), "command: exit 5"]).await;
        assert_has(&receiver.gets(1, kind, Some(name)).await.text, &["release 2 failed"]);
    }

    // Each way to try again begins a new episode.
    receiver.gets(1, GaveUp, Some("quits")).await;
    cluster.ok(&["retry", "quits"]).await;
    receiver.gets(2, GaveUp, Some("quits")).await;
    cluster.admit("quits", &gives_up).await;
    receiver.gets(3, GaveUp, Some("quits")).await;
    for action in ["stop", "start"] {
        let request = cluster.api(reqwest::Method::POST, &format!("/apps/quits/{action}"));
        request.send().await.unwrap().error_for_status().unwrap();
    }
    receiver.gets(4, GaveUp, Some("quits")).await;

    cluster.strike("second", Blow::Term).await;
    cluster.restart_with(CONTROLLER, &same).await;
    let flaps = cluster.patient("flaps");
    flaps.journal_of(flaps.journal().len() + 6).await;
    all_is_sent(&cluster).await;
    let told = [
        (Flapping, "flaps"),
        (Failed, "shouts"),
        (RolloutReverted, "reverts"),
        (RolloutHalted, "halts"),
        (GaveUp, "quits"),
    ];
    assert_eq!(told.map(|(kind, app)| receiver.accepted(kind, Some(app)).len()), [1, 1, 1, 1, 4]);
    assert_eq!(cluster.ok(&["notifications", "--limit", "2"]).await.lines().count(), 3);
    keeps_its_secrets(&cluster).await;
}

async fn lost_agents_and_both_brakes_are_told_of() {
    let receiver = Receiver::start().await;
    let settings = [("UPKEEP_WEBHOOK_URL", &*receiver.url)];
    let mut cluster = Cluster::with(&["--agents", "3"], &settings).await;
    cluster.calm().await;

    for agent in ["agent-1", "agent-2"] {
        cluster.strike(agent, Blow::Freeze).await;
    }
    assert_has(&receiver.gets(1, SilenceBrake, None).await.text, &["of 3 agents", "upkeep status"]);
    cluster.recover("agent-2", Blow::Freeze).await;
    assert_eq!(receiver.gets(1, AgentLost, None).await.agent, "agent-1".parse().ok());
    cluster.recover("agent-1", Blow::Freeze).await;

    all_is_sent(&cluster).await;
    cluster.back_up_to("backup").await;
    let running = cluster.admit("web", &[IDLER]).await.settled(&[]).await;
    cluster.swap_database("backup").await;
    assert_has(&receiver.gets(1, DatabaseBrake, None).await.text, &["newer than the database"]);
    cluster.ok(&["brake", "release", "database", "--yes"]).await;
    gone(&pids(&running)).await;
    all_is_sent(&cluster).await;

    // With no instance to hold, this brake leaves no event.
    cluster.create_database("empty").await;
    cluster.swap_database("empty").await;
    cluster.restart_with(CONTROLLER, &[format!("UPKEEP_WEBHOOK_URL={}", receiver.url)]).await;
    assert_has(&receiver.gets(2, DatabaseBrake, None).await.text, &["another cluster's database"]);
    assert!(cluster.happened(&["held"]).await.is_empty());
    all_is_sent(&cluster).await;
    assert_eq!(receiver.calls(|_| true).len(), 4, "{:#?}", receiver.calls(|_| true));
}
