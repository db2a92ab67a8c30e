//! `init`, `token` and `doctor`, and TLS on the API.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use tokio::process::Command;

use crate::harness::*;

async fn init(dir: &Path) {
    let hosts = ["--nats", "n1,n2", "--postgres", "db", "--api", "127.0.0.1,other:8443"];
    succeeds(Command::new(BINARY).arg("init").arg(dir).args(hosts)).await;
}

#[tokio::test]
async fn init_gives_each_role_only_its_secrets_and_keeps_them_and_edits_when_run_again() {
    let root = open_temp_dir();
    let dir = root.path().join("cluster");
    let read = |name: &str| fs::read_to_string(dir.join(name)).unwrap();
    init(&dir).await;
    let open_to_others = succeeds(Command::new("find").arg(&dir).args(["-perm", "/077"])).await;
    assert_eq!(open_to_others, "");

    let secrets: std::collections::BTreeMap<String, String> =
        serde_json::from_str(&read("secrets.json")).unwrap();
    let held_by = |folder: &str| {
        let config = read(&format!("{folder}/config.toml"));
        let held = secrets.iter().filter(|(_, secret)| config.contains(*secret));
        held.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(held_by("dea-agent"), "agent_token nats/dea-agent status/dea-agent");
    assert_eq!(held_by("health-manager"), "nats/health-manager postgres status/health-manager");
    assert_eq!(held_by("router"), "nats/router status/router");
    assert_has(
        &read("cloud-controller-2/config.toml"),
        &["https://other:8443", "@n1:4222", "@n2:4222"],
    );

    let before = ["secrets.json", "ca.pem", "nats/nats.conf", "operator/env"].map(read);
    let tuned =
        read("dea-agent/config.toml").replace("\"auto\"", "\"192.0.2.7\"") + "zone = \"b\"\n";
    fs::write(dir.join("dea-agent/config.toml"), &tuned).unwrap();
    let with_https = read("router/config.toml") + "tls_cert = [\"/apps.pem\"]\n";
    fs::write(dir.join("router/config.toml"), &with_https).unwrap();
    init(&dir).await;
    assert_eq!(read("router/config.toml"), with_https);
    assert_eq!(["secrets.json", "ca.pem", "nats/nats.conf", "operator/env"].map(read), before);
    assert_eq!(read("dea-agent/config.toml"), tuned);

    let with_s3 = read("cloud-controller/config.toml") + "s3_bucket = \"shared\"\n";
    fs::write(dir.join("cloud-controller/config.toml"), with_s3).unwrap();
    let mut grown = Command::new(BINARY);
    grown.args(["init", "--nats", "n1", "--postgres", "db", "--api", "a,b,third"]).arg(&dir);
    succeeds(&mut grown).await;
    assert_has(
        &read("cloud-controller-3/config.toml"),
        &["s3_bucket = \"shared\"", "https://third:9022"],
    );

    fs::remove_file(dir.join("secrets.json")).unwrap();
    assert_has(&fails(&mut grown).await, &["not its secrets.json"]);
}

#[tokio::test]
async fn an_api_with_tls_serves_only_those_who_trust_its_ca_and_agents_fetch_through_it() {
    let certificates = open_temp_dir();
    let (ours, other) = (certificates.path().join("ours"), certificates.path().join("other"));
    for dir in [&ours, &other] {
        init(dir).await;
    }
    // A second run must issue certificates that the first run's CA file vouches for.
    init(&ours).await;
    let path = |dir: &Path, name: &str| dir.join(name).display().to_string();
    let env = [
        ("UPKEEP_TLS_CERT", &*path(&ours, "cloud-controller/server.pem")),
        ("UPKEEP_TLS_KEY", &path(&ours, "cloud-controller/server.key")),
        ("UPKEEP_CA_FILE", &path(&ours, "ca.pem")),
    ];
    let cluster = Cluster::with(&["--agents", "1"], &env).await;
    let cli = |scheme: &str, ca: &Path, args: &[&str]| {
        let mut command = cluster.command(BINARY);
        command.env("UPKEEP_API", cluster.info.api_url.replace("http", scheme));
        command.env("UPKEEP_CA_FILE", path(ca, "ca.pem")).args(args);
        command
    };
    let _silent_client =
        std::net::TcpStream::connect(&cluster.info.api_url["http://".len()..]).unwrap();
    succeeds(&mut cli(
        "https",
        &ours,
        &["push", "web", "--path", "examples/hello", "--build", "true"],
    ))
    .await;
    assert_has(
        &fails(&mut cli("https", &other, &["apps"])).await,
        &["certificate", "UPKEEP_CA_FILE"],
    );
    assert_has(&fails(&mut cli("http", &ours, &["apps"])).await, &["https://"]);
}

#[tokio::test]
async fn a_token_works_until_it_is_revoked_and_is_stored_nowhere() {
    let cluster = Cluster::with(&["--agents", "0"], &[]).await;
    let token = cluster.ok(&["token", "create", "deploys"]).await.trim().to_owned();
    assert_has(&cluster.fails(&["token", "create", "deploys"]).await, &["exists already"]);
    assert_has(&cluster.fails(&["token", "create", "operator"]).await, &["reserved"]);
    let push = || {
        let mut command = cluster.command(BINARY);
        command.env("UPKEEP_TOKEN", &token).args(["push", "--path", "examples/hello", "--no-wait"]);
        command
    };
    succeeds(&mut push()).await;
    let shown = cluster.ok(&["events"]).await + &cluster.ok(&["token", "list"]).await;
    assert_has(&shown, &["pushed as release 1 by operator (token deploys)", "deploys  operator"]);

    let pool = sqlx::PgPool::connect(&cluster.info.database_url).await.unwrap();
    let query = sqlx::query_scalar("SELECT tokens::text || encode(sha256, 'escape') FROM tokens");
    let row: String = query.fetch_one(&pool).await.unwrap();
    let log = fs::read_to_string(cluster.dir().join("logs/cloud-controller.log")).unwrap();
    assert!(![shown, row, log].concat().contains(&token));

    cluster.ok(&["token", "revoke", "deploys"]).await;
    assert_has(&fails(&mut push()).await, &["refused the token"]);
    assert_has(&cluster.fails(&["token", "revoke", "deploys"]).await, &["no token named deploys"]);
}

#[tokio::test]
async fn doctor_passes_a_sound_set_up_and_names_the_fix_for_a_broken_one() {
    let cluster = Cluster::start().await;
    let config = |name: &str| cluster.process(name).command.last().unwrap().clone();
    for name in ["health-manager", "cloud-controller", "dea-agent"] {
        assert_has(
            &cluster.ok(&["doctor", name, "--config", &config(name)]).await,
            &["ok       bus"],
        );
    }
    let unmade = cluster.shared("not/yet");
    cluster
        .ok(&[
            "doctor",
            "cloud-controller",
            "--config",
            &config("cloud-controller"),
            "--package-dir",
            &unmade,
        ])
        .await;
    assert!(!fs::exists(cluster.shared("not")).unwrap());
    cluster.push_worker("huge", "true", &["--memory", "10T"]).await;
    cluster
        .shows(
            &["doctor"],
            &["2 are live", "warning  apps: huge is down, with 0 of 1 instance ready", "room"],
        )
        .await;

    let complaint = async |args: &[&str]| {
        let output = cluster.command(BINARY).arg("doctor").args(args).output().await.unwrap();
        assert!(!output.status.success(), "{args:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let with_password = |url: String| {
        let mut url = reqwest::Url::parse(&url).unwrap();
        url.set_password(Some("hunter2")).unwrap();
        url.to_string()
    };
    let (bus, database) =
        (cluster.setting("dea-agent", "nats_url"), cluster.info.database_url.clone());
    let readable = cluster.shared("readable.toml");
    fs::copy(config("dea-agent"), &readable).unwrap();
    fs::set_permissions(&readable, PermissionsExt::from_mode(0o644)).unwrap();
    assert_has(&complaint(&["dea-agent", "--config", &readable]).await, &["fix: chmod o= "]);
    for (name, flag, value, says) in [
        ("dea-agent", "--nats-url", &*with_password(bus.clone()), "authorization violation"),
        (
            "health-manager",
            "--nats-url",
            &bus,
            "user dea-agent may not use the subjects of health-manager",
        ),
        (
            "health-manager",
            "--database-url",
            &with_password(database),
            "password authentication failed",
        ),
        (
            "cloud-controller",
            "--package-dir",
            "/proc/none",
            "PROBLEM  packages: package_dir /proc/none",
        ),
        ("cloud-controller", "--tls-cert", "/none.pem", "tls_cert and tls_key go together"),
        ("dea-agent", "--ports", "1-65535", "fix: choose ports outside"),
    ] {
        let said = complaint(&[name, "--config", &config(name), flag, value]).await;
        assert!(said.contains(says) && !said.contains("hunter2"), "{said}");
    }
    cluster.kill("health-manager").await;
    assert_has(&complaint(&[]).await, &["PROBLEM  manager: none answers", "fix: start one"]);
}
