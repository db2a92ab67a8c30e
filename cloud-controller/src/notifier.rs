//! Follows the event log into the outbox, and the outbox to the webhook.
//!
//! Every controller does both, and the database gives each event and each attempt to one of them.
//! No transaction is open while the webhook is called.

mod webhook;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::Notify,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use upkeep_api::{Notification, NotificationKind};
use upkeep_controller_core::notifying::{self, EVENT_KINDS, Memory, Policy};
use upkeep_daemon::{Health, clock};
use upkeep_model::{Event, Span};
use upkeep_store::{Attempt, Result, StoredNotification};

pub use self::webhook::Webhook;
use crate::operations::Operations;

/// An attempt that has not ended by then died with its controller.
pub const LEASE: Span = Span::secs(webhook::TIMEOUT.as_secs() * 2);
const POLL_PERIOD: Duration = Duration::from_secs(1);
const BRAKE_PERIOD: Span = Span::secs(5);
const LAST_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Notifier {
    task: JoinHandle<()>,
    closing: CancellationToken,
}

impl Notifier {
    pub fn spawn(operations: Arc<Operations>, health: Health) -> Notifier {
        let closing = CancellationToken::new();
        Notifier { task: tokio::spawn(run(operations, health, closing.clone())), closing }
    }

    /// Lets an attempt under way end, so that a restart does not repeat it.
    pub async fn finish(self) {
        self.closing.cancel();
        let _ = timeout(LAST_ATTEMPT_TIMEOUT, AbortOnDropHandle::new(self.task)).await;
    }
}

async fn run(operations: Arc<Operations>, health: Health, closing: CancellationToken) {
    let Some(webhook) = &operations.webhook else {
        let turn_off = || operations.store.turn_notifications_off();
        closing.run_until_cancelled(health.persist("turning notifications off", turn_off)).await;
        return;
    };
    let filled = Notify::new();
    tokio::join!(
        closing.run_until_cancelled(follow(&operations, &health, &filled)),
        deliver(&operations, webhook, &health, &filled, &closing),
    );
}

async fn follow(operations: &Operations, health: &Health, filled: &Notify) {
    let mut look_at_brake = clock::now() + BRAKE_PERIOD;
    loop {
        let mut brake = Vec::new();
        if look_at_brake <= clock::now() {
            brake = operations.database_brake().await;
            look_at_brake = clock::now() + BRAKE_PERIOD;
        }
        let judge = || judge_next(operations, &brake, filled);
        if !health.persist("following events", judge).await {
            sleep(POLL_PERIOD).await;
        }
    }
}

/// Says whether more events are waiting.
async fn judge_next(operations: &Operations, brake: &[Event], filled: &Notify) -> Result<bool> {
    let next = operations.store.unjudged_events(&EVENT_KINDS, !brake.is_empty()).await?;
    let Some(mut next) = next else { return Ok(false) };
    next.events.extend(brake.iter().map(|event| (event.clone(), None)));
    let subjects = next.events.iter().map(|(event, _)| notifying::subject(event)).collect();
    let mut memory = Memory {
        episodes: next.episodes(subjects).await?,
        bursts: serde_json::from_value(next.bursts.take()).unwrap_or_default(),
    };
    let policy = Policy { quiet: operations.args.webhook_quiet };
    let bodies = Vec::from_iter(memory.judge(policy, next.now, &next.events).into_iter().map(body));
    next.bursts = serde_json::json!(memory.bursts);
    let more_follow = next.more_follow;
    operations.count_dropped(next.commit(memory.episodes, &bodies).await?);
    if !bodies.is_empty() {
        filled.notify_one();
    }
    Ok(more_follow)
}

/// Gives it its id, which is random so that a restored database gives none out again.
pub fn body(notification: Notification) -> String {
    let id = format!("{:032x}", rand::random::<u128>());
    serde_json::to_string(&Notification { id, ..notification }).expect("it has only text keys")
}

async fn deliver(
    operations: &Operations,
    webhook: &Webhook,
    health: &Health,
    filled: &Notify,
    closing: &CancellationToken,
) {
    const PART: &str = "delivering notifications";
    let Operations { store, activity, .. } = operations;
    let claim = || async {
        let pending = store.pending_notifications().await?;
        activity.notifications.pending.store(pending, Relaxed);
        if pending > 0 { store.claim_notification(LEASE).await } else { Ok(None) }
    };
    while !closing.is_cancelled() {
        if let Some(claimed) = health.persist(PART, claim).await {
            let outcome = webhook.post(&claimed.body).await;
            health.persist(PART, || operations.settle(&claimed, &outcome)).await;
        } else {
            closing.run_until_cancelled(timeout(POLL_PERIOD, filled.notified())).await;
        }
    }
}

impl Operations {
    /// Records how an attempt went, and when the next is due.
    pub async fn settle(
        &self,
        claimed: &StoredNotification,
        outcome: &std::result::Result<(), String>,
    ) -> Result<Option<StoredNotification>> {
        let attempts = claimed.attempts.unsigned_abs();
        let is_test = serde_json::from_str::<Notification>(&claimed.body)
            .is_ok_and(|it| it.kind == NotificationKind::Test);
        let retry_after = notifying::retry_after(attempts).filter(|_| !is_test);
        let attempt = match outcome {
            Ok(()) => Attempt::Delivered,
            Err(error) => Attempt::Failed { error, retry_after },
        };
        let settled = self.store.end_attempt(claimed, &attempt).await?;
        let counts = &self.activity.notifications;
        if let Err(error) = outcome {
            let gives_up = retry_after.is_none();
            tracing::warn!(error, attempts, gives_up, "a notification was not delivered");
            counts.failed_attempts.fetch_add(1, Relaxed);
            // Whoever sent a test has seen it fail, and needs no alert.
            counts.failed.fetch_add((gives_up && !is_test).into(), Relaxed);
        } else {
            counts.delivered.fetch_add(1, Relaxed);
        }
        Ok(settled)
    }

    pub fn count_dropped(&self, dropped: u64) {
        if dropped > 0 {
            tracing::warn!(dropped, "the outbox is full, so its oldest notifications are dropped");
            self.activity.notifications.failed.fetch_add(dropped, Relaxed);
        }
    }
}
