//! What the console's handlers take from a request.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{HeaderMap, request::Parts},
};
use headers::{Cookie, HeaderMapExt};
use serde::de::DeserializeOwned;

use super::{HOME, Result, page::Failure};
use crate::{
    error::Error,
    operations::{Operations, User},
};

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The same on all controllers of a cluster, and different for two clusters on one host.
pub fn cookie_name(operations: &Operations) -> String {
    format!("upkeep_{:.6}", operations.key.id())
}

pub fn session(operations: &Operations, headers: &HeaderMap) -> Option<String> {
    headers.typed_get::<Cookie>()?.get(&cookie_name(operations)).map(Into::into)
}

/// Whom the cookie stands for.
pub struct Visitor(pub User);

impl FromRequestParts<Arc<Operations>> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, operations: &Arc<Operations>) -> Result<Self> {
        let page = parts.uri.path_and_query().filter(|_| parts.method.is_safe());
        let log_in = || Failure::LogIn { next: page.map_or(HOME, |it| it.as_str()).into() };
        let session = session(operations, &parts.headers).ok_or_else(log_in)?;
        match operations.resume_session(&session).await {
            Err(Error::Unauthenticated) => Err(log_in()),
            user => Ok(Visitor(user?)),
        }
    }
}

/// The app or agent in the path.
pub struct Named<T>(pub T);

impl<S: Send + Sync, T: std::str::FromStr<Err = String>> FromRequestParts<S> for Named<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::<String>::from_request_parts(parts, state).await;
        let name = path.map_err(|error| error.body_text()).and_then(|Path(name)| name.parse());
        Ok(Named(name.map_err(Error::BadRequest)?))
    }
}

/// A form, from the query of a GET or the body of a POST. A field that is empty is absent.
pub struct Fields<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Fields<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let form = if request.method().is_safe() {
            Bytes::from(request.uri().query().unwrap_or_default().to_owned())
        } else {
            let body = Bytes::from_request(request, state).await;
            body.map_err(|refusal| Failure::Refused(refusal.status(), refusal.body_text()))?
        };
        let filled = form.split(|&byte| byte == b'&').filter(|field| !field.ends_with(b"="));
        let filled = Vec::from_iter(filled).join(&b'&');
        let fields = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(&filled));
        let parsed = serde_path_to_error::deserialize(fields);
        Ok(Fields(parsed.map_err(|error| Error::BadRequest(error.to_string()))?))
    }
}
