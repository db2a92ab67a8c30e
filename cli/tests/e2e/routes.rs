//! What agents, controllers and managers do for routers. The test itself poses as one.

use std::time::Duration;

use serde_json::{Value, json};
use upkeep_model::AppState;

use crate::harness::*;

#[tokio::test]
async fn a_route_has_one_holder_unless_it_is_shared_and_routers_hear_of_each_change() {
    let cluster = Cluster::with(&["--agents", "1"], &[]).await;
    let bus = cluster.bus().await;
    let mut directory = bus.tap("router.directory").await;
    tokio::join!(cluster.push_hello("shop", "2"), cluster.push_hello("blog", "1"));
    let before = cluster.settled("shop", &[]).await;

    let said = cluster.ok(&["map", "shop", "HTTP://News.Localhost./"]).await;
    assert_eq!(said, "Mapped news.localhost to shop.\n");
    directory.next_where(|it| it["apps"][0]["uris"][1] == "news.localhost").await;
    let held = ["news.localhost is held by the app shop"];
    assert_has(&cluster.fails(&["map", "blog", "news.localhost"]).await, &held);
    let push = ["push", "news", "--path", "examples/hello"];
    assert_has(&cluster.fails(&push).await, &held);
    let patch = cluster.api(reqwest::Method::PATCH, "/apps/blog");
    let refusal = patch.json(&json!({"routes": ["news.localhost"]})).send().await.unwrap();
    assert_eq!(refusal.status(), 409);
    cluster.ok(&[&push[..], &["--route", "news.localhost/today"]].concat()).await;
    cluster.ok(&["map", "blog", "news.localhost", "--share"]).await;
    cluster.ok(&["unmap", "blog", "blog.localhost"]).await;
    cluster.push_hello("shop", "2").await;
    assert_eq!(
        cluster.json::<Value>(&["routes"]).await,
        json!([
            {"route": "news.localhost", "apps": ["blog", "shop"], "ready": 3},
            {"route": "news.localhost/today", "apps": ["news"], "ready": 1},
            {"route": "shop.localhost", "apps": ["shop"], "ready": 2},
        ])
    );
    let page: Value = cluster.get("/routes?limit=1").await;
    assert_eq!(page, json!([{"route": "news.localhost", "apps": ["blog", "shop"], "ready": 3}]));
    let page: Value = cluster.get("/routes?after=news.localhost&limit=1").await;
    assert_eq!(page, json!([{"route": "news.localhost/today", "apps": ["news"], "ready": 1}]));
    assert_eq!(pids(&cluster.settled("shop", &[]).await), pids(&before));

    cluster.ok(&["delete", "shop", "--yes"]).await;
    let is_gone = |it: &Value| it["name"] == "shop" && it["uris"] == json!([]);
    directory.next_where(|it| is_gone(&it["apps"][0])).await;
    cluster.ok(&["map", "blog", "shop.localhost"]).await;
    let all = bus.ask("router.lookup", json!({"after": 0})).await.next().await;
    assert_eq!(all["apps"].as_array().unwrap().len(), 2);
    assert_eq!(all["apps"][0]["uris"], json!(["news.localhost", "shop.localhost"]));

    for round in 0..20 {
        let map = async |app| {
            let call = cluster.api(reqwest::Method::POST, &format!("/apps/{app}/map"));
            call.json(&json!({"route": format!("race-{round}.test")}))
                .send()
                .await
                .unwrap()
                .status()
        };
        let mut statuses = <[_; 2]>::from(tokio::join!(map("blog"), map("news")));
        statuses.sort();
        assert_eq!(statuses, [200, 409]);
    }
}

#[tokio::test]
async fn an_idle_app_finishes_its_requests_sleeps_and_is_woken() {
    let mut cluster = Cluster::with(&["--agents", "1"], &[("UPKEEP_AGENT_TIMEOUT", "1m")]).await;
    let router = cluster.bus().await;
    let pulses = tokio::spawn(async move {
        for seq in 1.. {
            let pulse = json!({"router": "posed", "stamp": {"run": 1, "seq": seq}});
            router.publish("router.pulse", pulse).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
    let bus = cluster.bus().await;
    let (mut directory, mut withdrawals) =
        (bus.tap("router.directory").await, bus.tap("router.unregister").await);
    let manifest = "command: [python3, patient.py]\nidle_after: 1s\nrequest_grace: 1h";
    cluster.admit("dozy", &[manifest]).await;
    let listed = directory.next_where(|it| it["apps"][0]["asleep"] == true).await;
    let wake = json!({"app": listed["apps"][0]["app"]});
    cluster.shows(&["apps"], &["STOPPED (asleep)"]).await;

    let awaited = withdrawals.next_where(|it| it["upkeep"]["awaited"] == true).await;
    let waits = ["waiting for its requests in flight at router"];
    cluster.shows(&["app", "dozy"], &waits).await;
    cluster.kill("agent-1").await;
    bus.round_trip().await;
    withdrawals.so_far();
    cluster.revive("agent-1").await;
    for _ in 0..5 {
        assert_eq!(withdrawals.next().await, awaited);
    }
    let old = cluster.app("dozy").await.extras.remove(0);

    // The only agent takes the replacement while the old instance still waits.
    let mut registrations = bus.tap("router.register").await;
    bus.publish("router.wake", &wake).await;
    let new = registrations.next().await;
    assert_ne!(new["port"], awaited["port"]);
    fetch(&old).await;
    let withdrawn = json!({"router": "posed", "instance": awaited["upkeep"]["instance"]});
    bus.publish("dea.agent-1.withdrawn", withdrawn).await;
    gone(&pids(&[old])).await;
    let story = ["no request for 1s, so put to sleep", "woken by a request"];
    cluster.shows(&["events", "dozy"], &story).await;

    cluster.ok(&["stop", "dozy"]).await;
    bus.round_trip().await;
    directory.so_far();
    bus.publish("router.wake", &wake).await;
    directory.next().await;
    let app = cluster.app("dozy").await.app;
    assert_eq!((app.state, app.asleep), (AppState::Stopped, false));
    pulses.abort();
}
