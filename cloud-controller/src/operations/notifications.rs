//! Seeing that the webhook works.

use upkeep_api::{Deliveries, Delivery, DeliveryQuery, DeliveryState};
use upkeep_controller_core::notifying;
use upkeep_daemon::clock;
use upkeep_model::{Event, Happening, Hold, Time};
use upkeep_protocol::{Query, Standing};
use upkeep_store::StoredNotification;

use super::{Admin, Operations};
use crate::{
    error::{Error, Result},
    notifier::{self, LEASE},
};

const LISTED_BY_DEFAULT: u32 = 20;

impl Admin {
    pub async fn deliveries(&self, query: DeliveryQuery) -> Result<Deliveries> {
        let Operations { store, webhook, .. } = &*self.operations;
        let stored = store.notifications(query.limit.unwrap_or(LISTED_BY_DEFAULT)).await?;
        let deliveries = stored.into_iter().filter_map(delivery).collect();
        Ok(Deliveries { enabled: webhook.is_some(), deliveries })
    }

    /// Makes one attempt, and waits for it.
    pub async fn test_webhook(&self) -> Result<Delivery> {
        let operations = &*self.operations;
        let webhook = operations.webhook.as_ref().ok_or_else(|| {
            Error::Refused("notifications are off: give the controllers a webhook_url".into())
        })?;
        let body = notifier::body(notifying::test(clock::now(), &self.name));
        let (claimed, dropped) = operations.store.add_claimed_notification(&body, LEASE).await?;
        operations.count_dropped(dropped);
        let settled = operations.settle(&claimed, &webhook.post(&body).await).await?;
        settled.and_then(delivery).ok_or_else(|| {
            Error::Unavailable("the test left the outbox before its outcome was stored".into())
        })
    }
}

impl Operations {
    /// An event for each cause that has the database brake on now. The stored ones are not enough:
    /// they are about instances, of which there may be none, and are written just when the database
    /// is being replaced. Nor do they show that the brake is still on.
    pub async fn database_brake(&self) -> Vec<Event> {
        let standing = self.ask_manager::<Standing>(&self.args.partition, Query::Standing).await;
        let Ok(it @ Standing { epoch: Some(_), .. }) = standing else { return Vec::new() };
        let causes = [
            (!it.foreign_agents.is_empty()).then_some(Hold::OtherCluster),
            (!it.ahead.is_empty()).then_some(Hold::NewerThanDatabase),
        ];
        let event = |why| Event::new(clock::now(), Happening::Held { why });
        causes.into_iter().flatten().map(event).collect()
    }
}

/// `None` for a kind that only a newer controller knows.
fn delivery(stored: StoredNotification) -> Option<Delivery> {
    let state = stored.state.parse().ok()?;
    let due = Time(stored.due_unix_millis).timestamp();
    Some(Delivery {
        notification: serde_json::from_str(&stored.body).ok()?,
        state,
        attempts: stored.attempts.unsigned_abs(),
        next_attempt: (state == DeliveryState::Pending).then_some(due),
        last_error: stored.last_error,
    })
}
