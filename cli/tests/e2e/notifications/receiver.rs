//! A webhook on loopback that remembers what it is sent, and answers as it is told to.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header::LOCATION},
    response::IntoResponse,
};
use tokio::{net::TcpListener, sync::watch};
use upkeep_api::{Notification, NotificationKind};

use crate::harness::*;

/// The part of the URL that must show nowhere.
pub const PATH: &str = "/hooks/kept-secret";

/// The status for a notification. `None` keeps the caller waiting until the next rule.
type Rule = fn(&Notification) -> Option<u16>;

#[derive(Clone, Debug)]
pub struct Call {
    pub headers: HeaderMap,
    pub body: String,
    pub notification: Notification,
    pub status: Option<u16>,
}

#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    rule: watch::Sender<Rule>,
}

impl Receiver {
    pub async fn start() -> Receiver {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}{PATH}", listener.local_addr().unwrap());
        let receiver =
            Receiver { url, calls: Arc::default(), rule: watch::Sender::new(|_| Some(200)) };
        let routes = Router::new().fallback(receive).with_state(receiver.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        receiver
    }

    pub fn answer(&self, rule: Rule) {
        self.rule.send_replace(rule);
    }

    pub fn calls(&self, wanted: impl Fn(&Notification) -> bool) -> Vec<Call> {
        self.calls.lock().unwrap().iter().filter(|it| wanted(&it.notification)).cloned().collect()
    }

    pub fn accepted(&self, kind: NotificationKind, app: Option<&str>) -> Vec<Notification> {
        let calls = self.calls(|it| it.kind == kind && it.app.as_deref() == app).into_iter();
        calls.filter(|call| call.status == Some(200)).map(|call| call.notification).collect()
    }

    /// Waits for the `nth` of that kind, from 1.
    pub async fn gets(
        &self,
        nth: usize,
        kind: NotificationKind,
        app: Option<&str>,
    ) -> Notification {
        let what = format!("{kind} number {nth} for {app:?}");
        until(&what, async || self.accepted(kind, app), |all| all.len() >= nth)
            .await
            .remove(nth - 1)
    }
}

async fn receive(
    State(receiver): State<Receiver>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> impl IntoResponse {
    let notification: Notification = serde_json::from_str(&body).unwrap();
    let mut rule = receiver.rule.subscribe();
    // Whoever follows a redirect is accepted.
    let status = if uri == PATH { rule.borrow_and_update()(&notification) } else { Some(200) };
    receiver.calls.lock().unwrap().push(Call { headers, body, notification, status });
    if status.is_none() {
        rule.changed().await.unwrap();
    }
    let status = StatusCode::from_u16(status.unwrap_or(200)).unwrap();
    (status, [(LOCATION, "/elsewhere")], format!("this is {uri}"))
}
