//! The web console. Its pages are rendered here, where the templates escape all text, and they only
//! translate: the operations authorise. A page keeps itself fresh by fetching itself again.

mod actions;
mod agent;
mod app;
mod apps;
mod guard;
mod login;
mod logs;
mod overview;
mod page;
mod parts;
mod request;
mod timeline;
mod tone;
mod verdict;

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::Redirect,
    routing::{any, get, post},
};

use self::page::Failure;
use crate::operations::Operations;

const HOME: &str = "/console";

type Result<T> = std::result::Result<T, Failure>;

pub fn routes() -> Router<Arc<Operations>> {
    let file = |kind, content: &'static str| get(([(CONTENT_TYPE, kind)], content));
    let home = get(async || Redirect::to(HOME));
    let nothing = async || Failure::Refused(StatusCode::NOT_FOUND, "there is no such page".into());
    Router::new()
        .route("/", home.clone())
        .route("/console/", home)
        .route(HOME, get(overview::show))
        .route("/console/login", get(login::show).post(login::log_in))
        .route("/console/logout", post(login::log_out))
        .route("/console/apps", get(apps::show))
        .route("/console/apps/{name}", get(app::show))
        .route("/console/apps/{name}/logs", get(logs::show))
        .route("/console/apps/{name}/scale", post(actions::scale))
        .route("/console/apps/{name}/restart", post(actions::restart))
        .route("/console/apps/{name}/retry", post(actions::retry))
        .route("/console/apps/{name}/rollback", post(actions::roll_back))
        .route("/console/agents/{id}", get(agent::show))
        .route("/console/agents/{id}/drain", post(actions::drain))
        .route("/console/agents/{id}/undrain", post(actions::undrain))
        .route("/console/console.css", file("text/css", include_str!("console/console.css")))
        .route("/console/console.js", file("text/javascript", include_str!("console/console.js")))
        .route("/console/icon.svg", file("image/svg+xml", include_str!("console/icon.svg")))
        .route("/console/{*rest}", any(nothing))
        .route_layer(middleware::from_fn(guard::around))
}
