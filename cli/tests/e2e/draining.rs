//! Drains, rebalances and a host's shutdown.

use upkeep_api::{Agent, AgentState, Rebalancing};

use crate::harness::*;

async fn ids(cluster: &Cluster) -> Vec<String> {
    cluster.calm().await;
    let listed = async || cluster.json::<Vec<Agent>>(&["agents"]).await;
    let agents = until("offers", listed, |all| all.iter().all(|it| it.instances.is_some())).await;
    agents.iter().map(|agent| agent.id.to_string()).collect()
}

/// What it printed, on both streams.
async fn outcome(mut command: Running, succeeds: bool) -> String {
    until("its end", async || command.is_running(), |runs| !runs).await;
    assert_eq!(command.stop().success(), succeeds, "{}", command.output());
    command.output()
}

#[tokio::test]
async fn an_agent_is_drained_and_gets_its_share_back() {
    let mut cluster = Cluster::start().await;
    let [one, other] = &ids(&cluster).await[..] else { panic!("two agents") };
    cluster.push_hello("web", "2").await;
    assert_has(&cluster.fails(&["drain", "nobody"]).await, &["there is no agent nobody"]);

    let told = outcome(cluster.in_background(&["drain", one]), true).await;
    assert_has(&told, &["(1h left)", &format!("has moved from {one} to {other}"), "is drained"]);
    cluster.kill(one).await;
    assert_has(&cluster.fails(&["drain", one]).await, &["does not answer"]);
    cluster.revive(one).await;
    cluster.healthy(one).await;
    cluster.shows(&["status"], &[&format!("Agent {one} is DRAINED")]).await;
    cluster.shows(&["events"], &["told to drain by operator"]).await;

    // With nowhere to go, the instances serve on.
    let before = cluster.settled("web", &[]).await;
    let stuck = cluster.in_background(&["drain", other]);
    stuck.prints("web/0 waits: no room: draining or shutting down (2 agents)").await;
    cluster.shows(&["agents"], &["DRAINING (", "left)"]).await;
    signal(stuck.pid(), Signal::INT);
    assert_has(&outcome(stuck, false).await, &["the drain goes on"]);
    assert_has(&cluster.ok(&["undrain", other]).await, &["keeps 2 instances"]);
    assert_eq!(pids(&cluster.settled("web", &[]).await), pids(&before));

    cluster.ok(&["undrain", one]).await;
    cluster.shows(&["rebalance", "--dry-run"], &["Would move 1 instance"]).await;
    let told = outcome(cluster.in_background(&["rebalance"]), true).await;
    assert_has(&told, &[&format!("has moved from {other} to {one}"), "Rebalanced"]);
    cluster.settled("web", &[]).await;
    let again: Rebalancing = cluster.json(&["rebalance"]).await;
    assert_eq!((again.moves.len(), again.apps_left_alone), (0, 0));

    cluster.ok(&["drain", one]).await;
    let told = cluster.fails(&["drain", other, "--deadline", "200ms"]).await;
    assert_has(&told, &["web/1 is cut off", "the deadline cut off 2 instances"]);
    cluster.shows(&["events", "web"], &["drain has reached its deadline"]).await;
}

#[tokio::test]
async fn a_host_that_shuts_down_drains_unless_it_is_the_last() {
    // The replacement fills the other agent, which then answers no question.
    let env = [("UPKEEP_SHUTDOWN_DEADLINE", "1h"), ("UPKEEP_MAX_INSTANCES", "1")];
    let cluster = Cluster::with(&[], &env).await;
    let [one, other] = &ids(&cluster).await[..] else { panic!("two agents") };
    // It is ready only when the agent would have given up, had it heard no peer.
    let slow = "sleep 9; exec python3 hello.py";
    cluster.ok(&["push", "web", "--path", "examples/hello", "--command", slow]).await;
    let is_on_one = agent_of(&cluster.settled("web", &[]).await[0]) == one;
    let order = if is_on_one { [one, other] } else { [other, one] };
    for (agent, cut_off) in order.into_iter().zip([0, 1]) {
        let pid = cluster.process(agent).pid;
        signal(pid, Signal::USR1);
        until("its exit", async || is_alive(pid), |alive| !alive).await;
        let has_left = |all: &Vec<Agent>| {
            all.iter().any(|it| it.id.as_str() == agent && it.state == AgentState::Left)
        };
        until("its goodbye", async || cluster.json(&["agents"]).await, has_left).await;
        assert_eq!(cluster.happened(&["cut_off"]).await.len(), cut_off);
    }
}

#[tokio::test]
async fn a_host_that_shuts_down_asks_all_agents_only_when_it_overhears_no_offer() {
    let cluster = Cluster::with(&["--agents", "1"], &[("UPKEEP_SHUTDOWN_DEADLINE", "1h")]).await;
    cluster.push_hello("web", "1").await;
    let pid = cluster.process(agent_of(&cluster.settled("web", &[]).await[0])).pid;
    let bus = cluster.bus().await;
    let mut questions = bus.tap("dea.discover").await;

    // This peer answers nothing, and offers for longer than the agent waits for one.
    signal(pid, Signal::USR1);
    let mut ticks = tokio::time::interval(std::time::Duration::from_millis(100));
    for _ in 0..90 {
        ticks.tick().await;
        bus.publish("dea.advertise", r#"{"id":"peer","available_memory":64}"#).await;
    }
    assert!(is_alive(pid));
    let asked = questions.so_far().len();
    assert!(asked < 4, "it asked {asked} times");

    questions.next().await;
    until("its exit", async || is_alive(pid), |alive| !alive).await;
}
