//! Performs one network probe and reports what it saw. Grading the result is the caller's job.
//!
//! No probe has a timeout or a task of its own: dropping its future closes its socket.

mod dial;
mod failure;
mod grpc;
mod reply;
mod request;
mod tls;
mod web;

use std::fmt;

pub use dial::tcp;
pub use failure::Failure;
pub use grpc::grpc;
pub use upkeep_model::check::HttpRequest;
pub use web::http;

const USER_AGENT: &str = concat!("upkeep-probe/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// An IP address without brackets, or a name.
    pub host: String,
    pub port: u16,
}

/// As a URL writes it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    /// Lossy text of at most the first 10 KiB.
    pub body: String,
}
