//! Each cause is brought about on a real cluster, and `upkeep why` must name it.

use upkeep_api::{Cause, ClusterWhy, Health, Trouble, Why};

use crate::harness::*;

#[test]
fn every_cause_is_explained() {
    side_by_side(["apps", "restarts", "waits", "restraints"], async |story| match story {
        "apps" => apps_in_trouble().await,
        "restarts" => five_causes_of_a_restart_outlive_instance_agent_and_manager().await,
        "waits" => waits_for_a_drain_a_silent_agent_and_the_database().await,
        _ => what_holds_healing_back().await,
    });
}

/// Waits until that is the gravest cause, and the command prints all of `parts`.
async fn says(
    cluster: &Cluster,
    app: &str,
    cause: Cause,
    health: Health,
    parts: &[&str],
) -> Trouble {
    let why = async || cluster.get::<Why>(&format!("/apps/{app}/why")).await;
    let is_it = |why: &Why| {
        why.health == health && why.troubles.first().is_some_and(|it| it.cause == cause)
    };
    let mut why = until(&format!("{app} {health} for {cause:?}"), why, is_it).await;
    cluster.shows(&["why", app], parts).await;
    why.troubles.remove(0)
}

async fn apps_in_trouble() {
    let cluster = &Cluster::start().await;
    cluster.calm().await;
    assert_eq!(cluster.ok(&["why"]).await, "Nothing is wrong.\n");
    assert_has(&cluster.fails(&["why", "nobody"]).await, &["no app", "nobody"]);
    tokio::join!(
        no_room(cluster),
        back_off_and_giving_up(cluster),
        the_wrong_port(cluster),
        a_rollout_stalls_and_is_reverted(cluster),
        a_kill_is_held_by_the_budget(cluster),
        what_an_app_prints_stays_text(cluster),
        checks_that_never_pass(cluster),
        flapping_in_place_and_failed_work(cluster),
        canaries_and_a_halt(cluster),
    );
    let all = ["large is down", "loop is down", "herd is degraded", "upkeep why large"];
    cluster.shows(&["why"], &all).await;
    let why: ClusterWhy = cluster.json(&["why"]).await;
    assert!(why.apps.is_sorted_by_key(|it| it.health) && why.health == Health::Down, "{why:#?}");

    let add = format!("echo a-long-password | {BINARY} user add ann@example.com");
    succeeds(cluster.command("sh").args(["-c", &add])).await;
    let login = http().post(format!("{}/users/ann@example.com/tokens", cluster.info.api_url));
    let login = login.json(&serde_json::json!({"password": "a-long-password"})).send().await;
    let token: serde_json::Value = login.unwrap().json().await.unwrap();
    let mut as_ann = [cluster.command(BINARY), cluster.command(BINARY)];
    as_ann.iter_mut().for_each(|it| _ = it.env("UPKEEP_TOKEN", token["token"].as_str().unwrap()));
    assert_eq!(succeeds(as_ann[0].arg("why")).await, "Nothing is wrong.\n");
    assert_has(&fails(as_ann[1].args(["why", "large"])).await, &["no app"]);
}

async fn no_room(cluster: &Cluster) {
    cluster.admit("large", &[IDLER, "instances: 3\nmemory: 900G"]).await;
    let parts = [
        "large is down, with 0 of 3 instances ready: indices 0-2 have no room",
        "On 2 agents, less than 900G of memory free: agent-",
        " free), agent-",
        "as soon as an agent advertises room",
        "less memory",
    ];
    assert_eq!(says(cluster, "large", Cause::NoRoom, Health::Down, &parts).await.count, 3);
}

async fn back_off_and_giving_up(cluster: &Cluster) {
    let broken = "routes: []\ncommand: echo cannot reach the queue >&2; exit 3";
    cluster.admit("loop", &[broken, "restart: {immediate: 1, delay: 1h, noise: 0s}"]).await;
    let parts = [
        "index 0 is backing off after crash 2 (exited with status 3)",
        "After 1 restart at once, each waits 1h",
        "crash 1 of this index, so it restarts at once",
        "| cannot reach the queue",
        "upkeep retry loop",
    ];
    let next = says(cluster, "loop", Cause::BackOff, Health::Down, &parts).await.next_at.unwrap();
    let last = cluster.json::<Why>(&["why", "loop"]).await.restarts.pop().unwrap();
    assert_eq!((last.exit_status, last.recovered), (Some(3), None));
    assert_eq!(last.next_attempt.unwrap().as_second() - last.time.as_second(), 3600);
    assert!(next.as_second().abs_diff(last.next_attempt.unwrap().as_second()) < PATIENCE.as_secs());

    cluster.admit("quit", &[broken, "restart: {attempts: 1}"]).await;
    let parts =
        ["upkeep gave up on index 0 after crash 2", "the limit is 1 restart", "upkeep retry quit"];
    assert_eq!(says(cluster, "quit", Cause::GaveUp, Health::Down, &parts).await.next_at, None);
}

