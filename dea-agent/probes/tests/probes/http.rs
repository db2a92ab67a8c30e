use std::io::Write;

use upkeep_probes::{Failure, HttpRequest, Response, Target, http};

use crate::servers::*;

fn headers(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn redirect(status: u16, location: &str) -> String {
    format!("HTTP/1.1 {status} Moved\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n")
}

fn flooding(start: &'static str, endless: &str) -> Target {
    let endless = endless.repeat(1000);
    serve(move |mut stream| {
        _ = stream.write_all(start.as_bytes());
        while stream.write_all(endless.as_bytes()).is_ok() {}
    })
}

#[tokio::test]
async fn a_response_ends_where_its_framing_says_even_a_byte_at_a_time() {
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: Chunked\r\n\r\n\
                   2;x=y\r\nwe\r\n2\r\nll\r\n0\r\nTrailer: 1\r\n\r\n";
    for (answer, status, body) in [
        (OK, 200, "ok"),
        (chunked, 200, "well"),
        ("HTTP/1.1 503 Busy\r\ncontent-length: 4\r\n\r\nbusy", 503, "busy"),
        ("HTTP/1.0 429\nContent-Length: 0\n\n", 429, ""),
        ("HTTP/1.1 302 Nowhere\r\nContent-Length: 0\r\n\r\n", 302, ""),
        ("HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 Empty\r\n\r\n", 204, ""),
    ] {
        let dripping = serve(move |mut stream| {
            stream.set_nodelay(true).unwrap();
            read_request(&stream);
            answer.bytes().for_each(|byte| _ = stream.write_all(&[byte]));
        });
        for target in [lingering(answer), dripping] {
            assert_eq!(http(&target, &get("/")).await, Ok(Response { status, body: body.into() }));
        }
    }
    let target = lingering("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n");
    assert_eq!(
        http(&target, &HttpRequest { method: "HEAD".into(), ..get("/") }).await.unwrap().body,
        ""
    );
}

#[tokio::test]
async fn bad_answers_are_the_apps_fault() {
    for answer in [
        "SSH-2.0-x\r\n",
        "HTTP/1.1 fine\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ] {
        let seen = http(&lingering(answer), &get("/")).await;
        assert_eq!(seen, blames_app("its answer is not valid HTTP"), "{answer}");
    }
    for length in 0..OK.len() {
        let seen = http(&answering(move |_| OK[..length].into()), &get("/")).await;
        assert_eq!(seen, blames_app("it closed the connection before a full answer"));
    }
    let resetting = serve(|stream| _ = stream.peek(&mut [0]));
    assert_eq!(http(&resetting, &get("/")).await, blames_app("connection reset"));
}

#[tokio::test]
async fn given_headers_replace_remove_and_repeat() {
    let target = answering(echo);
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        http(&target, &get("/a b?c=%20é")).await.unwrap().body,
        format!(
            "GET /a%20b?c=%20%C3%A9 HTTP/1.1\r\nHost: 127.0.0.1:{}\r\n\
             User-Agent: upkeep-probe/{version}\r\nAccept: */*\r\nConnection: close\r\n\r\n",
            target.port
        )
    );
    let given =
        [("host", "localhost"), ("ACCEPT", ""), ("user-agent", "me"), ("X", "1"), ("X", "2")];
    let (method, body) = ("POST".into(), Some("hi".into()));
    let request = HttpRequest { method, body, headers: headers(&given), ..get("/") };
    assert_eq!(
        http(&target, &request).await.unwrap().body,
        "POST / HTTP/1.1\r\nConnection: close\r\nhost: localhost\r\nuser-agent: me\r\n\
         X: 1\r\nX: 2\r\nContent-Length: 2\r\n\r\nhi"
    );
}

#[tokio::test]
async fn a_body_larger_than_the_socket_takes_is_sent_whole() {
    let target = answering(|request| echo(&request.matches('~').count().to_string()));
    let request =
        HttpRequest { method: "PUT".into(), body: Some("~".repeat(5_000_000)), ..get("/") };
    assert_eq!(http(&target, &request).await.unwrap().body, "5000000");
}

#[tokio::test]
async fn a_request_that_cannot_be_written_is_not_the_apps_fault() {
    let target = answering(echo);
    for request in [
        get("health"),
        HttpRequest { method: "G T".into(), ..get("/") },
        HttpRequest { headers: headers(&[("A B", "1")]), ..get("/") },
        HttpRequest { headers: headers(&[("A", "1\r\nB: 2")]), ..get("/") },
    ] {
        assert!(matches!(http(&target, &request).await, Err(Failure::Ours(_))), "{request:?}");
    }
}

#[tokio::test]
async fn the_tenth_redirect_fails() {
    let target = answering(|request| match request.split(['/', ' ']).nth(2).unwrap().parse() {
        Ok(left @ 1u8..) => redirect(302, &(left - 1).to_string()),
        _ => "HTTP/1.0 500 Bad\r\n\r\n".into(),
    });
    assert_eq!(http(&target, &get("/9")).await.unwrap().status, 500);
    assert_eq!(http(&target, &get("/10")).await, blames_app("it redirected 10 times"));
}

#[tokio::test]
async fn redirects_change_port_scheme_and_method_but_not_host() {
    let (plain, tls) = (answering(echo), tls_echo("localhost").0);
    let post = HttpRequest { method: "POST".into(), body: Some("hi".into()), ..get("/") };
    let follow = async |status, location: String| {
        http(&answering(move |_| redirect(status, &location)), &post).await.unwrap()
    };
    let seen = follow(303, format!("http://{plain}/next?a=1#b")).await.body;
    assert!(seen.starts_with("GET /next?a=1 ") && seen.ends_with("close\r\n\r\n"), "{seen}");
    let seen = follow(307, format!("https://{tls}")).await.body;
    assert!(seen.starts_with("POST / ") && seen.ends_with("hi"), "{seen}");
    assert_eq!(follow(301, format!("http://localhost:{}/", plain.port)).await.status, 301);
    assert_eq!(follow(302, format!("ftp://{plain}/")).await.status, 302);
}

#[tokio::test]
async fn ipv6_has_brackets_in_the_host_header() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this machine has no IPv6");
    }
    let (listener, target) = listen("::1");
    serve_on(listener, |mut stream| {
        let request = read_request(&stream);
        let answer =
            if request.starts_with("GET / ") { redirect(302, "/b") } else { echo(&request) };
        _ = stream.write_all(answer.as_bytes());
    });
    let seen = http(&target, &get("/")).await.unwrap().body;
    assert!(seen.contains(&format!("Host: [::1]:{}\r\n", target.port)), "{seen}");
}

#[tokio::test]
async fn floods_are_cut_short() {
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (start, endless) in [
        ("HTTP/1.1 200 OK\r\n\r\n", "x"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n", "x"),
        (chunked, "1\r\nx\r\n"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n", "x"),
    ] {
        let seen = http(&flooding(start, endless), &get("/")).await;
        assert_eq!(seen.unwrap().body, "x".repeat(10 * 1024));
    }
    for (start, endless) in [
        ("HTTP/1.1 200 OK\r\n", "A: b\r\n"),
        ("HTTP/1.1 200 OK\r\nA: ", "b"),
        ("", "HTTP/1.1 100 Continue\r\n\r\n"),
        (chunked, "0"),
        (chunked, "0\r\nA: b\r\n"),
    ] {
        let seen = http(&flooding(start, endless), &get("/")).await;
        assert_eq!(seen, blames_app("its headers are too long"), "{start}{endless}");
    }
}
