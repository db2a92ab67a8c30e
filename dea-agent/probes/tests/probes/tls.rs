use std::io::Write;
use std::process::Command;

use upkeep_probes::{Failure, HttpRequest, Target, http};

use crate::servers::*;

#[tokio::test]
async fn any_certificate_passes_unverified_but_plain_http_does_not() {
    let request = HttpRequest { tls: true, ..get("/safe") };
    let seen = http(&tls_echo("another.test").0, &request).await.unwrap();
    assert!(seen.body.starts_with("GET /safe "));
    let plain = serve(|mut stream| {
        _ = stream.peek(&mut [0]);
        _ = stream.write_all(OK.as_bytes());
    });
    assert_eq!(http(&plain, &request).await, blames_app("its answer is not TLS"));
}

/// Runs itself again in a process whose system roots are a file that it can write.
#[tokio::test]
async fn verifying_needs_a_trusted_certificate_for_the_host() {
    let Some(roots) = std::env::var_os("PROBE_TEST_ROOTS") else {
        let roots = tempfile::NamedTempFile::new().unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .arg("verifying_needs")
            .envs([("PROBE_TEST_ROOTS", roots.path()), ("SSL_CERT_FILE", roots.path())])
            .env_remove("SSL_CERT_DIR")
            .output();
        let said = String::from_utf8(child.unwrap().stdout).unwrap();
        return assert!(said.contains("ok. 1 passed"), "{said}");
    };
    let request = HttpRequest { tls: true, verify_tls: true, ..get("/") };
    let (by_address, certificate) = tls_echo("localhost");
    let by_name = Target { host: "localhost".into(), ..by_address };
    assert!(matches!(http(&by_name, &request).await, Err(Failure::Ours(_))));

    std::fs::write(roots, certificate).unwrap();
    assert_eq!(http(&by_name, &request).await.unwrap().status, 200);
    assert_eq!(
        http(&by_address, &request).await,
        blames_app("its certificate is for another host")
    );
    let stranger = tls_echo("127.0.0.1").0;
    assert_eq!(http(&stranger, &request).await, blames_app("its certificate is not trusted"));
}