async fn the_wrong_port(cluster: &Cluster) {
    let deaf = r#"command: >-
  python3 -c 'import socket, time; s = socket.create_server(("127.0.0.1", 0));
  print("serving on", s.getsockname()[1], flush=True); time.sleep(1000)'; true"#;
    let port = cluster.admit("deaf", &[deaf]).await.has_concern("listens on").await.port.unwrap();
    let logs = cluster.shows(&["logs", "deaf"], &["serving on"]).await;
    let other = logs.split_whitespace().last().unwrap();
    let finding = format!(
        "index 0 is never ready (it listens on 127.0.0.1:{other}, and not on $PORT ({port}))"
    );
    let parts = [&finding, "it is killed, which counts as a crash", "| serving on"];
    says(cluster, "deaf", Cause::NeverReady, Health::Down, &parts).await;

    cluster.admit("late", &[deaf, "ready_timeout: 12s", NO_RESTART]).await;
    let parts = ["not listening on $PORT", "; it listens on 127.0.0.1:", "Have it listen on"];
    says(cluster, "late", Cause::BackOff, Health::Down, &parts).await;
}

async fn a_rollout_stalls_and_is_reverted(cluster: &Cluster) {
    let app = cluster.admit("roll", &[IDLER, "instances: 2"]).await;
    app.settled(&[]).await;
    cluster.app_where("roll", "a proven release", |it| it.app.rollout.is_none()).await;
    cluster
        .shows(&["why", "roll"], &["roll is healthy, with 2 of 2 instances ready.", "Last change"])
        .await;
    cluster.admit("roll", &[IDLER, "instances: 2\nmemory: 900G"]).await;
    let parts = [
        "the rollout of release 2 is stalled at 0 of 2 healthy, as index 0 has no room",
        "it is reverted to release 1",
        "upkeep rollback roll",
    ];
    says(cluster, "roll", Cause::RolloutStalled, Health::Degraded, &parts).await.next_at.unwrap();
    let troubles = cluster.json::<Why>(&["why", "roll"]).await.troubles;
    assert!(troubles.iter().all(|it| it.cause != Cause::Stopping), "the old release serves on");

    cluster.admit("roll", &["routes: []\ninstances: 2\ncommand: echo no such table; exit 1"]).await;
    let parts = [
        "roll is healthy",
        "but release 3 failed and was reverted to release 1",
        "| no such table",
    ];
    cluster.shows(&["why", "roll"], &parts).await;
    says(cluster, "roll", Cause::Reverted, Health::Healthy, &parts).await;
    cluster.shows(&["why"], &[parts[1]]).await;
}

async fn a_kill_is_held_by_the_budget(cluster: &Cluster) {
    let manifest = "instances: 3\nkill_budget: 1
liveness: {exec: test ! -e $CUES/sick || ! echo no database, period: 500ms, timeout: 1m, failures: 1}";
    let app = cluster.admit("herd", &[IDLER, manifest, NO_RESTART]).await;
    app.settled(&[]).await;
    app.give("sick");
    app.crashes(1).await;
    let parts = [
        "are unhealthy (liveness check",
        "no database), and the kill is held",
        "At most 1 instance",
    ];
    says(cluster, "herd", Cause::KillBudget, Health::Degraded, &parts).await;
}

async fn checks_that_never_pass(cluster: &Cluster) {
    let check = "{exec: test -e $CUES/well, period: 1s, timeout: 1m}";
    cluster.admit("slow", &[IDLER, &format!("startup: {check}")]).await;
    let app = cluster.admit("cold", &[IDLER, &format!("readiness: {check}")]).await;
    app.give("well");
    app.runs().await;
    app.take("well");
    let parts = ["index 0 is out of routing (readiness check", "gets nothing killed"];
    assert_eq!(says(cluster, "cold", Cause::Unready, Health::Down, &parts).await.next_at, None);
    let parts =
        ["index 0 is never ready (startup check", "If they go on failing it is killed, in about "];
    says(cluster, "slow", Cause::NeverReady, Health::Down, &parts).await.next_at.unwrap();
    for name in ["cold", "slow"] {
        cluster.ok(&["stop", name]).await;
        cluster.shows(&["why", name], &[&format!("{name} is stopped.")]).await;
    }
}

