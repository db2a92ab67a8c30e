//! The web console, in a real browser and by keyboard alone.

mod access;
mod browser;

use reqwest::Method;
use serde_json::{Value, json};
use upkeep_model::SlotState;

use self::browser::{Browser, ENTER};
use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=alert(1)></samp><script>alert(2)</script>";

#[tokio::test]
async fn an_operator_watches_and_steers_a_cluster_from_a_browser() {
    let (mut cluster, browser) = tokio::join!(Cluster::start(), Browser::start());
    let console = format!("{}/console", cluster.info.api_url);
    cluster.push_hello("web", "2").await;
    let brisk = json!({"rollout": {"max_parallel": "100%", "min_healthy": "0s"}});
    let edit = cluster.api(Method::PATCH, "/apps/web").json(&brisk);
    edit.send().await.unwrap().error_for_status().unwrap();
    let welcome = std::fs::read_to_string(cluster.root.path().join("dev.log"));
    assert_has(&welcome.unwrap(), &[&console]);

    browser.open(&cluster.info.api_url).await;
    browser.tab_to("[name=token]").await;
    browser.press(&format!("wrong{ENTER}")).await;
    browser.shows("#problem", &["that token is wrong"]).await;
    browser.errors().await;
    browser.tab_to("[name=token]").await;
    browser.press(&format!("{}{ENTER}", cluster.info.token)).await;
    browser.shows("#fleet", &["2 live", "1 running"]).await;
    assert_eq!(browser.eval("document.cookie").await, "");

    browser.activate("nav [href='/console/apps']").await;
    browser.shows("#apps", &["2 of 2 ready"]).await;
    browser.activate("[href='/console/apps/web']").await;
    browser.shows("#verdict", &["healthy"]).await;
    healing_is_seen_and_disturbs_nothing(&cluster, &browser).await;
    an_app_is_scaled_restarted_and_rolled_back(&cluster, &browser).await;
    an_agent_is_drained_and_undrained(&cluster, &browser, &console).await;
    what_apps_print_stays_text(&cluster, &browser, &console).await;
    assert_eq!(browser.errors().await, json!([]));
    other_pages_can_link_here_but_not_act(&cluster, &browser, &console).await;

    cluster.kill("cloud-controller").await;
    browser.shows("#outage", &["The controller does not answer"]).await;
    browser.activate("#pulse").await;
    browser.shows("#pulse", &["Offline"]).await;
    cluster.revive("cloud-controller").await;
    browser.shows("#pulse", &["Live"]).await;
    cluster.kill("health-manager").await;
    browser.shows("#verdict", &["unknown"]).await;

    browser.activate("[action='/console/logout'] button").await;
    browser.shows("h1", &["Log in"]).await;
    let add = format!("echo a-long-password | {BINARY} user add ann@example.com");
    succeeds(cluster.command("sh").args(["-c", &add])).await;
    browser.tab_to("[name=email]").await;
    browser.press("ann@example.com").await;
    browser.tab_to("[name=password]").await;
    browser.press(&format!("a-long-password{ENTER}")).await;
    browser.shows("body", &["ann@example.com", "Log out"]).await;
}

async fn healing_is_seen_and_disturbs_nothing(cluster: &Cluster, browser: &Browser) {
    browser.tab_to("#instances").await;
    browser.press("3").await;
    browser.eval("window.scrollTo(0, 40)").await;
    let before = cluster.settled("web", &[]).await;
    let kill_and_watch = async |index: usize| {
        kill_and_wait(&[before[index].pid.unwrap()]).await;
        let healed = cluster.settled("web", &before[index..=index]).await[index].pid.unwrap();
        let row = format!("#indices [data-key='{index}']");
        browser.shows(&row, &[&format!("pid {healed}"), "ago: crashed", "SIGKILL"]).await;
    };
    kill_and_watch(0).await;
    let reader = "[document.activeElement.id, document.activeElement.value, scrollY]";
    assert_eq!(browser.eval(reader).await, json!(["instances", "3", 40]));

    browser.eval("getSelection().selectAllChildren($(`#indices [data-key='1'] .facts`))").await;
    let selected = browser.eval("getSelection().toString()").await;
    assert_has(selected.as_str().unwrap(), &[&format!("pid {}", before[1].pid.unwrap())]);
    kill_and_wait(&[before[1].pid.unwrap()]).await;
    browser.shows("#indices [data-key='1']", &["ago: crashed"]).await;
    assert_eq!(browser.eval("getSelection().toString()").await, selected);
    browser.shows("#pulse", &["Held by your selection"]).await;
    browser.eval("getSelection().removeAllRanges()").await;
}

