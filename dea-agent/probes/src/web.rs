//! The HTTP probe: one connection for each step of a chain of redirects.

use std::borrow::Cow;

use tokio::io::AsyncWriteExt;

use crate::dial::{self, Purpose};
use crate::reply::{self, Reply};
use crate::{Failure, HttpRequest, Response, Target, request, tls};

const FAILING_REDIRECT: usize = 10;

/// Returns the last response, whatever its status. Redirects are followed within the target's host.
pub async fn http(target: &Target, request: &HttpRequest) -> Result<Response, Failure> {
    let (mut target, mut request) = (Cow::Borrowed(target), Cow::Borrowed(request));
    for _ in 0..FAILING_REDIRECT {
        let reply = exchange(&target, &request).await?;
        match request::redirected(&target, &request, &reply)? {
            Some(next) => (target, request) = (Cow::Owned(next.0), Cow::Owned(next.1)),
            None => return Ok(reply.response),
        }
    }
    Err(Failure::Target(format!("it redirected {FAILING_REDIRECT} times")))
}

async fn exchange(target: &Target, request: &HttpRequest) -> Result<Reply, Failure> {
    let message = request::encode(target, request)?;
    let head_only = request.method == "HEAD";
    if !request.tls {
        let stream = dial::connect(target, Purpose::Ask(message.as_bytes())).await?;
        return reply::read(stream, head_only).await;
    }
    // Boxed, so that plain probes do not carry kilobytes of TLS state.
    Box::pin(async {
        let mut stream = tls::connect(target, request.verify_tls).await?;
        stream.write_all(message.as_bytes()).await?;
        stream.flush().await?;
        reply::read(stream, head_only).await
    })
    .await
}
