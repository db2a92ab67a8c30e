//! The frame around every page, and the page that a failure gets.

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Redirect, Response},
};
use maud::{DOCTYPE, Markup, html};

use super::{
    HOME,
    parts::{Text, address},
};
use crate::{error::Error, operations::User};

pub type Page = Html<String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Apps,
}

fn document(title: &str, body: Markup) -> Page {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · upkeep" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/console.css";
                script type="module" src="/console/console.js" {}
            }
            body { (body) }
        }
    };
    Html(markup.into_string())
}

fn brand() -> Markup {
    html! { a.brand href=(HOME) { img src="/console/icon.svg" alt="" width="20" height="20"; span { "upkeep" } } }
}

/// A page that needs no login, and does not update.
pub fn bare(title: &str, body: Markup) -> Page {
    document(title, html! { main.bare { (brand()) div.card { (body) } } })
}

pub fn live(user: &User, tab: Tab, title: &str, body: Markup) -> Page {
    let tabs = [(Tab::Overview, HOME, "Overview"), (Tab::Apps, "/console/apps", "Apps")];
    let frame = html! {
        a.skip href="#page" { "Skip to the content" }
        header.bar {
            (brand())
            nav aria-label="Main" {
                @for (it, path, label) in tabs {
                    a href=(path) aria-current=[(it == tab).then_some("page")] { (label) }
                }
            }
            button #pulse .plain type="button" title="Pause or resume the updates" hidden { "Live" }
            span.who { (user.name()) }
            form method="post" action="/console/logout" { button.plain { "Log out" } }
        }
        p #outage role="alert" {}
        main #page data-live="" tabindex="-1" { (body) }
        p #notice role="status" {}
    };
    document(title, frame)
}

pub enum Failure {
    LogIn { next: String },
    Refused(StatusCode, String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let cause = error.to_string();
        Failure::Refused(error.into_response().status(), cause)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Failure::LogIn { next } => {
                Redirect::to(&address("/console/login", &[("next", next)])).into_response()
            }
            Failure::Refused(status, cause) => {
                let title = status.canonical_reason().unwrap_or("Failed");
                let body = html! {
                    h1 { (title) }
                    p #problem { (Text(&cause)) }
                    a href=(HOME) { "Back to the overview" }
                };
                (status, bare(title, body)).into_response()
            }
        }
    }
}
