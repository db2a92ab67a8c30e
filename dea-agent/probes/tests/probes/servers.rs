//! Loopback servers, and the shorthand that the tests share.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use upkeep_probes::{Failure, HttpRequest, Target};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub fn get(path: &str) -> HttpRequest {
    let (method, path) = ("GET".to_owned(), path.to_owned());
    HttpRequest { tls: false, verify_tls: false, method, path, headers: vec![], body: None }
}

pub fn blames_app<T>(message: &str) -> Result<T, Failure> {
    Err(Failure::Target(message.to_owned()))
}

pub fn listen(host: &str) -> (TcpListener, Target) {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, Target { host: host.to_owned(), port })
}

pub fn serve_on(listener: TcpListener, mut handle: impl FnMut(TcpStream) + Send + 'static) {
    thread::spawn(move || listener.incoming().flatten().for_each(&mut handle));
}

pub fn serve(handle: impl FnMut(TcpStream) + Send + 'static) -> Target {
    let (listener, target) = listen("127.0.0.1");
    serve_on(listener, handle);
    target
}

pub fn read_request(stream: impl Read) -> String {
    let (mut stream, mut text) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut text).is_ok_and(|length| length > 2) {}
    let length = text.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    _ = stream.take(length.unwrap_or(0)).read_to_string(&mut text);
    text
}

/// Writes what `answer` makes of each request, then closes.
pub fn answering(answer: impl Fn(&str) -> String + Send + 'static) -> Target {
    serve(move |stream| _ = (&stream).write_all(answer(&read_request(&stream)).as_bytes()))
}

/// Leaves it to the probe to close.
pub fn lingering(answer: &'static str) -> Target {
    serve(move |mut stream| {
        read_request(&stream);
        _ = stream.write_all(answer.as_bytes());
        _ = stream.read(&mut [0]);
    })
}

pub fn echo(request: &str) -> String {
    format!("HTTP/1.0 200 OK\r\n\r\n{request}")
}

/// Echoes requests under a new self-signed certificate for `name`, which is returned as PEM.
pub fn tls_echo(name: &str) -> (Target, String) {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "ring is the provider that the product uses")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let target = serve(move |socket| {
        let session = rustls::ServerConnection::new(config.clone()).unwrap();
        let mut stream = rustls::StreamOwned::new(session, socket);
        let answer = echo(&read_request(&mut stream));
        _ = stream.write_all(answer.as_bytes());
    });
    (target, made.cert.pem())
}
