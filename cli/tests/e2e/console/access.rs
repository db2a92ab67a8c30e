//! Who may see and do what in the console, and how it takes large and bad requests.

use reqwest::{Method, RequestBuilder, Response, header::SET_COOKIE, redirect::Policy};
use serde_json::json;

use crate::harness::*;

struct Visitor<'a> {
    cluster: &'a Cluster,
    cookie: String,
}

impl<'a> Visitor<'a> {
    fn stranger(cluster: &'a Cluster) -> Visitor<'a> {
        Visitor { cluster, cookie: String::new() }
    }

    async fn log_in(cluster: &'a Cluster, form: &str) -> Visitor<'a> {
        let response = Visitor::stranger(cluster).post("/login", form).await;
        let cookie = response.headers()[SET_COOKIE].to_str().unwrap();
        assert_has(cookie, &["HttpOnly", "SameSite=Strict", "Path=/console", "Max-Age=43200"]);
        Visitor { cluster, cookie: cookie.split(';').next().unwrap().into() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = http_builder().redirect(Policy::none()).build().unwrap();
        let url = format!("{}/console{path}", self.cluster.info.api_url);
        client.request(method, url).header("cookie", &self.cookie)
    }

    async fn post(&self, path: &str, form: &str) -> Response {
        let request = self.request(Method::POST, path).header("origin", &self.cluster.info.api_url);
        request.body(form.to_owned()).send().await.unwrap()
    }

    async fn get(&self, path: &str) -> String {
        told(self.request(Method::GET, path).send().await.unwrap()).await
    }

    async fn is_logged_in(&self) -> bool {
        self.get("/apps").await.starts_with("200")
    }
}

/// The status, and then the page.
async fn told(response: Response) -> String {
    let policy = response.headers()["content-security-policy"].to_str().unwrap();
    assert_has(policy, &["default-src 'none'", "frame-ancestors 'none'"]);
    assert_eq!(response.headers()["cache-control"], "no-store");
    format!("{} {}", response.status().as_u16(), response.text().await.unwrap())
}

async fn create(cluster: &Cluster, path: &str, body: serde_json::Value) {
    cluster.api(Method::POST, path).json(&body).send().await.unwrap().error_for_status().unwrap();
}

#[tokio::test]
async fn the_console_admits_only_whom_and_what_it_should() {
    let cluster = Cluster::start().await;
    cluster.push_worker("private", "sleep 1000", &[]).await;
    let operator = Visitor::log_in(&cluster, &format!("token={}", cluster.info.token)).await;
    a_session_opens_only_the_console_and_ends_with_its_token(&cluster).await;
    changes_need_a_session_and_our_origin(&operator).await;
    a_user_sees_only_their_own(&cluster).await;
    bad_requests_are_told_why(&operator).await;
    long_lists_come_in_pages(&operator).await;
    cluster.query("UPDATE console_sessions SET expires_at = now()").await;
    assert!(!operator.is_logged_in().await);
}

async fn a_session_opens_only_the_console_and_ends_with_its_token(cluster: &Cluster) {
    let token = cluster.ok(&["token", "create", "laptop"]).await;
    let form = format!("token={}", token.trim());
    let (first, second) =
        (Visitor::log_in(cluster, &form).await, Visitor::log_in(cluster, &form).await);
    let (name, session) = first.cookie.split_once('=').unwrap();
    let api = http().get(format!("{}/api/v1/apps", cluster.info.api_url));
    let refused = api.header("cookie", &first.cookie).bearer_auth(session).send().await;
    assert_eq!(refused.unwrap().status(), 401);
    assert!(!Visitor { cluster, cookie: format!("{name}={}", token.trim()) }.is_logged_in().await);
    for no_token in [session, &cluster.setting("cloud-controller", "agent_token")] {
        assert_eq!(first.post("/login", &format!("token={no_token}")).await.status(), 401);
    }

    assert!(first.is_logged_in().await);
    first.post("/logout", "").await;
    assert!(!first.is_logged_in().await && second.is_logged_in().await);
    cluster.ok(&["token", "revoke", "laptop"]).await;
    assert!(!second.is_logged_in().await);

    let form = format!("token={}", cluster.info.token);
    for (next, goal) in [("/console/apps", "/console/apps"), ("//elsewhere.invalid", "/console")] {
        let response = first.post("/login", &format!("{form}&next={next}")).await;
        assert_eq!(response.headers()["location"], goal);
    }
    let by_proxy = first.request(Method::POST, "/login").header("sec-fetch-site", "same-origin");
    let response = by_proxy.header("origin", "https://upkeep.invalid").body(form).send().await;
    assert_has(response.unwrap().headers()[SET_COOKIE].to_str().unwrap(), &["; Secure"]);
}

async fn changes_need_a_session_and_our_origin(operator: &Visitor<'_>) {
    let cluster = operator.cluster;
    let login = format!("token={}", cluster.info.token);
    let changes = [("/apps/private/scale", "instances=0"), ("/login", &login), ("/logout", "")];
    for (path, form) in changes {
        for (header, value) in [
            ("sec-fetch-site", "same-site"),
            ("sec-fetch-site", "cross-site"),
            ("origin", "http://127.0.0.1:1"),
            ("origin", "null"),
            ("accept", "*/*"),
        ] {
            let request = operator.request(Method::POST, path).header(header, value);
            let response = request.body(form.to_owned()).send().await.unwrap();
            assert_eq!(response.status(), 403, "{path} with {header}: {value}");
        }
    }
    let anonymous = Visitor::stranger(cluster).post("/apps/private/scale", "instances=0").await;
    assert_has(anonymous.headers()["location"].to_str().unwrap(), &["/console/login"]);
    assert!(operator.get("/apps/private/scale?instances=0").await.starts_with("405"));
    assert_eq!(cluster.app("private").await.app.instances, 1);
}

async fn a_user_sees_only_their_own(cluster: &Cluster) {
    create(cluster, "/users", json!({"email": "dev@example.com", "password": "long enough"})).await;
    let stranger = Visitor::stranger(cluster);
    let wrong = stranger.post("/login", "email=dev@example.com&password=no");
    assert_has(&told(wrong.await).await, &["401", "the password is wrong"]);
    let user = Visitor::log_in(cluster, "email=dev@example.com&password=long+enough").await;
    let own = json!({"name": "own", "uris": [], "instances": 1, "resources": {"memory": 64},
        "staging": {"framework": "standalone", "command": "true"}, "env": ["KEY=swordfish"]});
    let as_user = http().post(format!("{}/apps", cluster.info.api_url)).json(&own);
    let as_user = as_user.header("authorization", &cluster.info.token);
    as_user
        .header("proxy-user", "dev@example.com")
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();

    let agent = format!("/agents/{}", agent_of(&cluster.settled("private", &[]).await[0]));
    for path in ["", "/apps", "/apps/own"] {
        let page = user.get(path).await;
        assert_has(&page, &["200 ", "/console/apps/own"]);
        assert!(["private", &agent, "swordfish"].iter().all(|it| !page.contains(it)), "{page}");
    }
    for path in ["/apps/private", "/apps/private/logs", "/apps/private/logs?index=0"] {
        assert_has(&user.get(path).await, &["404 ", "there is no app named private"]);
    }
    for action in ["scale", "restart", "retry", "rollback"] {
        let form = if action == "scale" { "instances=0" } else { "" };
        assert_eq!(user.post(&format!("/apps/private/{action}"), form).await.status(), 404);
    }
    assert_has(&user.get(&agent).await, &["403 ", "only an admin"]);
    for action in ["drain", "undrain"] {
        assert_eq!(user.post(&format!("{agent}/{action}"), "").await.status(), 403);
    }
    cluster.ok(&["user", "delete", "dev@example.com", "--yes"]).await;
    assert!(!user.is_logged_in().await);
}

async fn bad_requests_are_told_why(operator: &Visitor<'_>) {
    for (path, status, cause) in [
        ("/apps/%3Cb%3E", "400 ", "&lt;b&gt;&quot; is not an app name"),
        ("/apps/private?index=-1", "400 ", "index: -1 is not an index"),
        ("/apps/private?window=soon", "400 ", "window: "),
        ("/apps/private?index=999999", "200 ", "No instance is wanted here"),
        ("/apps?find=%22%3E%00%25", "200 ", "No app matches"),
        ("?find=%FF&skip=99", "200 ", "No agent matches"),
        ("/agents/nobody", "404 ", "there is no agent nobody"),
        ("/nothing", "404 ", "there is no such page"),
    ] {
        assert_has(&operator.get(path).await, &[status, cause]);
    }
    let too_many = operator.post("/apps/private/scale", "instances=10001").await;
    assert_has(&told(too_many).await, &["400 ", "instances: "]);
    let too_early = operator.post("/apps/private/rollback", "release=7").await;
    assert_has(&told(too_early).await, &["409 ", "cannot be rolled back"]);
}

async fn long_lists_come_in_pages(operator: &Visitor<'_>) {
    let cluster = operator.cluster;
    for number in 100..160 {
        create(cluster, "/apps", json!({"name": format!("many-{number}"), "command": "true"}))
            .await;
    }
    let rows = |page: &str| page.matches("<tr data-key").count();
    let first = operator.get("/apps?find=MANY").await;
    assert_has(&first, &["/console/apps?find=MANY&amp;from=many-150"]);
    assert_eq!(
        (rows(&first), rows(&operator.get("/apps?find=many&from=many-150").await)),
        (50, 10)
    );

    // They fit no agent, so none is started.
    cluster.push_worker("huge", "true", &["--instances", "10000", "--memory", "900G"]).await;
    let last = async || operator.get("/apps/huge?index=9999").await;
    let last = until("the last indices waiting", last, |page| page.contains("state bad")).await;
    assert_has(&last, &["data-key=\"9980\"", "data-key=\"9999\""]);
    assert_eq!(last.matches("class=\"copies\"").count(), 20);
}