async fn flapping_in_place_and_failed_work(cluster: &Cluster) {
    let thrice = "routes: []
command: echo >> runs; test $(wc -l < runs) -gt 3 && exec sleep 1000; exit 7
restart: {in_place: {attempts: unlimited, immediate: 100}}";
    cluster.admit("shaky", &[thrice]).await.runs_after(3).await;
    let parts = ["has crashed 3 times lately (exited with status 7)", "After 100 restarts at once"];
    says(cluster, "shaky", Cause::Flapping, Health::Degraded, &parts).await;

    let job = "routes: []\ninstances: 2\ncommand: echo I am $UPKEEP_INDEX; exit 4$UPKEEP_INDEX";
    cluster.admit("job", &[job, "restart: {when: never}"]).await.crashes(2).await;
    let parts = ["indices 0-1 have failed (index 0: exited with status 40)", "| I am 0"];
    says(cluster, "job", Cause::Failed, Health::Down, &parts).await;
}

async fn canaries_and_a_halt(cluster: &Cluster) {
    let pace = "instances: 2\nrollout: {canaries: 1, min_healthy: 1s, auto_revert: false}";
    cluster.admit("bird", &[IDLER, pace]).await.settled(&[]).await;
    cluster.app_where("bird", "a proven release", |it| it.app.rollout.is_none()).await;
    cluster.ok(&["env", "bird", "SONG=new"]).await;
    says(cluster, "bird", Cause::AwaitsPromotion, Health::Changing, &["upkeep promote bird"]).await;
    cluster.admit("bird", &["routes: []\ncommand: exit 1", pace]).await;
    let parts = ["release 3 is halted (index 0 crashed 3 times", "Release 1 serves on"];
    says(cluster, "bird", Cause::RolloutHalted, Health::Degraded, &parts).await;
    cluster.ok(&["delete", "bird", "--yes"]).await;
}

async fn waits_for_a_drain_a_silent_agent_and_the_database() {
    let mut cluster = Cluster::with(&["--agents", "1"], &[]).await;
    cluster.admit("only", &[LONER]).await.settled(&[]).await;
    cluster.admit("stays", &[IDLER, "replace_after: 1h"]).await.settled(&[]).await;
    cluster.ok(&["drain", "agent-1", "--no-wait"]).await;
    let parts =
        ["has to move, and agent-1 is draining", "stopped all the same", "upkeep undrain agent-1"];
    says(&cluster, "stays", Cause::NoRoom, Health::Degraded, &parts).await;
    cluster.shows(&["why"], &[", and agent-1 is draining"]).await;
    cluster.ok(&["undrain", "agent-1"]).await;
    cluster.shows(&["why"], &["Nothing is wrong."]).await;

    cluster.strike("agent-1", Blow::Freeze).await;
    let parts = ["index 0 may still run on agent-1", "upkeep declare-dead agent-1"];
    says(&cluster, "only", Cause::Unconfirmed, Health::Down, &parts).await;
    let parts = ["index 0 is waiting for agent-1", "It starts elsewhere in 59m"];
    says(&cluster, "stays", Cause::AgentAway, Health::Down, &parts).await;
    cluster.recover("agent-1", Blow::Freeze).await;

    cluster.strike("postgres", Blow::Kill).await;
    let parts = ["the database does not answer", "Apps run on", "upkeep doctor"];
    tokio::join!(cluster.shows(&["why"], &parts), cluster.shows(&["why", "only"], &parts));
}

