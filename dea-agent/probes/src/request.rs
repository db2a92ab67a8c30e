//! What an HTTP probe sends, at first and after a redirect.

use http::{HeaderName, HeaderValue, Method};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::{Position, Url};

use crate::reply::Reply;
use crate::{Failure, HttpRequest, Target, USER_AGENT};

const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'#');

/// A request that cannot be written is not the app's fault.
pub(crate) fn encode(target: &Target, request: &HttpRequest) -> Result<String, Failure> {
    let HttpRequest { method, path, headers, body, .. } = request;
    let invalid = |what, text: &str| Failure::Ours(format!("the {what} {text:?} is not valid"));
    Method::from_bytes(method.as_bytes()).map_err(|_| invalid("method", method))?;
    if !path.starts_with('/') {
        return Err(invalid("path", path));
    }
    let mut message = String::with_capacity(256);
    message.extend([method, " "]);
    message.extend(utf8_percent_encode(path, ESCAPED_IN_PATH));
    message.push_str(" HTTP/1.1\r\n");

    let mut write = |name: &str, value: &str| message.extend([name, ": ", value, "\r\n"]);
    let host = target.to_string();
    let host = host.strip_suffix(if request.tls { ":443" } else { ":80" }).unwrap_or(&host);
    let defaults =
        [("Host", host), ("User-Agent", USER_AGENT), ("Accept", "*/*"), ("Connection", "close")];
    for (name, value) in defaults {
        if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
            write(name, value);
        }
    }
    for (name, value) in headers {
        let known = HeaderName::try_from(name).map_err(|_| invalid("header name", name))?;
        HeaderValue::try_from(value).map_err(|_| invalid("value of the header", name))?;
        // Only we know how the body is framed, and a redirect may drop it.
        if !value.is_empty() && known != "content-length" && known != "transfer-encoding" {
            write(name, value);
        }
    }
    if body.is_some() || matches!(method.as_str(), "POST" | "PUT" | "PATCH") {
        write("Content-Length", &body.as_ref().map_or(0, String::len).to_string());
    }
    message.extend(["\r\n", body.as_deref().unwrap_or_default()]);
    Ok(message)
}

/// The next step, if the reply is a redirect within the same host.
pub(crate) fn redirected(
    target: &Target,
    request: &HttpRequest,
    reply: &Reply,
) -> Result<Option<(Target, HttpRequest)>, Failure> {
    let status = reply.response.status;
    let (301..=303 | 307 | 308, Some(location)) = (status, &reply.location) else {
        return Ok(None);
    };
    let invalid = |_| Failure::target("it redirected to an address that is not valid");
    let scheme = if request.tls { "https" } else { "http" };
    let from = Url::parse(&format!("{scheme}://{target}{}", request.path)).map_err(invalid)?;
    let to = from.join(location).map_err(invalid)?;
    let ("http" | "https", Some(port)) = (to.scheme(), to.port_or_known_default()) else {
        return Ok(None);
    };
    if to.host() != from.host() {
        return Ok(None);
    }
    let mut next = HttpRequest {
        tls: to.scheme() == "https",
        path: to[Position::BeforePath..Position::AfterQuery].to_owned(),
        ..request.clone()
    };
    if status <= 303 && next.method != "HEAD" {
        (next.method, next.body) = ("GET".to_owned(), None);
    }
    Ok(Some((Target { host: target.host.clone(), port }, next)))
}
