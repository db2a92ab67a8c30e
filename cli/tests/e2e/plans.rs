//! Each plan is compared with what the cluster then does.

use std::{fs, io::Write};

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use upkeep_api::{
    Agent, AppPlan, FilesChange, LossPlan, Outlook, PushEffect, PushPlan, Slot, Turnover,
};
use upkeep_model::Wait;

use crate::{api::answer, harness::*};

const WORKER: &str = "command: exec sleep 1000\nroutes: []\nmemory: 64M\n";
const PASSWORD: &str = "correct-horse";

/// What it printed, having exited with `code`.
async fn plan_as(cluster: &Cluster, token: &str, args: &[&str], code: i32) -> String {
    let mut cli = cluster.command(BINARY);
    let ended = cli.env("UPKEEP_TOKEN", token).arg("plan").args(args).output().await.unwrap();
    let printed = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert_eq!(ended.status.code(), Some(code), "{args:?}: {printed}");
    printed
}

async fn plan(cluster: &Cluster, args: &[&str], code: i32) -> String {
    plan_as(cluster, &cluster.info.token, args, code).await
}

async fn plan_json<T: DeserializeOwned>(cluster: &Cluster, args: &[&str], code: i32) -> T {
    serde_json::from_str(&plan(cluster, &[args, &["--json"]].concat(), code).await).unwrap()
}

async fn plan_one(cluster: &Cluster, args: &[&str], code: i32) -> (AppPlan, Turnover) {
    let app = plan_json::<PushPlan>(cluster, args, code).await.apps.remove(0);
    (app.clone(), app.instances.unwrap())
}

/// Placement breaks ties by the agents' counts, so a plan holds only once those are heard.
async fn offers_count(cluster: &Cluster, instances: u32) {
    let listed = async || cluster.json::<Vec<Agent>>(&["agents"]).await;
    let are_in =
        |all: &Vec<Agent>| all.iter().map(|it| it.instances).sum::<Option<_>>() == Some(instances);
    until("every offer", listed, are_in).await;
}

fn assert_placed_as_planned(turnover: &Turnover, slots: &[Slot]) {
    for step in &turnover.steps {
        assert_eq!(step.to, slots[step.index.0 as usize].agent, "{turnover:#?}");
    }
}

/// Every row and sequence but the manager's lease, the stored packages, and the offers.
async fn everything(cluster: &Cluster) -> (String, String, Value) {
    let rows = "SELECT query_to_xml(format('TABLE %I', name), true, true, '') FROM (
                    SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'leases'
                    UNION SELECT 'pg_sequences' ORDER BY 1) AS tables (name)";
    let files = succeeds(cluster.command("find").arg(cluster.dir().join("packages"))).await;
    (cluster.query(rows).await, files, cluster.json(&["agents"]).await)
}