async fn what_an_app_prints_stays_text(cluster: &Cluster) {
    let manifest = r#"routes: []
command: |
  head -c 10000000 /dev/zero | tr '\0' x; echo
  printf '\033]0;title\007\033[2J<b>\377\000\rfine\n'; exit 1"#;
    cluster.admit("rude", &[manifest, NO_RESTART]).await;
    let text = cluster.shows(&["why", "rude"], &["xxx…", "<b>\u{fffd}\u{fffd}fine"]).await;
    assert!(
        text.len() < 10_000 && !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
}

async fn five_causes_of_a_restart_outlive_instance_agent_and_manager() {
    let mut cluster = Cluster::start().await;
    let manifest = r#"routes: []
memory: 48M
restart: {immediate: 100, move: false}
liveness: {exec: 'test ! -e $CUES/sick || ! { rm $CUES/sick; echo wedged; }', period: 200ms, timeout: 1m, failures: 1}
command: |
  echo run on $UPKEEP_AGENT
  while sleep 0.1; do
    if rm $CUES/exit; then exit 1; fi
    if rm $CUES/hog; then exec python3 -c 'import time; x = b"x" * 2**28; time.sleep(1000)'; fi
  done 2> /dev/null"#;
    let app = cluster.admit("web", &[manifest]).await;
    let mut slot = app.runs().await;
    for cue in ["exit", "hog", "sick", ""] {
        match cue {
            "" => signal(slot.pid.unwrap(), Signal::KILL),
            _ => app.give(cue),
        }
        slot = cluster.settled("web", &[slot]).await.remove(0);
    }
    let (lost, last) = (
        agent_of(&slot).to_owned(),
        "SELECT count(*) FROM last_words JOIN events USING (instance) WHERE message LIKE '%SIGKILL%'",
    );
    until("its last lines stored", async || cluster.query(last).await, |it| it.trim() == "1").await;
    let mut friend = cluster.admit("friend", &[IDLER, "instances: 2"]).await.settled(&[]).await;
    friend.retain(|it| agent_of(it) == lost);
    cluster.strike(&lost, Blow::Freeze).await;
    let moved = cluster.settled("web", &[slot]).await.remove(0);
    cluster.settled("friend", &friend).await;
    let grouped = format!("2 instances of 2 apps went when {lost} was lost.\n  Apps  friend, web");
    cluster.shows(&["why"], &[&grouped, &format!(", and {lost} was lost")]).await;
    cluster.shows(&["why", "web"], &[&format!("later on {}", agent_of(&moved))]).await;

    cluster.kill(MANAGER).await;
    let parts =
        ["How web stands is not known: no health manager answers", &format!("| run on {lost}")];
    says(&cluster, "web", Cause::NoManager, Health::Unknown, &parts).await;
    let restarts = cluster.json::<Why>(&["why", "web"]).await.restarts;
    let causes =
        ["exited with status 1", "out of memory", "its liveness check", "SIGKILL", "was lost"];
    assert_eq!(restarts.len(), causes.len(), "{restarts:#?}");
    for (restart, cause) in restarts.iter().zip(causes) {
        assert_has(&restart.cause, &[cause]);
        assert_eq!(restart.agent.as_ref().unwrap().as_str(), lost);
        assert!(
            restart.time <= restart.next_attempt.unwrap()
                && restart.next_attempt <= restart.recovered
        );
    }
    assert_eq!(
        Vec::from_iter(restarts.iter().map(|it| it.exit_status)),
        [Some(1), Some(137), None, Some(137), None]
    );
    assert_has(restarts[2].check_output.as_ref().unwrap(), &["failed", "wedged"]);
    assert_has(&restarts[3].rule, &["crash 4 of this index, so it restarts at once"]);
    cluster.recover(&lost, Blow::Freeze).await;
}

async fn what_holds_healing_back() {
    let mut cluster = Cluster::with(&["--agents", "3"], &[]).await;
    let before = cluster.admit("web", &[IDLER, "instances: 3"]).await.settled(&[]).await;
    cluster.calm().await;
    cluster.back_up_to("other").await;

    cluster.ok(&["pause", "web"]).await;
    says(&cluster, "web", Cause::Paused, Health::Healthy, &["but the app's healing is paused"])
        .await;
    kill_and_wait(&pids(&before[..1])).await;
    let parts = [
        "2 of 3 instances ready: index 0 is not started, as the app's healing is paused",
        "upkeep resume web",
    ];
    cluster.shows(&["why", "web"], &parts).await;
    says(&cluster, "web", Cause::Paused, Health::Degraded, &parts).await;
    cluster.ok(&["resume", "web"]).await;
    let before = cluster.patient("web").settled(&before[..1]).await;

    let silent = ["agent-1", "agent-2"];
    for agent in silent {
        cluster.strike(agent, Blow::Freeze).await;
    }
    let parts = [
        "on agents that are silent, and the silence brake is on (2 of 3",
        "upkeep brake release silence",
    ];
    says(&cluster, "web", Cause::SilenceBrake, Health::Unknown, &parts).await.next_at.unwrap();
    cluster.shows(&["why"], &["How the apps stand is not known: the silence brake"]).await;
    for agent in silent {
        cluster.recover(agent, Blow::Freeze).await;
    }
    cluster.shows(&["why"], &["Nothing is wrong."]).await;

    cluster.ok(&["restart", "web", "--wait"]).await;
    cluster.patient("web").settled(&before).await;
    cluster.swap_database("other").await;
    let parts = ["is newer than the database", "upkeep brake release database"];
    says(&cluster, "web", Cause::DatabaseBrake, Health::Degraded, &parts).await;
    cluster.shows(&["why"], &parts).await;
    cluster.ok(&["delete", "web", "--yes"]).await;

    let new = cluster.admit("new", &[IDLER]).await.settled(&[]).await;
    cluster.strike(agent_of(&new[0]), Blow::Freeze).await;
    cluster.restart_with(MANAGER, &["UPKEEP_AGENT_TIMEOUT=1h".into()]).await;
    let parts = [
        "index 0 is not started, as the manager has not heard the bus for long enough",
        "It trusts its view in",
    ];
    says(&cluster, "new", Cause::StaleView, Health::Unknown, &parts).await.next_at.unwrap();
    cluster.recover(agent_of(&new[0]), Blow::Freeze).await;
}
