//! Alone in its process, because it takes away its descriptors.

#[path = "probes/servers.rs"]
mod servers;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use servers::*;
use upkeep_probes::{Failure, HttpRequest, Target, grpc, http, tcp};

#[tokio::test]
async fn a_lack_of_descriptors_is_not_the_apps_fault() {
    let (_listener, target) = listen("127.0.0.1");
    let named = Target { host: "localhost".into(), ..target };
    let usual = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();

    let ours = Some(Failure::Ours("the agent is out of file descriptors".into()));
    assert_eq!(tcp(&target).await.err(), ours);
    assert_eq!(tcp(&named).await.err(), ours);
    assert_eq!(http(&target, &get("/")).await.err(), ours);
    assert_eq!(grpc(&target, "").await.err(), ours);
    let verified = HttpRequest { tls: true, verify_tls: true, ..get("/") };
    assert!(matches!(http(&target, &verified).await, Err(Failure::Ours(_))));

    setrlimit(Resource::Nofile, usual).unwrap();
    assert_eq!(tcp(&named).await, Ok(()));
}