async fn an_app_is_scaled_restarted_and_rolled_back(cluster: &Cluster, browser: &Browser) {
    browser.eval("window.isSamePage = true").await;
    browser.activate("[action$=scale] button").await;
    browser.shows(".title", &["3 of 3 ready"]).await;
    browser.tab_to("#instances").await;
    cluster.ok(&["scale", "web", "1"]).await;
    browser.shows(".title", &["1 of 1 ready"]).await;
    assert_eq!(browser.eval("document.activeElement.value").await, "1");
    cluster.ok(&["scale", "web", "3"]).await;
    browser.shows(".title", &["3 of 3 ready"]).await;
    browser.shows("#logs", &["listening"]).await;

    browser.activate("#restart").await;
    browser.answer(false).await;
    browser.activate("#retry").await;
    browser.shows("#notice", &["forgotten"]).await;
    browser.shows("#page", &["crash history cleared by operator (console)"]).await;
    assert_eq!(cluster.app("web").await.app.release, Some(1));
    browser.activate("#restart").await;
    browser.answer(true).await;
    browser.shows("#releases [data-key='1']", &["retired"]).await;
    browser.activate("#releases [data-key='1'] button").await;
    browser.answer(true).await;
    browser.shows("#releases [data-key='3']", &["release 1", "by operator (console)"]).await;
    assert_eq!(browser.eval("window.isSamePage").await, true);
}

async fn an_agent_is_drained_and_undrained(cluster: &Cluster, browser: &Browser, console: &str) {
    let slot = cluster.settled("web", &[]).await.remove(0);
    browser.open(&format!("{console}/agents/{}", agent_of(&slot))).await;
    browser.shows("#instances", &["web/0", "running"]).await;
    browser.activate("#drain").await;
    browser.answer(true).await;
    browser.shows(".title", &["drained"]).await;
    browser.shows("#instances", &["Nothing runs here"]).await;
    browser.shows("#events", &["told to drain by operator (console)"]).await;
    browser.activate("#undrain").await;
    browser.shows(".title", &["live"]).await;
}

async fn what_apps_print_stays_text(cluster: &Cluster, browser: &Browser, console: &str) {
    let noise = format!(r"printf '{MARKUP} \033[31mred\033[0m \377\376\007 end\n'");
    let flood = "head -c 10000000 /dev/zero | tr '\\0' x; echo";
    let files = [
        (
            "upkeep.yml",
            "command: sh app.sh\ninstances: 2\nreadiness: {exec: sh check.sh, period: 1s, timeout: 30s}",
        ),
        ("app.sh", &format!("{flood}; {noise}; echo \"key $KEY\"; exec sleep 1000")),
        ("check.sh", &format!("if [ $UPKEEP_INDEX = 0 ]; then {noise}; else {flood}; fi; exit 1")),
    ];
    cluster
        .ok(&["push", "noisy", "--no-route", "--no-wait", "--path", &cluster.folder(&files)])
        .await;
    let secret = cluster.api(Method::PUT, "/apps/noisy/secrets/KEY").body("swordfish-42");
    secret.send().await.unwrap().error_for_status().unwrap();

    browser.open(&format!("{console}/apps/noisy")).await;
    let as_text = format!("{MARKUP} red \u{fffd}\u{fffd}\u{fffd} end");
    browser.shows("#logs", &[&as_text, "more bytes)", "key [secret]"]).await;
    browser.shows("#indices", &[MARKUP, "xxxx…"]).await;
    let page = browser.shows("#page", &[]).await;
    assert!(
        page.len() < 500_000 && !page.contains(['\x1b', '\x07']) && !page.contains("swordfish")
    );
    assert_eq!(browser.eval("$('#page img, #page script')").await, Value::Null);
    let fits = "document.documentElement.scrollWidth <= innerWidth";
    assert_eq!(browser.eval(fits).await, true);
}

/// An app on our own host gets the cookie sent along. Another site does not.
async fn other_pages_can_link_here_but_not_act(
    cluster: &Cluster,
    browser: &Browser,
    console: &str,
) {
    let page = format!(
        "<form method=post action={console}/apps/web/scale><input name=instances value=0></form>
         <a href={console}/apps/web>web</a>"
    );
    let (folder, command) =
        (cluster.folder(&[("index.html", &page)]), "python3 -m http.server -b 127.0.0.1 $PORT");
    cluster.ok(&["push", "neighbour", "--path", &folder, "--command", command]).await;
    let slot = cluster.app("neighbour").await.slots.remove(0);
    assert_eq!(slot.state, SlotState::Running);
    for host in ["127.0.0.1", "localhost"] {
        let neighbour = format!("http://{host}:{}/", slot.port.unwrap());
        browser.open(&neighbour).await;
        browser.activate("input").await;
        browser.shows("#problem", &["did not come from a page of this console"]).await;
        browser.open(&neighbour).await;
        browser.activate("a").await;
        browser.shows(".title", &["of 3 ready"]).await;
    }
}
