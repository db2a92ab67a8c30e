use std::io::ErrorKind;
use std::net::TcpStream;
use std::pin::Pin;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use upkeep_probes::{HttpRequest, Target, grpc, http, tcp};

use crate::servers::*;

#[tokio::test]
async fn an_open_port_passes_by_address_or_name_and_the_app_sees_nothing() {
    let (listener, target) = listen("127.0.0.1");
    assert_eq!(tcp(&target).await, Ok(()));
    assert_eq!(tcp(&Target { host: "localhost".into(), ..target }).await, Ok(()));
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_closed_port_is_the_apps_fault() {
    // Bound, so that nobody else takes the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let target = Target { host: "127.0.0.1".into(), port: socket.local_addr().unwrap().port() };
    assert_eq!(tcp(&target).await, blames_app("connection refused"));
    assert_eq!(http(&target, &get("/")).await, blames_app("connection refused"));
    assert_eq!(grpc(&target, "").await, blames_app("connection refused"));
}

#[tokio::test]
async fn a_slow_handshake_is_awaited() {
    for listening in [true, false] {
        // A full queue drops the first attempt, and the kernel tries again a second later.
        let (listener, target) = listen("127.0.0.1");
        rustix::net::listen(&listener, 0).unwrap();
        drop(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let request = get("/late");
        let mut probe = Box::pin(http(&target, &request));
        assert!(timeout(Duration::from_millis(20), &mut probe).await.is_err());
        if listening {
            serve_on(listener, |stream| {
                _ = std::io::Write::write_all(&mut &stream, echo(&read_request(&stream)).as_bytes())
            });
            assert!(probe.await.unwrap().body.starts_with("GET /late "));
        } else {
            drop(listener);
            assert_eq!(probe.await, blames_app("connection refused"));
        }
    }
}

#[tokio::test]
async fn dropping_a_probe_of_a_silent_server_resets_it_and_leaves_no_task() {
    let (listener, target) = listen("127.0.0.1");
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let (plain, tls) = (get("/"), HttpRequest { tls: true, ..get("/") });
    let probes: [Pin<Box<dyn Future<Output = ()> + Send>>; 3] = [
        Box::pin(async { _ = http(&target, &plain).await }),
        Box::pin(async { _ = http(&target, &tls).await }),
        Box::pin(async { _ = grpc(&target, "").await }),
    ];
    for probe in probes {
        let asked = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.read_u8().await.unwrap();
            stream
        };
        let mut stream = tokio::select! {
            () = probe => panic!("the probe ended without an answer"),
            stream = asked => stream,
        };
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
        let end = stream.read_to_end(&mut Vec::new()).await;
        assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}
