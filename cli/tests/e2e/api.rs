//! The HTTP API, as a script would call it.

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::harness::*;

pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// The name is written as it is, which the library would refuse to do.
fn archive(name: &str, declared_size: u64, content: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(declared_size);
    header.set_mode(0o755);
    header.set_cksum();
    let mut builder =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    builder.append(&header, content).unwrap();
    builder.into_inner().unwrap().finish().unwrap()
}

pub async fn upload_script(cluster: &Cluster, name: &str, script: &str) -> Value {
    let body = archive(name, script.len() as u64, script.as_bytes());
    let (status, package) = answer(cluster.api(Method::POST, "/packages").body(body)).await;
    assert_eq!(status, 200, "{package}");
    package
}

#[tokio::test]
async fn every_documented_route_needs_a_token_and_an_agents_opens_only_packages_and_sealed_secrets()
{
    let cluster = Cluster::with(&["--agents", "0"], &[]).await;
    let (_, document) = answer(cluster.api(Method::GET, "/openapi.json")).await;
    let text = document.to_string();
    for reference in text.split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
    let agent_token = cluster.setting("cloud-controller", "agent_token");
    let mut routes = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let url = format!("{}{}", cluster.info.api_url, path.replace(['{', '}'], ""));
            let request = || http().request(method.to_uppercase().parse().unwrap(), &url);
            assert_eq!(answer(request()).await.0, 401, "{method} {path}");
            assert_eq!(answer(request().bearer_auth("wrong")).await.0, 401, "{method} {path}");
            let for_agent = if ["/packages", "/secret-sets"].iter().any(|it| path.contains(it)) {
                400
            } else {
                403
            };
            assert_eq!(
                answer(request().bearer_auth(&agent_token)).await.0,
                for_agent,
                "{method} {path}"
            );
            routes += 1;
        }
    }
    assert_eq!(routes, 62);
}

#[tokio::test]
async fn an_app_runs_once_it_is_created_uploaded_staged_and_started() {
    let cluster = Cluster::start().await;
    let post = |path| cluster.api(Method::POST, path);
    let (status, app) =
        answer(post("/apps").json(&json!({"name": "job", "command": ["./run"], "routes": []})))
            .await;
    assert_eq!(
        (status, &app["state"], &app["package_state"]),
        (201, &json!("STOPPED"), &json!("PENDING"))
    );
    answer(post("/apps/job/start")).await;
    cluster.shows(&["app", "job"], &["no staged package yet"]).await;

    let package = upload_script(&cluster, "run", "#!/bin/sh\nexec sleep 1000\n").await;
    let (_, staged) =
        answer(post("/apps/job/stage").json(&json!({"package": package["sha256"]}))).await;
    assert_eq!(staged["app"]["version"], format!("{}-1", package["sha1"].as_str().unwrap()));
    cluster.settled("job", &[]).await;
    let starts = until(
        "its event",
        async || cluster.events_of_kind("job", "starting").await,
        |s| !s.is_empty(),
    )
    .await;
    assert_eq!(
        starts.iter().map(|start| &start.detail["why"]["reason"]).collect::<Vec<_>>(),
        ["new_release"]
    );
}

#[tokio::test]
async fn a_bad_request_names_its_cause_and_changes_nothing() {
    let cluster = Cluster::with(&["--agents", "0"], &[]).await;
    cluster.push_hello("web", "0").await;
    let before = cluster.json::<Value>(&["apps"]).await;
    let unknown_package = json!({"package": "0".repeat(64)}).to_string();
    let (deep, huge) = (format!(r#"{{"env": {}"#, "[".repeat(1000)), " ".repeat(2_100_000));
    for (call, body, status, says) in [
        ("POST /apps", r#"{"name": "web"}"#, 409, "exists already"),
        ("POST /apps", r#"{"name": "a", "instances": "two"}"#, 400, "instances: an app has 0 to"),
        ("POST /apps", "{}", 400, "name: it is missing"),
        ("POST /apps", "name=a", 400, "not JSON"),
        ("PATCH /apps/web", r#"{"instances": 3, "memroy": "1G"}"#, 400, "memroy: unknown field"),
        ("PATCH /apps/web", r#"{"command": null}"#, 400, "command: nothing says how"),
        ("PATCH /apps/web", &deep, 400, "recursion limit"),
        ("PATCH /apps/web", &huge, 413, "length limit"),
        (
            "POST /apps/web/scale",
            r#"{"instances": 10001}"#,
            400,
            "instances: an app has 0 to 10000",
        ),
        ("POST /apps/web/stage", &unknown_package, 400, "package: it has not been uploaded"),
        ("POST /apps/nobody/stop", "", 404, "no app named nobody"),
        ("GET /apps/x';--", "", 400, "is not an app name"),
        ("GET /events?limit=many", "", 400, "limit"),
        ("PUT /apps", "", 405, "openapi.json"),
    ] {
        let (method, path) = call.split_once(' ').unwrap();
        let (got, problem) =
            answer(cluster.api(method.parse().unwrap(), path).body(body.to_owned())).await;
        assert_eq!(got, status, "{call}: {problem}");
        assert_has(problem["error"].as_str().unwrap(), &[says]);
    }
    for (package, says) in [
        (archive("../escape", 1, b"x"), "../escape"),
        (archive("/tmp/escape", 1, b"x"), "/tmp/escape"),
        (archive("bomb", 3 << 30, b""), "limit"),
        (b"plain text".to_vec(), "gzip"),
    ] {
        let (status, problem) = answer(cluster.api(Method::POST, "/packages").body(package)).await;
        assert_eq!(status, 400, "{problem}");
        assert_has(problem["error"].as_str().unwrap(), &[says]);
    }
    assert_eq!(cluster.json::<Value>(&["apps"]).await, before);
    assert_eq!(std::fs::read_dir(cluster.dir().join("packages")).unwrap().count(), 1);
}

#[tokio::test]
async fn concurrent_edits_all_land_and_a_stale_one_is_refused() {
    let cluster = Cluster::with(&["--agents", "0"], &[]).await;
    cluster.push_hello("web", "0").await;

    let set = |n: u32| {
        cluster.api(Method::PATCH, "/apps/web").json(&json!({"env": {format!("V{n}"): "x"}}))
    };
    assert!(
        join_all((0..20).map(|n| answer(set(n)))).await.iter().all(|(status, _)| *status == 200)
    );
    let app = cluster.app("web").await;
    assert_eq!((app.spec.env.unwrap().len(), app.app.release), (20, Some(21)));

    let guarded =
        (20..30).map(|n| answer(set(n).header("If-Match", format!("\"{}\"", app.app.generation))));
    let mut statuses: Vec<_> =
        join_all(guarded).await.into_iter().map(|(status, _)| status).collect();
    statuses.sort();
    assert_eq!(statuses, [[200].as_slice(), &[412; 9]].concat());
}
