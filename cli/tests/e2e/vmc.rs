//! The v1 API, with the requests that `vmc` 0.3.23 sends, and users on both APIs.

use std::io::{Cursor, Write};

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{
    api::{answer, upload_script},
    harness::*,
};

const PASSWORD: &str = "correct horse";
const SERVER: &str = "#!/bin/sh\necho \"says $WORD\"; echo warns >&2\nexec python3 -m http.server -b 127.0.0.1 $VCAP_APP_PORT";

struct Vmc<'a> {
    cluster: &'a Cluster,
    token: String,
}

impl Vmc<'_> {
    fn anonymous(cluster: &Cluster) -> Vmc<'_> {
        Vmc { cluster, token: "none".into() }
    }

    async fn as_new_user<'a>(cluster: &'a Cluster, name: &str, flags: &str) -> Vmc<'a> {
        let add = format!("echo {PASSWORD} | {BINARY} user add {name}@example.com {flags}");
        succeeds(cluster.command("sh").args(["-c", &add])).await;
        Vmc::log_in(cluster, name, PASSWORD).await
    }

    async fn log_in<'a>(cluster: &'a Cluster, name: &str, password: &str) -> Vmc<'a> {
        let route = format!("POST /users/{name}%40example.com/tokens");
        let issued = Vmc::anonymous(cluster).ok(&route, json!({"password": password})).await;
        Vmc { cluster, token: issued["token"].as_str().unwrap().into() }
    }

    /// Our own API takes the same token, after a scheme word.
    fn request(&self, route: &str) -> RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let scheme = if path.starts_with("/api/") { "Bearer " } else { "" };
        let client = http_builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        client
            .request(method.parse().unwrap(), format!("{}{path}", self.cluster.info.api_url))
            .header("AUTHORIZATION", format!("{scheme}{}", self.token))
    }

    async fn call(&self, route: &str, body: Value) -> (u16, Value) {
        let request = self.request(route);
        reply(if body.is_null() { request } else { request.json(&body) }).await
    }

    async fn ok(&self, route: &str, body: Value) -> Value {
        let (status, body) = self.call(route, body).await;
        assert!(status < 400, "{route}: {status} {body}");
        body
    }

    async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    async fn create(&self, name: &str, uris: &[&str]) -> (u16, Value) {
        let staging = json!({"framework": "standalone", "runtime": "shell", "command": "./run.sh"});
        let app = json!({"name": name, "staging": staging, "uris": uris, "instances": 1, "resources": {"memory": 128}});
        self.call("POST /apps", app).await
    }

    async fn upload(&self, name: &str, zip: &[u8]) -> (u16, Value) {
        let part = |name: &str| format!("--42\r\nContent-Disposition: form-data; name=\"{name}\"");
        let before = format!(
            "{}\r\n\r\nput\r\n{}; filename=\"a.zip\"\r\nContent-Type: application/zip\r\n\r\n",
            part("_method"),
            part("application")
        );
        let after = format!("\r\n{}\r\n\r\n[]\r\n--42--\r\n", part("resources"));
        let request = self.request(&format!("POST /apps/{name}/application"));
        let request = request.header("Content-Type", "multipart/form-data; boundary=42");
        reply(request.body([before.as_bytes(), zip, after.as_bytes()].concat())).await
    }

    /// Creates it and uploads its script.
    async fn prepare(&self, name: &str, uris: &[&str], script: &str) {
        assert_eq!(self.create(name, uris).await.0, 302);
        assert_eq!(self.upload(name, &zip(&[("run.sh", script)])).await.0, 200);
    }

    /// Reads the document, changes one field, and sends all of it back.
    async fn put(&self, name: &str, field: &str, value: Value) -> (u16, Value) {
        let mut document = self.get(&format!("/apps/{name}")).await;
        *document.pointer_mut(field).unwrap() = value;
        self.call(&format!("PUT /apps/{name}"), document).await
    }

    async fn set(&self, name: &str, field: &str, value: Value) {
        assert_eq!(self.put(name, field, value).await, (200, json!("")), "{field}");
    }

    async fn shows(&self, path: &str, part: &str) -> Value {
        let look = async || self.call(&format!("GET {path}"), Value::Null).await.1;
        until(part, look, |seen| seen.to_string().contains(part)).await
    }
}

