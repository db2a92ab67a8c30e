//! One log server for all the agents, so that an answer that quotes logs pays for fetching them.

use axum::{Json, Router, extract::Path, routing::post};
use tokio::net::TcpListener;
use upkeep_api::{LogLine, LogQuery, Logs, Stream};
use upkeep_model::{Index, InstanceId};

use crate::wall_clock;

const LINES_KEPT: u32 = 100;

/// Gives the URL under which each agent has its door, by its id.
pub async fn serve() -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let routes = Router::new().route("/{agent}/apps/{app}/logs", post(logs));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

/// The tail of one instance, which says nothing more to whoever follows it.
async fn logs(
    Path((agent, _app)): Path<(String, String)>,
    Json(query): Json<LogQuery>,
) -> Json<Logs> {
    let count = if query.cursors.is_some() { 0 } else { query.tail.unwrap_or(LINES_KEPT) };
    let instance = query.instance.unwrap_or_else(|| InstanceId::random(&mut rand::rng()));
    let line = |number| LogLine {
        time: wall_clock().timestamp(),
        index: Index(0),
        instance: instance.clone(),
        sidecar: None,
        stream: Stream::Stdout,
        text: format!("line {number} of what a simulated instance has printed"),
    };
    let lines = (0..count.min(LINES_KEPT)).map(line).collect();
    let cursors = [(agent, [(instance.to_string(), LINES_KEPT.into())].into())].into();
    Json(Logs { lines, cursors, ..Logs::default() })
}
