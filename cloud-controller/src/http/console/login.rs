//! Logging in and out.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header::SET_COOKIE},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use upkeep_daemon::Secret;
use upkeep_model::Span;

use super::{
    HOME, Result,
    page::{Page, bare},
    request::{Fields, Visitor, cookie_name, header, session},
};
use crate::{error::Error, operations::Operations};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Login {
    token: Option<String>,
    email: Option<String>,
    password: String,
    next: String,
}

impl Login {
    /// Only ever a page of ours.
    fn next(&self) -> &str {
        let is_ours = self.next.strip_prefix(HOME).is_some_and(|rest| {
            rest.starts_with(['/', '?']) && rest.bytes().all(|byte| byte.is_ascii_graphic())
        });
        if is_ours { &self.next } else { HOME }
    }

    async fn session(&self, operations: &Arc<Operations>) -> crate::error::Result<Secret> {
        let token = match &self.email {
            Some(email) => operations.log_in(email.trim(), self.password.clone()).await?,
            None => self.token.as_deref().unwrap_or_default().trim().into(),
        };
        operations.open_session(&token).await
    }
}

pub async fn show(
    visitor: Result<Visitor>,
    headers: HeaderMap,
    Fields(login): Fields<Login>,
) -> Response {
    if visitor.is_ok() {
        return Redirect::to(login.next()).into_response();
    }
    // A link from another site arrives without the cookie. A step from our own page has it.
    if header(&headers, "sec-fetch-site") == Some("cross-site") {
        let onward = html! {
            meta http-equiv="refresh" content={ "0; url=" (login.next()) };
            a href=(login.next()) { "Continue" }
        };
        return bare("Log in", onward).into_response();
    }
    form(&login, None).into_response()
}

pub async fn log_in(
    State(operations): State<Arc<Operations>>,
    headers: HeaderMap,
    Fields(login): Fields<Login>,
) -> Result<Response> {
    let refusal = match login.session(&operations).await {
        Ok(session) => {
            let lifetime = operations.session_lifetime();
            let cookie = cookie(&operations, &headers, session.reveal(), lifetime);
            return Ok(([(SET_COOKIE, cookie)], Redirect::to(login.next())).into_response());
        }
        Err(Error::Unauthenticated) => "that token is wrong, or has been revoked".into(),
        Err(error @ (Error::WrongLogin | Error::Forbidden)) => error.to_string(),
        Err(error) => return Err(error.into()),
    };
    Ok((StatusCode::UNAUTHORIZED, form(&login, Some(refusal))).into_response())
}

pub async fn log_out(
    State(operations): State<Arc<Operations>>,
    headers: HeaderMap,
) -> Result<Response> {
    if let Some(session) = session(&operations, &headers) {
        operations.end_session(&session).await?;
    }
    let cookie = cookie(&operations, &headers, "", Span::ZERO);
    Ok(([(SET_COOKIE, cookie)], Redirect::to("/console/login")).into_response())
}

fn cookie(operations: &Operations, headers: &HeaderMap, value: &str, lifetime: Span) -> String {
    // A proxy may have ended TLS for us.
    let has_tls = operations.args.tls_cert.is_some()
        || header(headers, "origin").is_some_and(|origin| origin.starts_with("https://"));
    format!(
        "{}={value}; Path={HOME}; Max-Age={}; HttpOnly; SameSite=Strict{}",
        cookie_name(operations),
        lifetime.as_millis().div_ceil(1000),
        if has_tls { "; Secure" } else { "" },
    )
}

fn form(login: &Login, refusal: Option<String>) -> Page {
    let way = |fields: Markup, label: &str| {
        html! {
            form method="post" action="/console/login" {
                input type="hidden" name="next" value=(login.next());
                (fields)
                button.primary { (label) }
            }
        }
    };
    let by_token = html! {
        label { "Token" input type="password" name="token" required autocomplete="off" autofocus[login.email.is_none()]; }
    };
    let by_password = html! {
        label { "Email" input name="email" inputmode="email" required autocomplete="username" value=[&login.email]; }
        label { "Password" input type="password" name="password" required autocomplete="current-password" autofocus[login.email.is_some()]; }
    };
    let body = html! {
        h1 { "Log in" }
        @if let Some(refusal) = refusal { p #problem .bad role="alert" { (refusal) } }
        (way(by_token, "Log in with a token"))
        p.hint { code { "upkeep token create NAME" } " makes one." }
        p.or { "or" }
        (way(by_password, "Log in with a password"))
    };
    bare("Log in", body)
}