#[tokio::test]
async fn a_push_does_what_its_plan_said_and_the_plan_changes_nothing() {
    // No advertisement comes by itself, so none can mend offers that a plan has damaged.
    let env = [("UPKEEP_MAX_MEMORY", "200M"), ("UPKEEP_ADVERTISE_PERIOD", "1h")];
    let cluster = Cluster::with(&["--agents", "3"], &env).await;
    cluster.calm().await;
    offers_count(&cluster, 0).await;
    let yml = format!("name: web\n{WORKER}instances: 3\nrollout: {{min_healthy: 0s}}\n");
    let folder = cluster.folder(&[("upkeep.yml", &yml), ("data", "one")]);
    let web = ["--path", &folder];
    let with = |more: &[&'static str]| [&web[..], more].concat();

    let (app, turnover) = plan_one(&cluster, &web, 0).await;
    assert_eq!((app.effect, app.files), (PushEffect::NewApp, Some(FilesChange::New)));
    assert_eq!((turnover.starts, turnover.batches), (3, 1));
    cluster.ok(&["push", "--path", &folder]).await;
    let first = cluster.settled("web", &[]).await;
    assert_placed_as_planned(&turnover, &first);
    cluster.app_where("web", "a proven release", |it| it.app.rollout.is_none()).await;
    until("its events", async || cluster.happened(&["running"]).await.len(), |n| *n == 3).await;
    offers_count(&cluster, 3).await;

    let before = everything(&cluster).await;
    assert_has(&before.0, &["apps_id_seq", "<kind>running</kind>", "<sha256>"]);
    let said = plan(&cluster, &with(&["--no-wait"]), 0).await;
    assert_has(&said, &["unchanged, and still at release 1", "starts and stops nothing"]);
    let said = plan(&cluster, &with(&["--instances", "2"]), 0).await;
    assert_has(&said, &["changed in place", "instances: 3 → 2", "stop index 2 on"]);
    let no_room = "no room: less than 64M of memory free (3 agents)";
    let said = plan(&cluster, &with(&["--instances", "11"]), 3).await;
    assert_has(&said, &["starts 6 instances", &format!("Does not fit: indices 9, 10: {no_room}")]);
    let said = plan(&cluster, &with(&["--memory", "150M"]), 3).await;
    assert_has(&said, &["memory: 64M → 150M", "would fail", "would go back to release 1"]);
    let said = plan(&cluster, &["other", "--image", "example/absent:1", "--memory", "1G"], 3).await;
    assert_has(&said, &["a new app", "image: (not set) → example/absent:1", "can be pulled"]);
    fs::write(format!("{folder}/data"), "two").unwrap();
    let said = plan(&cluster, &with(&["--command", "\u{1b}[2Jclear"]), 0).await;
    assert_has(&said, &["files: changed", "replaces 3 instances, in 3 batches", "(surge)"]);
    assert!(!said.contains('\u{1b}'), "{said}");
    plan(&cluster, &["--lose", "agent-1"], 0).await;
    let (app, turnover) = plan_one(&cluster, &web, 0).await;
    assert_eq!(everything(&cluster).await, before);

    assert_eq!((app.effect, app.release, &app.changes), (PushEffect::NewRelease, Some(2), &vec![]));
    assert_has(&cluster.ok(&["push", "--path", &folder]).await, &["as release 2"]);
    assert_placed_as_planned(&turnover, &cluster.settled("web", &first).await);
    let started = cluster.events_of_kind("web", "starting").await;
    let order = Vec::from_iter(started[3..].iter().map(|it| it.index.unwrap()));
    assert_eq!(Vec::from_iter(turnover.steps.iter().map(|it| it.index)), order);
    assert!(turnover.steps.iter().all(|it| it.from == first[it.index.0 as usize].agent));

    offers_count(&cluster, 3).await;
    let (_, turnover) = plan_one(&cluster, &with(&["--instances", "10"]), 3).await;
    cluster.ok(&["push", "--path", &folder, "--instances", "10", "--no-wait"]).await;
    let waits = |slots: &[Slot]| Vec::from_iter(slots.iter().filter_map(|it| it.wait.clone()));
    let planned = [turnover.waiting[0].wait.clone()];
    cluster.app_where("web", "the planned wait", |it| waits(&it.slots) == planned).await;
}

#[tokio::test]
async fn a_plan_meets_the_refusals_of_a_push_and_shows_no_secret() {
    let cluster = Cluster::with(&["--agents", "0"], &[("UPKEEP_QUOTA_MEMORY", "100M")]).await;
    cluster.calm().await;
    let file = |name: &str, text: &str| format!("{}/{name}", cluster.folder(&[(name, text)]));
    cluster.feed(&["user", "add", "ann@example.com"], PASSWORD).await.unwrap();
    let log_in = http().post(format!("{}/users/ann%40example.com/tokens", cluster.info.api_url));
    let ann = answer(log_in.json(&json!({"password": PASSWORD}))).await.1["token"].take();
    let ann = ann.as_str().unwrap();

    // Each is refused only because of the one before it.
    let routed = "command: exec sleep 1000\nmemory: 64M\nroutes: [shop.localhost]\npath: none";
    let both = file("both.yml", &format!("name: one\n{routed}\n---\nname: two\n{routed}\n"));
    let (taken, quota) = ("shop.localhost is held by the app one", "would take 128M");
    let said = plan_as(&cluster, ann, &["-f", &both], 3).await;
    assert_has(&said, &["one: a new app", "two: the push would be refused", taken, quota]);
    let mut push = cluster.command(BINARY);
    push.env("UPKEEP_TOKEN", ann).args(["push", "-f", &both, "--no-wait"]);
    assert_has(&fails(&mut push).await, &[taken]);
    assert_has(&plan_as(&cluster, ann, &["two", "-f", &both], 3).await, &[taken, quota]);

    let needy = file("needy.yml", &format!("name: db\n{WORKER}secrets: [KEY]\nbindings: [sql]\n"));
    let said = plan(&cluster, &["-f", &needy], 3).await;
    assert_has(&said, &["there is no binding named sql", "upkeep secret set db KEY --create"]);
    cluster
        .feed(&["binding", "set", "sql"], json!({"key": "open-sesame"}).to_string())
        .await
        .unwrap();
    cluster.feed(&["secret", "set", "db", "KEY", "--create"], PASSWORD).await.unwrap();
    let pasted = format!("connect {PASSWORD} open-sesame");
    let said = plan(&cluster, &["-f", &needy, "--command", &pasted], 3).await;
    assert_has(&said, &["→ connect [secret] [secret]", "binding.sql: (not set) → [secret]"]);
    let said = plan_as(&cluster, ann, &["-f", &needy], 3).await;
    assert_has(&said, &["an app named db exists already"]);
    assert!(!said.contains("memory"), "{said}");

    let pod = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"KEY": "battery-staple"}},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "spec": {"containers": [
            {"name": "db", "image": "example/db:1", "envFrom": [{"secretRef": {"name": "db"}}]}]}},
    ]});
    let said = plan(&cluster, &["-f", &file("pod.json", &pod.to_string()), "--json"], 3).await;
    assert_has(&said, &["secret.KEY", "example/db:1"]);
    assert!(!said.contains("battery-staple") && !said.contains(PASSWORD), "{said}");
    let manifest =
        file("manifest.yml", "applications:\n- {name: cf, command: run, instances: ((n))}\n");
    assert_has(&plan(&cluster, &["-f", &manifest, "--var", "n=4"], 3).await, &["→ 4"]);
    let job = "job \"job\" {\n group \"job\" {\n task \"t\" {\n driver = \"raw_exec\"\n config {\n command = \"run\"\n}\n}\n}\n}\n";
    assert_has(&plan(&cluster, &["-f", &file("job.nomad", job)], 3).await, &["job: a new app"]);

    assert_has(&plan_as(&cluster, ann, &["--lose", "any"], 1).await, &["only an admin"]);
    assert_has(&plan(&cluster, &["db", "--lose", "any"], 2).await, &["cannot be used with"]);
    let many = Vec::from_iter((0..101).map(|n| json!({"name": format!("app{n}")})));
    for (path, body, problem) in [
        ("/plan/push", json!({"apps": many}), "1 to 100"),
        ("/plan/push", json!({"apps": [many[0], many[0]]}), "app0 is named twice"),
        ("/plan/loss", json!({}), "at least one"),
    ] {
        let (status, body) = answer(cluster.api(Method::POST, path).json(&body)).await;
        assert_eq!(status, 400, "{body}");
        assert_has(&body.to_string(), &[problem]);
    }
}

