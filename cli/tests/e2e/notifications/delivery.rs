//! Getting notifications to a receiver that is not always there. The events are written by the test.

use upkeep_api::{Deliveries, Delivery, DeliveryState, NotificationKind::*};
use upkeep_model::{Event, Happening, Span, Time};
use upkeep_store::Store;

use super::{
    all_is_sent, keeps_its_secrets,
    receiver::{Call, Receiver},
};
use crate::harness::*;

async fn lose(cluster: &Cluster, agents: impl IntoIterator<Item = impl ToString>) {
    let what = Happening::AgentLost { silent: Span::secs(5), instances: 1 };
    let event =
        |agent: String| Event { agent: agent.parse().ok(), ..Event::new(Time(0), what.clone()) };
    let events = Vec::from_iter(agents.into_iter().map(|it| event(it.to_string())));
    Store::new(&cluster.info.database_url).unwrap().add_events(&events, u32::MAX).await.unwrap();
}

fn calls_about(receiver: &Receiver, agent: &str) -> Vec<Call> {
    receiver.calls(|it| it.agent.as_ref().is_some_and(|id| id.as_str() == agent))
}

async fn delivery(cluster: &Cluster, agent: &str, wanted: impl Fn(&Delivery) -> bool) -> Delivery {
    eventually(&format!("the delivery about {agent}"), async || {
        let all = cluster.get::<Deliveries>("/notifications").await.deliveries;
        let is_its = |it: &&Delivery| it.notification.agent == agent.parse().ok() && wanted(it);
        all.iter().find(is_its).cloned().ok_or(all)
    })
    .await
}

pub async fn deliveries_survive_refusals_and_restarts() {
    let receiver = Receiver::start().await;
    let mut cluster = Cluster::with(&["--agents", "0"], &[]).await;
    let settings = [format!("UPKEEP_WEBHOOK_URL={}", receiver.url)];

    lose(&cluster, ["history"]).await;
    assert_has(&cluster.fails(&["notifications", "--test"]).await, &["off", "webhook_url"]);
    assert!(!cluster.json::<Deliveries>(&["notifications"]).await.enabled);
    cluster.restart_with(CONTROLLER, &settings).await;
    all_is_sent(&cluster).await;
    assert_has(&cluster.ok(&["notifications", "--test"]).await, &["accepted"]);
    receiver.gets(1, Test, None).await;
    only_admins_may_look(&cluster).await;

    receiver.answer(|_| Some(307));
    assert_has(&cluster.fails(&["notifications", "--test"]).await, &["307", "not followed"]);
    assert_eq!(receiver.calls(|_| true).len(), 2);

    receiver.answer(|_| Some(503));
    lose(&cluster, ["hopeless", "delayed"]).await;
    delivery(&cluster, "delayed", |it| it.last_error.is_some()).await;
    cluster.shows(&["notifications"], &["agent_lost", "delayed", "pending", "answered 503"]).await;
    cluster.measures(CONTROLLER, "upkeep_controller_notifications_pending 2").await;
    cluster.strike(CONTROLLER, Blow::Term).await;
    receiver.answer(|it| Some(if it.text.contains("hopeless") { 400 } else { 200 }));
    cluster.recover(CONTROLLER, Blow::Term).await;
    let delivered = delivery(&cluster, "delayed", |it| it.state == DeliveryState::Delivered).await;
    let calls = calls_about(&receiver, "delayed");
    assert!(calls.len() > 1 && calls.iter().all(|it| it.body == calls[0].body), "{calls:#?}");
    assert_eq!(delivered.attempts as usize, calls.len());
    cluster.measures(CONTROLLER, "upkeep_controller_notifications_delivered_total 1").await;

    cluster
        .query("UPDATE notifications SET attempts = 29, due_at = now() WHERE state = 'pending'")
        .await;
    let failed = delivery(&cluster, "hopeless", |it| it.state == DeliveryState::Failed).await;
    assert_eq!(failed.attempts, 30);
    assert_eq!(failed.last_error.unwrap(), "the receiver answered 400 Bad Request");
    cluster.measures(CONTROLLER, "upkeep_controller_notifications_failed_total 1").await;

    // While the receiver keeps a call waiting, events are written and judged. Then its answer is lost.
    receiver.answer(|_| None);
    lose(&cluster, ["unanswered"]).await;
    until("a call", async || calls_about(&receiver, "unanswered").len(), |&n| n == 1).await;
    lose(&cluster, ["meanwhile"]).await;
    delivery(&cluster, "meanwhile", |_| true).await;
    cluster.strike(CONTROLLER, Blow::Kill).await;
    receiver.answer(|_| Some(200));
    cluster.query("UPDATE notifications SET due_at = now()").await;
    cluster.recover(CONTROLLER, Blow::Kill).await;
    all_is_sent(&cluster).await;
    let calls = calls_about(&receiver, "unanswered");
    assert!(calls.len() == 2 && calls[0].body == calls[1].body, "{calls:#?}");

    // What happens while no controller runs is told. What happens while they are off is not.
    cluster.strike(CONTROLLER, Blow::Term).await;
    lose(&cluster, ["unwatched"]).await;
    cluster.recover(CONTROLLER, Blow::Term).await;
    delivery(&cluster, "unwatched", |it| it.state == DeliveryState::Delivered).await;
    cluster.restart_with(CONTROLLER, &["-u".into(), "UPKEEP_WEBHOOK_URL".into()]).await;
    let cursor = async || cluster.query("SELECT last_event FROM notifier").await;
    until("them turned off", cursor, |it| it.trim().is_empty()).await;
    lose(&cluster, ["unwanted"]).await;
    cluster.restart_with(CONTROLLER, &settings).await;
    all_is_sent(&cluster).await;
    assert!(["history", "unwanted"].iter().all(|it| calls_about(&receiver, it).is_empty()));
    keeps_its_secrets(&cluster).await;
}