/// What is not JSON comes as a string.
async fn reply(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

#[track_caller]
fn assert_refused((status, body): (u16, Value), wanted: (u16, u64), says: &str) {
    assert_eq!((status, body["code"].as_u64().unwrap_or(0)), wanted, "{body}");
    assert_has(&body.to_string(), &[says]);
}

/// No file is executable, and content that starts with `-> ` makes a link.
fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, content) in files {
        if let Some(target) = content.strip_prefix("-> ") {
            zip.add_symlink(*name, target, options).unwrap();
        } else {
            zip.start_file(*name, options.unix_permissions(0o644)).unwrap();
            zip.write_all(content.as_bytes()).unwrap();
        }
    }
    zip.finish().unwrap().into_inner()
}

#[tokio::test]
async fn an_app_is_pushed_changed_looked_into_and_deleted() {
    let cluster = Cluster::start().await;
    let ann = Vmc::as_new_user(&cluster, "ann", "").await;
    assert_refused(ann.call("GET /apps/web", Value::Null).await, (404, 301), "no app");
    assert_eq!(
        ann.ok("POST /resources", json!([{"size": 1, "sha1": "a", "fn": "/a"}])).await,
        json!([])
    );
    ann.prepare("web", &["http://Web.localhost"], SERVER).await;
    ann.set("web", "/env", json!(["WORD=hello"])).await;
    ann.set("web", "/state", json!("STARTED")).await;
    let app = ann.shows("/apps/web", r#""runningInstances":1"#).await;
    assert_eq!(app["staging"], json!({"model": "standalone", "stack": "shell"}));
    assert_eq!(
        (&app["uris"], &app["meta"]["command"]),
        (&json!(["web.localhost"]), &json!("./run.sh"))
    );
    assert_eq!(ann.get("/apps").await[0]["name"], "web");
    assert_eq!(ann.get("/info").await["usage"], json!({"memory": 128, "apps": 1, "services": 0}));
    let first = cluster.settled("web", &[]).await;
    assert_has(&fetch(&first[0]).await, &["run.sh"]);

    let files = "/apps/web/instances/0/files";
    assert_eq!(ann.get(&format!("{files}/%2F")).await, "app/\nlogs/\n");
    assert_eq!(ann.get(&format!("{files}/app")).await, "run.sh\n");
    assert_eq!(ann.get(&format!("{files}/%2Fapp%2Frun.sh")).await, SERVER);
    ann.shows(&format!("{files}/%2Flogs%2Fstdout.log"), "says hello").await;
    ann.shows(&format!("{files}/%2Flogs%2Fstderr.log"), "warns").await;
    assert_refused(
        ann.call(&format!("GET {files}/app%2F..%2F.."), Value::Null).await,
        (500, 306),
        "no file",
    );
    assert_refused(
        ann.call("GET /apps/web/instances/7/files/app", Value::Null).await,
        (400, 304),
        "7",
    );
    let stats = ann.shows("/apps/web/stats", "usage").await;
    assert_eq!(stats["0"]["stats"]["mem_quota"], 128 << 20);

    // Neither a document sent back as it came, nor the same files again, nor these, need new processes.
    ann.ok("PUT /apps/web", app.clone()).await;
    ann.upload("web", &zip(&[("run.sh", SERVER)])).await;
    ann.set("web", "/instances", json!(2)).await;
    ann.set("web", "/uris", json!(["web.localhost", "www.localhost"])).await;
    ann.set("web", "/uris", json!(["www.localhost"])).await;
    assert_eq!(ann.get("/apps/web").await["version"], app["version"]);
    assert_eq!(
        ann.shows("/apps/web/instances", r#""index":1"#).await["instances"][0]["state"],
        "RUNNING"
    );
    assert_refused(ann.call("PUT /apps/web", app).await, (400, 102), "changed");

    ann.set("web", "/state", json!("STOPPED")).await;
    ann.set("web", "/state", json!("STARTED")).await;
    cluster.settled("web", &first).await;

    ann.upload("web", &zip(&[("run.sh", "#!/bin/sh\necho last words; exit 3")])).await;
    ann.set("web", "/state", json!("STOPPED")).await;
    ann.set("web", "/state", json!("STARTED")).await;
    ann.shows(&format!("{files}/%2Flogs%2Fcrash.log"), "last words").await;
    let crashes = ann.shows("/apps/web/crashes", "since").await;
    let crashed =
        crashes["crashes"].as_array().unwrap().last().unwrap()["instance"].as_str().unwrap();
    ann.shows(&format!("/apps/web/instances/{crashed}/files/logs/stdout.log"), "last words").await;

    ann.ok("DELETE /apps/web", Value::Null).await;
    assert_eq!(ann.get("/apps").await, json!([]));
}

#[tokio::test]
async fn a_put_keeps_what_vmc_cannot_see_and_builds_an_upload_once() {
    let cluster = Cluster::start().await;
    let (ann, builds) = (Vmc::as_new_user(&cluster, "ann", "").await, cluster.shared("builds"));
    ann.prepare("job", &[], "#!/bin/sh\necho $VCAP_SERVICES; exec sleep 600").await;
    let build = format!("echo built >>{builds}; if [ -e broken ]; then echo no good; exit 1; fi");
    ann.ok("PATCH /api/v1/apps/job", json!({"build": build, "stop_grace": "3s"})).await;
    ann.ok("PUT /api/v1/bindings/db?label=postgresql", json!({"port": 5})).await;
    assert_eq!(ann.get("/services").await[0]["vendor"], "postgresql");
    cluster.calm().await;

    let mut document = ann.get("/apps/job").await;
    (document["state"], document["services"]) = (json!("STARTED"), json!(["db"]));
    let put = || ann.call("PUT /apps/job", document.clone());
    assert!(join_all([put(), put()]).await.iter().any(|(status, _)| *status == 200));
    let version = ann.get("/apps/job").await["version"].clone();
    assert_eq!(put().await.0, 200);
    assert_eq!(written(&builds).await, "built\n");
    ann.shows("/apps/job/instances/0/files/logs/stdout.log", "postgresql").await;
    assert_refused(ann.put("job", "/services", json!(["other"])).await, (404, 500), "other");

    ann.upload("job", &zip(&[("broken", "")])).await;
    assert_refused(ann.put("job", "/state", json!("STOPPED")).await, (500, 310), "no good");
    let kept = ann.get("/apps/job").await;
    assert_eq!((&kept["state"], &kept["version"]), (&json!("STARTED"), &version));
    ann.set("job", "/resources/memory", json!(256)).await;
    let spec = ann.get("/api/v1/apps/job").await["spec"].clone();
    assert_eq!([&spec["memory"], &spec["stop_grace"], &spec["build"]], ["256M", "3s", &build]);
}

#[tokio::test]
async fn bad_requests_and_zips_are_told_why_and_leave_nothing() {
    let cluster = Cluster::with(&["--agents", "0"], &[]).await;
    let ann = Vmc::as_new_user(&cluster, "ann", "").await;
    for (app, wanted, says) in [
        (json!({"name": "My_App"}), (400, 100), "a-z"),
        (json!({"name": "a", "staging": {"framework": "rails3"}}), (400, 308), "standalone"),
        (json!({"name": "a", "staging": {"runtime": "ruby18"}}), (400, 307), "ruby18"),
        (json!({"name": "a", "env": ["PORT=1"]}), (400, 100), "PORT"),
        (json!({"name": "a", "uris": ["a.test:80"]}), (400, 100), "port"),
    ] {
        assert_refused(ann.call("POST /apps", app).await, wanted, says);
    }
    assert_eq!(ann.get("/apps").await, json!([]));

    ann.create("web", &[]).await;
    let patched = |offset: usize, bytes: &[u8]| {
        let mut zip = zip(&[("a", "content")]);
        let index = zip.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
        zip[index + offset..][..bytes.len()].copy_from_slice(bytes);
        zip
    };
    for (zip, says) in [
        (b"no zip".to_vec(), "zip"),
        (zip(&[("../outside", "")]), ".."),
        (zip(&[("/absolute", "")]), "relative"),
        (zip(&[("link", "-> elsewhere"), ("link/file", "")]), "symlink"),
        (patched(16, b"crc!"), "zip"),
        (patched(24, &3u32.to_le_bytes()), "zip"),
        (patched(24, &(1u32 << 30).to_le_bytes()), "512 MiB"),
    ] {
        assert_refused(ann.upload("web", &zip).await, (400, 100), says);
    }
    assert_eq!(std::fs::read_dir(cluster.dir().join("packages")).unwrap().count(), 0);
    assert_refused(ann.put("web", "/state", json!("STARTED")).await, (500, 310), "nothing staged");
}

#[tokio::test]
async fn a_user_neither_sees_nor_touches_what_is_anothers() {
    let cluster = Cluster::with(&["--agents", "0"], &[]).await;
    let (ann, bob) =
        tokio::join!(Vmc::as_new_user(&cluster, "ann", ""), Vmc::as_new_user(&cluster, "bob", ""));
    ann.prepare("hers", &["hers.localhost"], "true").await;
    ann.set("hers", "/state", json!("STARTED")).await;
    ann.ok("PUT /api/v1/bindings/db", json!({"password": "hers"})).await;
    ann.ok("POST /api/v1/tokens", json!({"name": "ci"})).await;
    let built = ann.get("/api/v1/apps/hers/releases").await[0]["package"].clone();
    for list in ["apps", "events", "routes", "bindings", "tokens"] {
        assert_ne!(ann.get(&format!("/api/v1/{list}")).await, json!([]), "{list}");
        assert_eq!(bob.get(&format!("/api/v1/{list}")).await, json!([]), "{list}");
    }
    for below in ["", "/instances", "/stats", "/crashes", "/instances/0/files/app"] {
        assert_refused(
            bob.call(&format!("GET /apps/hers{below}"), Value::Null).await,
            (404, 301),
            "no app",
        );
    }
    assert_refused(bob.call("PUT /apps/hers", json!({})).await, (404, 301), "no app");
    assert_refused(bob.upload("hers", &zip(&[("his", "")])).await, (404, 301), "no app");

    // Every route of our own API, so that a new one cannot be forgotten.
    let (_, document) = answer(cluster.api(Method::GET, "/openapi.json")).await;
    let own = [
        "apps",
        "info",
        "events",
        "routes",
        "bindings",
        "tokens",
        "packages",
        "retry",
        "secret-sets",
    ];
    for (path, methods) in document["paths"].as_object().unwrap() {
        let wanted = match path.split('/').nth(3).unwrap() {
            "apps" if path.contains("{name}") && !path.ends_with("/upload") => 404,
            first if own.contains(&first) || first == "why" || path.ends_with("/plan/push") => {
                continue;
            }
            _ => 403,
        };
        let body = match path.rsplit('/').next().unwrap() {
            "scale" => json!({"instances": 0}),
            "map" | "unmap" => json!({"route": "hers.localhost"}),
            "run" => json!({"command": "true"}),
            _ => json!({}),
        };
        let path = path.replace("{name}", "hers").replace(['{', '}'], "");
        for method in methods.as_object().unwrap().keys() {
            let route = format!("{} {path}", method.to_uppercase());
            assert_eq!(bob.call(&route, body.clone()).await.0, wanted, "{route}");
        }
    }

    assert_refused(bob.create("hers", &[]).await, (400, 300), "one set of names");
    for uri in ["hers.localhost", "hers.localhost/login"] {
        assert_refused(bob.create("his", &[uri]).await, (400, 701), "another user's");
    }
    assert_eq!(ann.create("green", &["hers.localhost"]).await.0, 302);
    assert_eq!(bob.create("his", &[]).await.0, 302);
    let download = |digest: &Value| format!("GET /api/v1/packages/{}", digest.as_str().unwrap());
    let unstaged = upload_script(&cluster, "run.sh", "operator's").await["sha256"].clone();
    assert_eq!(ann.call(&download(&built), Value::Null).await.0, 200);
    for (route, body, status) in [
        (&*download(&built), Value::Null, 404),
        (&*download(&unstaged), Value::Null, 404),
        ("POST /api/v1/apps/his/stage", json!({"package": built}), 400),
        ("PUT /api/v1/apps/his/bindings/db", Value::Null, 404),
        ("PUT /api/v1/bindings/db", json!({}), 409),
        ("DELETE /api/v1/bindings/db", Value::Null, 404),
        ("DELETE /api/v1/tokens/ci", Value::Null, 404),
        ("GET /users", Value::Null, 403),
        ("GET /users/ann%40example.com", Value::Null, 403),
        ("PUT /users/ann%40example.com", json!({"password": "chosen by bob"}), 403),
        ("DELETE /users/ann%40example.com", Value::Null, 403),
    ] {
        assert_eq!(bob.call(route, body).await.0, status, "{route}");
    }
    let for_ann =
        |who: &Vmc| reply(who.request("GET /apps").header("PROXY-USER", "ann@example.com"));
    assert_refused(for_ann(&bob).await, (403, 200), "admin");
    let admin = Vmc::as_new_user(&cluster, "root", "--admin").await;
    assert_eq!(for_ann(&admin).await.1.as_array().unwrap().len(), 2);
    assert_eq!(admin.get("/api/v1/apps").await.as_array().unwrap().len(), 3);
    // `vmc delete-user` of an admin would delete all that is listed.
    assert_eq!([admin.get("/apps").await, admin.get("/services").await], [json!([]), json!([])]);

    cluster.ok(&["user", "delete", "ann@example.com", "--yes"]).await;
    assert_refused(ann.call("GET /apps", Value::Null).await, (403, 200), "login");
    assert_eq!(admin.get("/api/v1/apps").await.as_array().unwrap().len(), 1);
    assert_eq!(admin.get("/api/v1/bindings").await, json!([]));
    assert!(!cluster.ok(&["user", "list"]).await.contains("ann@"));
    assert_refused(admin.call("DELETE /users/operator", Value::Null).await, (400, 100), "operator");
}

#[tokio::test]
async fn quotas_hold_on_both_apis_and_against_requests_at_once() {
    let quotas =
        [("UPKEEP_QUOTA_APPS", "3"), ("UPKEEP_QUOTA_ROUTES", "1"), ("UPKEEP_QUOTA_MEMORY", "200M")];
    let cluster = Cluster::with(&["--agents", "0"], &quotas).await;
    let ann = Vmc::as_new_user(&cluster, "ann", "").await;
    let codes = |replies: Vec<(u16, Value)>| {
        let mut codes =
            Vec::from_iter(replies.iter().map(|(_, it)| it["code"].as_u64().unwrap_or(0)));
        codes.sort();
        codes
    };
    let created = join_all(["a", "b", "c", "d", "e"].map(|name| ann.create(name, &[]))).await;
    assert_eq!(codes(created), [0, 0, 0, 601, 601]);
    let apps = ann.get("/apps").await;
    let names = [0, 1, 2].map(|at| apps[at]["name"].as_str().unwrap());
    let mapped = join_all(names.map(|name| ann.put(name, "/uris", json!([name])))).await;
    assert_eq!(codes(mapped), [0, 602, 602]);
    let script = zip(&[("run.sh", "true")]);
    join_all(names.map(|name| ann.upload(name, &script))).await;
    let started = join_all(names.map(|name| ann.put(name, "/state", json!("STARTED")))).await;
    let app = format!("/api/v1/apps/{}", names[started.iter().position(|it| it.0 == 200).unwrap()]);
    assert_eq!(codes(started), [0, 600, 600]);

    for (route, body, says) in [
        ("POST /api/v1/apps".into(), json!({"name": "more"}), "quota of apps"),
        (format!("POST {app}/scale"), json!({"instances": 2}), "256M"),
        (format!("PATCH {app}"), json!({"memory": null}), "need a limit"),
    ] {
        assert_refused(ann.call(&route, body).await, (403, 0), says);
    }
    let operator = Vmc { cluster: &cluster, token: cluster.info.token.clone() };
    let created = join_all(["v", "w", "x", "y"].map(|name| operator.create(name, &[]))).await;
    assert_eq!(codes(created), [0; 4]);
}

#[tokio::test]
async fn registration_is_closed_and_a_login_ends_with_its_password() {
    let cluster = Cluster::with(&["--agents", "0"], &[]).await;
    let (stranger, ann) = (Vmc::anonymous(&cluster), Vmc::as_new_user(&cluster, "ann", "").await);
    let info = stranger.get("/info").await;
    assert!(["name", "build", "version", "support"].iter().all(|key| info[key].is_string()));
    assert_eq!(info["frameworks"]["standalone"]["runtimes"][0]["name"], "shell");
    assert_eq!(
        (&info["user"], &ann.get("/info").await["user"]),
        (&Value::Null, &json!("ann@example.com"))
    );
    let bob = json!({"email": "Bob@example.com", "password": PASSWORD});
    for who in [&stranger, &ann] {
        assert_refused(who.call("POST /users", bob.clone()).await, (403, 200), "closed");
    }
    for name in ["ann%40example.com", "nobody%40example.com", "operator", "%00"] {
        let route = format!("POST /users/{name}/tokens");
        assert_refused(stranger.call(&route, json!({"password": ""})).await, (403, 200), "wrong");
    }
    let admin = Vmc::as_new_user(&cluster, "root", "--admin").await;
    admin.ok("POST /users", bob.clone()).await;
    assert_refused(admin.call("POST /users", bob).await, (400, 100), "exists");
    assert_eq!(
        admin.get("/users").await[3],
        json!({"email": "bob@example.com", "admin": false, "apps": []})
    );

    let passwd = "PUT /users/ann%40example.com";
    assert_refused(ann.call(passwd, json!({"password": "short"})).await, (400, 100), "8 to");
    ann.ok(passwd, json!({"email": "ann@example.com", "admin": true, "password": "another one"}))
        .await;
    assert_refused(ann.call("GET /apps", Value::Null).await, (403, 200), "login");
    let ann = Vmc::log_in(&cluster, "ann", "another one").await;
    assert_eq!(ann.get("/users/ann%40example.com").await["admin"], false);
}

#[tokio::test]
async fn registration_can_be_opened_and_logins_expire() {
    let settings = [("UPKEEP_OPEN_REGISTRATION", "true"), ("UPKEEP_LOGIN_LIFETIME", "1s")];
    let cluster = Cluster::with(&["--agents", "0"], &settings).await;
    let new = json!({"email": "ann@example.com", "password": PASSWORD, "admin": true});
    Vmc::anonymous(&cluster).ok("POST /users", new).await;
    assert_eq!(cluster.json::<Value>(&["user", "list"]).await[1]["admin"], false);
    Vmc::log_in(&cluster, "ann", PASSWORD).await.shows("/apps", "expired").await;
}
