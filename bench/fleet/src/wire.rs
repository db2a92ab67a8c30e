//! A few connections that stand in for one to each agent.
//!
//! A broadcast is delivered to us once and not once for each agent, and NATS has few sockets to
//! serve, so it spends less here than it would on a real fleet.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use anyhow::Context;
use async_nats::{Client, ConnectOptions, Event, Subject, Subscriber};
use futures_util::stream::{SelectAll, select_all};
use serde::Serialize;
use upkeep_model::Partition;
use upkeep_protocol::{Message, subject};

const SENDING_CONNECTIONS: usize = 4;
/// Room for the replacement of a tenth of the largest fleet, asked for several times over.
const MAX_UNREAD: usize = 1 << 20;
const FOR_ANY_AGENT: &str = "dea.*.*";
const BROADCASTS: [&str; 4] =
    [subject::STOP, subject::LOCATE, subject::MANAGER_START, subject::LEADER];

/// What agents have to say, each with its agent's number.
#[derive(Default)]
pub struct Outbox(Vec<(usize, Subject, Vec<u8>)>);

impl Outbox {
    pub fn publish(&mut self, agent: usize, message: &Message) {
        self.send(agent, message.subject().into(), message);
    }

    pub fn reply(&mut self, agent: usize, to: Option<Subject>, answer: &impl Serialize) {
        to.into_iter().for_each(|to| self.send(agent, to, answer));
    }

    pub fn send(&mut self, agent: usize, subject: Subject, body: &impl Serialize) {
        let payload = serde_json::to_vec(body).expect("messages have only text keys");
        self.0.push((agent, subject, payload));
    }
}

/// Of what was sent, the subjects that the manager counts too.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    heartbeats: u64,
    pulses: u64,
    exits: u64,
    /// Times that one of our own connections broke, or dropped a message unread.
    mishaps: u64,
}

pub struct Wire {
    senders: Vec<Client>,
    /// It sends nothing, so that what it hears waits behind no heartbeat.
    _listener: Client,
    sent: Counts,
    mishaps: Arc<AtomicU64>,
}

impl Wire {
    /// Also gives the manager's requests to controllers, and all that is said to agents.
    pub async fn connect(
        url: &url::Url,
    ) -> anyhow::Result<(Wire, Subscriber, SelectAll<Subscriber>)> {
        let mishaps = Arc::new(AtomicU64::new(0));
        let listener = connect(url, mishaps.clone()).await?;
        let requests = listener.subscribe(subject::requests(&Partition::default())).await?;
        let (mut commands, mut senders) = (Vec::new(), Vec::new());
        for subject in BROADCASTS.into_iter().chain([FOR_ANY_AGENT]) {
            commands.push(listener.subscribe(subject).await?);
        }
        for _ in 0..SENDING_CONNECTIONS {
            senders.push(connect(url, mishaps.clone()).await?);
        }
        let wire = Wire { senders, _listener: listener, sent: Counts::default(), mishaps };
        Ok((wire, requests, select_all(commands)))
    }

    /// Each agent keeps to one connection, which keeps its messages in order.
    pub async fn send(&mut self, outbox: &mut Outbox) -> anyhow::Result<()> {
        for (agent, subject, payload) in outbox.0.drain(..) {
            match subject.as_str() {
                subject::HEARTBEAT => self.sent.heartbeats += 1,
                subject::PULSE => self.sent.pulses += 1,
                subject::EXITED => self.sent.exits += 1,
                _ => {}
            }
            self.senders[agent % SENDING_CONNECTIONS].publish(subject, payload.into()).await?;
        }
        Ok(())
    }

    pub fn counts(&self) -> Counts {
        Counts { mishaps: self.mishaps.load(Ordering::Relaxed), ..self.sent }
    }
}

async fn connect(url: &url::Url, mishaps: Arc<AtomicU64>) -> anyhow::Result<Client> {
    ConnectOptions::new()
        .user_and_password(url.username().into(), url.password().unwrap_or_default().into())
        .subscription_capacity(MAX_UNREAD)
        .event_callback(move |event| {
            if !matches!(event, Event::Connected) {
                mishaps.fetch_add(1, Ordering::Relaxed);
            }
            async {}
        })
        .connect(url.as_str())
        .await
        .context("cannot connect to NATS")
}