async fn only_admins_may_look(cluster: &Cluster) {
    let add = format!("echo long-enough | {BINARY} user add ann@example.com");
    succeeds(cluster.command("sh").args(["-c", &add])).await;
    let log_in = http().post(format!("{}/users/ann%40example.com/tokens", cluster.info.api_url));
    let answer = log_in.json(&serde_json::json!({"password": "long-enough"})).send().await.unwrap();
    let issued: serde_json::Value = answer.json().await.unwrap();
    for args in [&["notifications"][..], &["notifications", "--test"]] {
        let mut as_ann = cluster.command(BINARY);
        as_ann.env("UPKEEP_TOKEN", issued["token"].as_str().unwrap()).args(args);
        assert_has(&fails(&mut as_ann).await, &["only an admin"]);
    }
}

pub async fn a_flood_is_summed_up_and_the_outbox_is_bounded() {
    let receiver = Receiver::start().await;
    let settings = [("UPKEEP_WEBHOOK_URL", &*receiver.url), ("UPKEEP_WEBHOOK_QUIET", "20s")];
    let mut cluster = Cluster::with(&["--agents", "0"], &settings).await;
    let same = settings.map(|(name, value)| format!("{name}={value}"));
    cluster.add(CONTROLLER, "second", &[&same[0], &same[1]]).await;

    lose(&cluster, 0..2500).await;
    let counts =
        async || Vec::from_iter(receiver.accepted(AgentLost, None).iter().map(|it| it.count));
    let counts = until("all counted", counts, |it| it.iter().sum::<u32>() == 2500).await;
    // One summary, or one for each reading of the events if those were slow.
    assert!((6..=8).contains(&counts.len()), "{counts:?}");

    all_is_sent(&cluster).await;
    cluster.strike("second", Blow::Term).await;
    let fill = "INSERT INTO notifications (body, due_at) SELECT body, now() + interval '1 day'
                FROM (SELECT body FROM notifications LIMIT 1) AS one, generate_series(1, 1002)";
    cluster.query(fill).await;
    cluster.ok(&["notifications", "--test"]).await;
    assert_eq!(cluster.query("SELECT count(*) FROM notifications").await, "1000\n");
    cluster.measures(CONTROLLER, "upkeep_controller_notifications_failed_total 3").await;

    let config = cluster.process(CONTROLLER).command.last().unwrap();
    for (url, cause) in [("kept-secret", "not a URL"), ("ftp://kept-secret", "https://")] {
        let mut controller = cluster.command(BINARY);
        controller.args([CONTROLLER, "--config", config]).env("UPKEEP_WEBHOOK_URL", url);
        let error = fails(&mut controller).await;
        assert_has(&error, &["webhook_url", cause]);
        assert!(!error.contains("kept-secret"), "{error}");
    }

    // The receiver speaks no TLS.
    let wrong = same[0].replace("http:", "https:");
    cluster.restart_with(CONTROLLER, &[wrong]).await;
    assert_has(&cluster.fails(&["notifications", "--test"]).await, &["cannot reach the receiver"]);
    keeps_its_secrets(&cluster).await;
}
