//! Follows docs/injecting.md. Its shell blocks run as written, with a `nats` that hands its
//! arguments to the test, which sends them to the real server.

use std::fs;

use serde_json::{Value, json};
use upkeep_model::SlotState;

use crate::harness::*;

struct Reader<'a> {
    cluster: &'a Cluster,
    bus: Bus,
    blocks: std::vec::IntoIter<String>,
    variables: String,
    /// In the order of the page's `nats sub` commands, followed by replies to requests.
    taps: Vec<Tap>,
}

impl Reader<'_> {
    async fn next_block(&mut self) {
        let block = self.blocks.next().expect("the page has another block");
        self.run(&block).await;
    }

    async fn run(&mut self, block: &str) {
        let script = format!(
            "set -e; upkeep() {{ {BINARY} \"$@\"; }}; nats() {{ printf 'nats\\t%s\\t%s\\t%s\\n' \"$@\"; }}
             {}\n{}\ndeclare -p APP VERSION NATS_URL",
            self.variables,
            block.replace(" &\n", "\n"),
        );
        let output =
            succeeds(self.cluster.command("bash").env_remove("UPKEEP_API").args(["-c", &script]))
                .await;
        self.variables = output
            .lines()
            .filter(|line| line.starts_with("declare "))
            .collect::<Vec<_>>()
            .join("\n");
        for line in output.lines().filter_map(|line| line.strip_prefix("nats\t")) {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["pub", subject, payload] => self.bus.publish(subject, payload).await,
                ["sub", subject, ""] => self.taps.push(self.bus.tap(subject).await),
                ["request", subject, payload] => {
                    self.taps.push(self.bus.ask(subject, payload).await)
                }
                _ => panic!("the test cannot do `nats {line}`"),
            }
        }
    }

    async fn gets_a_start(&mut self) {
        let start = self.taps[0].next().await;
        assert_eq!(json!([start["name"], start["index"]]), json!(["playground", 0]));
    }
}

#[tokio::test]
async fn the_page_works_beside_real_agents_and_apps() {
    // The cluster's own timers are made short, so that any pause of the test stands for a long one.
    let cluster =
        Cluster::with(&[], &[("UPKEEP_DROPLET_LOST", "100ms"), ("UPKEEP_START_TIMEOUT", "100ms")])
            .await;
    cluster.ok(&["login", "--dir", cluster.dir().to_str().unwrap()]).await;
    let page = fs::read_to_string(repository().join("docs/injecting.md")).unwrap();
    let blocks: Vec<_> = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect();
    let mut reader = Reader {
        cluster: &cluster,
        bus: cluster.bus().await,
        blocks: blocks.into_iter(),
        variables: String::new(),
        taps: Vec::new(),
    };
    let app = ["app", "playground"];

    reader.next_block().await;
    assert_has(&reader.variables, &[&cluster.info.nats_url]);
    assert_has(&page, &["no room: no runtime playground (2 agents)"]);
    cluster.shows(&app, &["DOWN", "no room: no runtime playground (2 agents)"]).await;
    reader.next_block().await;

    reader.next_block().await;
    reader.gets_a_start().await;
    cluster.push_hello("web", "3").await;
    let web = cluster.app("web").await.slots;
    cluster.push_worker("huge", "true", &["--memory", "10T"]).await;
    cluster.shows(&["app", "huge"], &["dedicated to other runtimes (1 agent)"]).await;

    reader.next_block().await;
    cluster.shows(&app, &["RUNNING", "first", "my-dea"]).await;

    reader.next_block().await;
    assert_eq!(
        reader.taps[2].next_where(|request| request["op"] == "STOP").await["instances"],
        json!(["extra"])
    );
    assert_eq!(reader.taps[1].next().await["instances"], json!(["extra"]));
    reader.next_block().await;
    let whole = cluster.app_where("playground", "the extra go", |app| app.extras.is_empty()).await;
    assert_eq!(whole.slots[0].state, SlotState::Running);

    for _ in 0..2 {
        reader.next_block().await;
        reader.gets_a_start().await;
    }
    // A start that a slow controller did not answer in time is asked for twice.
    cluster.shows(&app, &["placed on my-dea"]).await;
    reader.bus.round_trip().await;
    reader.taps[0].so_far();
    reader.next_block().await;
    cluster.shows(&app, &["FLAPPING", "backing off after crash 3"]).await;
    reader.next_block().await;
    assert_eq!(reader.taps[3].next().await["indices"][0]["index"], 0);
    assert_eq!(reader.taps[0].so_far(), [] as [Value; 0]);

    reader.next_block().await;
    let example = page
        .split("```text\n")
        .nth(1)
        .unwrap()
        .split_once("  ")
        .unwrap()
        .1
        .split(" at line")
        .next()
        .unwrap();
    cluster.shows(&["events", "--bus"], &[example]).await;
    assert_eq!(reader.blocks.next(), None, "the page has a block that is not tested");

    cluster.ok(&["retry", "playground"]).await;
    reader.gets_a_start().await;
    for (message, then) in
        [("advertise", "placed on my-dea"), ("heartbeat", "RUNNING"), ("exit", "placed on my-dea")]
    {
        reader.run(&cluster.ok(&["bus", "example", message, "playground"]).await).await;
        cluster.shows(&app, &[then]).await;
    }
    reader.gets_a_start().await;
    assert_eq!(pids(&cluster.settled("web", &[]).await), pids(&web));
}