#[tokio::test]
async fn the_death_of_an_agent_does_what_its_plan_said() {
    let env = [("UPKEEP_MAX_MEMORY", "600M"), ("UPKEEP_MASS_LOSS_WAIT", "7m")];
    let mut cluster = Cluster::with(&["--agents", "3"], &env).await;
    let config = cluster.process("agent-1").command.last().unwrap().clone();
    let mut config = fs::OpenOptions::new().append(true).open(config).unwrap();
    writeln!(config, "zone = \"east\"\nmax_memory = \"2G\"").unwrap();
    cluster.kill("agent-1").await;
    cluster.revive("agent-1").await;
    cluster.calm().await;
    let listed = async || cluster.json::<Vec<Agent>>(&["agents"]).await;
    until("the zone", listed, |all| all[0].zone.is_some()).await;
    offers_count(&cluster, 0).await;

    // A zone of its own gets one of each app's two instances.
    for (name, more) in [
        ("plain", "instances: 2"),
        ("single", "instances: 2\nat_most_one: true"),
        ("patient", "instances: 2\nreplace_after: 1h"),
        ("paused", "instances: 2"),
        ("large", "sidecars: {cache: {command: exec sleep 1000, memory: 900M}}"),
    ] {
        let folder = cluster.folder(&[("upkeep.yml", &format!("{WORKER}{more}\n"))]);
        cluster.ok(&["push", name, "--path", &folder, "--no-wait"]).await;
        cluster.settled(name, &[]).await;
    }
    cluster.ok(&["pause", "paused"]).await;
    offers_count(&cluster, 9).await;

    assert_has(&plan(&cluster, &["--lose", "nobody"], 1).await, &["no live agent nobody"]);
    assert_has(&plan(&cluster, &["--lose-zone", "west"], 1).await, &["zone west", "are: east"]);
    let most = plan(&cluster, &["--lose-zone", "east", "--lose", "agent-2"], 3).await;
    assert_has(&most, &["With 2 of 3 agents silent, the brake holds everything for 7m"]);
    let said = plan(&cluster, &["--lose", "agent-1"], 3).await;
    assert_has(&said, &["takes 5 instances: 1 would move, 3 would wait, 1 would not fit"]);
    assert_has(&said, &["less than 964M of memory free (2 agents)", "meanwhile for: large."]);
    let planned: LossPlan = plan_json(&cluster, &["--lose-zone", "east"], 3).await;
    assert_eq!((planned.outlook, planned.brake), (Outlook::DoesNotFit, None));

    cluster.kill("agent-1").await;
    let slot = async |app: &str, index: u32| cluster.app(app).await.slots.remove(index as usize);
    for it in &planned.moves {
        let comes_true = |slot: &Slot| match (it.wait.as_ref().or(it.stuck.as_ref()), &slot.wait) {
            (Some(Wait::AgentAway { agent, .. }), Some(Wait::AgentAway { agent: real, .. })) => {
                agent == real
            }
            // The dead agent is counted too, for as long as its last offer holds.
            (Some(Wait::Room(why)), Some(Wait::Room(real))) => why.agents[0].0 == real.agents[0].0,
            (None, None) => slot.agent == it.to,
            (planned, real) => planned == real.as_ref(),
        };
        let look = async || slot(it.app.as_str(), it.index.0).await;
        until(&format!("{it:?}"), look, comes_true).await;
    }
    cluster.ok(&["declare-dead", "agent-1", "--yes"]).await;
    cluster.ok(&["resume", "paused"]).await;
    for it in planned.moves.iter().filter(|it| it.wait.is_some()) {
        let look = async || slot(it.app.as_str(), it.index.0).await;
        until(&format!("{it:?}"), look, |slot| slot.agent == it.to).await;
    }
}
