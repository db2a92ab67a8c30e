//! The notifier's place in the event log, its memory, and its outbox.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlx::{PgConnection, Postgres, Transaction};
use upkeep_model::{Event, Index, Span, Time};

use crate::{Result, Store};

const EVENTS_AT_ONCE: i64 = 1000;
const NOTIFICATIONS_KEPT: i64 = 1000;

/// When each ends, by subject and topic.
pub type Episodes = BTreeMap<(String, String), Time>;

/// The next events, which no other controller can have until this is committed or dropped.
pub struct Unjudged {
    transaction: Transaction<'static, Postgres>,
    through: i64,
    subjects: Vec<String>,
    /// By the database's clock.
    pub now: Time,
    pub bursts: Value,
    /// With their apps' names.
    pub events: Vec<(Event, Option<String>)>,
    pub more_follow: bool,
}

#[derive(Debug, sqlx::FromRow)]
pub struct StoredNotification {
    pub number: i64,
    pub body: String,
    pub state: String,
    pub attempts: i32,
    pub due_unix_millis: i64,
    pub last_error: Option<String>,
}

pub enum Attempt<'a> {
    Delivered,
    Failed { error: &'a str, retry_after: Option<Span> },
}

/// Makes a statement give a [`StoredNotification`].
macro_rules! with_columns {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " number, body, state, attempts, last_error,
              (extract(epoch FROM due_at) * 1000)::bigint AS due_unix_millis ",
            $after
        )
    };
}

#[derive(sqlx::FromRow)]
struct EventRow {
    unix_millis: i64,
    app_id: Option<String>,
    app_name: Option<String>,
    index: Option<i32>,
    agent: Option<String>,
    detail: Value,
}

impl EventRow {
    /// `None` for what only a newer daemon understands.
    fn decode(self) -> Option<(Event, Option<String>)> {
        let event = Event {
            app: self.app_id.and_then(|id| id.parse().ok()),
            index: self.index.and_then(|index| index.try_into().ok()).map(Index),
            agent: self.agent.and_then(|id| id.parse().ok()),
            ..Event::new(Time(self.unix_millis), serde_json::from_value(self.detail).ok()?)
        };
        Some((event, self.app_name))
    }
}

impl Store {
    /// What happens from now on is never judged, and what is pending never sent.
    pub async fn turn_notifications_off(&self) -> Result<()> {
        let query = sqlx::query(
            "WITH stopped AS (
                 UPDATE notifier SET last_event = NULL, bursts = '{}' WHERE last_event IS NOT NULL)
             UPDATE notifications SET state = 'failed', last_error = 'notifications were turned off'
             WHERE state = 'pending'",
        );
        Ok(query.execute(&self.pool).await.map(drop)?)
    }

    /// `None` while another controller is at it, and when there is nothing new and no burst to
    /// end, unless `anyway`. If notifications were off, they begin with the next event.
    pub async fn unjudged_events(&self, kinds: &[&str], anyway: bool) -> Result<Option<Unjudged>> {
        let has_work = sqlx::query_scalar(
            "SELECT notifier.last_event IS DISTINCT FROM cluster.last_event OR bursts <> '{}'
             FROM notifier, cluster",
        );
        if !anyway && !has_work.fetch_one(&self.pool).await? {
            return Ok(None);
        }
        let mut transaction = self.pool.begin().await?;
        let lock = sqlx::query_as(
            "SELECT coalesce(notifier.last_event, cluster.last_event), cluster.last_event, bursts,
                    (extract(epoch FROM now()) * 1000)::bigint
             FROM notifier, cluster FOR UPDATE OF notifier SKIP LOCKED",
        );
        let locked: Option<(i64, i64, Value, i64)> = lock.fetch_optional(&mut *transaction).await?;
        let Some((after, last, bursts, now)) = locked else { return Ok(None) };
        // The other controller may have got beyond the `last` that this statement saw.
        let through = last.clamp(after, after + EVENTS_AT_ONCE);
        let read = sqlx::query_as(
            "SELECT (extract(epoch FROM at) * 1000)::bigint AS unix_millis, app_id, index, agent,
                    detail, apps.name AS app_name
             FROM events LEFT JOIN apps
                  ON apps.id = CASE WHEN app_id ~ '^[1-9][0-9]{0,17}$' THEN app_id::bigint END
             WHERE events.id > $1 AND events.id <= $2 AND kind = ANY($3) ORDER BY events.id",
        );
        let rows: Vec<EventRow> =
            read.bind(after).bind(through).bind(kinds).fetch_all(&mut *transaction).await?;
        Ok(Some(Unjudged {
            transaction,
            through,
            subjects: Vec::new(),
            now: Time(now),
            bursts,
            events: rows.into_iter().filter_map(EventRow::decode).collect(),
            more_follow: through < last,
        }))
    }

    /// Adds one whose first attempt the caller makes, within `lease`. Also says how many pending
    /// ones were dropped for it.
    pub async fn add_claimed_notification(
        &self,
        body: &str,
        lease: Span,
    ) -> Result<(StoredNotification, u64)> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query_as(with_columns!(
            "INSERT INTO notifications (body, attempts, due_at)
             VALUES ($1, 1, now() + make_interval(secs => $2)) RETURNING",
            ""
        ));
        let added = query.bind(body).bind(lease.as_secs_f64()).fetch_one(&mut *transaction).await?;
        let dropped = trim(&mut transaction).await?;
        transaction.commit().await?;
        Ok((added, dropped))
    }

    /// Begins an attempt at one that is due, and keeps others from it for `lease`. No lock outlasts
    /// the call. Those that have failed least go first, so a hopeless one holds up no other.
    pub async fn claim_notification(&self, lease: Span) -> Result<Option<StoredNotification>> {
        let query = sqlx::query_as(with_columns!(
            "UPDATE notifications
             SET attempts = attempts + 1, due_at = now() + make_interval(secs => $1)
             WHERE number = (
                 SELECT number FROM notifications WHERE state = 'pending' AND due_at <= now()
                 ORDER BY attempts, number LIMIT 1 FOR UPDATE SKIP LOCKED)
             RETURNING",
            ""
        ));
        Ok(query.bind(lease.as_secs_f64()).fetch_optional(&self.pool).await?)
    }

    /// `None` if it has been dropped, or settled by another attempt.
    pub async fn end_attempt(
        &self,
        claimed: &StoredNotification,
        attempt: &Attempt<'_>,
    ) -> Result<Option<StoredNotification>> {
        let (state, error, wait) = match *attempt {
            Attempt::Delivered => ("delivered", None, Span::ZERO),
            Attempt::Failed { error, retry_after: Some(wait) } => ("pending", Some(error), wait),
            Attempt::Failed { error, retry_after: None } => ("failed", Some(error), Span::ZERO),
        };
        // After a restore, its number may be another's.
        let query = sqlx::query_as(with_columns!(
            "UPDATE notifications SET state = $3, last_error = coalesce($4, last_error),
                                      due_at = now() + make_interval(secs => $5)
             WHERE number = $1 AND body = $2 AND state = 'pending' RETURNING",
            ""
        ));
        let query = query.bind(claimed.number).bind(&claimed.body).bind(state).bind(error);
        Ok(query.bind(wait.as_secs_f64()).fetch_optional(&self.pool).await?)
    }

    pub async fn pending_notifications(&self) -> Result<u64> {
        let query =
            sqlx::query_scalar("SELECT count(*) FROM notifications WHERE state = 'pending'");
        Ok(query.fetch_one(&self.pool).await.map(i64::unsigned_abs)?)
    }

    /// The latest, oldest first.
    pub async fn notifications(&self, limit: u32) -> Result<Vec<StoredNotification>> {
        let query = sqlx::query_as(with_columns!(
            "SELECT",
            "FROM (SELECT * FROM notifications ORDER BY number DESC LIMIT $1) AS latest
             ORDER BY number"
        ));
        Ok(query.bind(i64::from(limit)).fetch_all(&self.pool).await?)
    }
}

impl Unjudged {
    /// Reads the episodes that [`Unjudged::commit`] will replace.
    pub async fn episodes(&mut self, subjects: Vec<String>) -> Result<Episodes> {
        let query =
            sqlx::query_as("SELECT subject, topic, ends_at FROM episodes WHERE subject = ANY($1)");
        let rows: Vec<(String, String, i64)> =
            query.bind(&subjects).fetch_all(&mut *self.transaction).await?;
        self.subjects = subjects;
        Ok(rows.into_iter().map(|(subject, topic, end)| ((subject, topic), Time(end))).collect())
    }

    /// Moves on past the events, and fills the outbox, as one step. Says how many pending
    /// notifications were dropped to make room.
    pub async fn commit(mut self, episodes: Episodes, bodies: &[String]) -> Result<u64> {
        let connection = &mut *self.transaction;
        let forget = sqlx::query("DELETE FROM episodes WHERE subject = ANY($1) OR ends_at <= $2");
        forget.bind(&self.subjects).bind(self.now.0).execute(&mut *connection).await?;
        let ends = Vec::from_iter(episodes.values().map(|end| end.0));
        let (subjects, topics): (Vec<_>, Vec<_>) = episodes.into_keys().unzip();
        let write = sqlx::query(
            "WITH moved AS (UPDATE notifier SET last_event = $1, bursts = $2),
             remembered AS (
                 INSERT INTO episodes SELECT * FROM unnest($3::text[], $4::text[], $5::bigint[]))
             INSERT INTO notifications (body) SELECT unnest($6::text[])",
        );
        let write = write.bind(self.through).bind(&self.bursts).bind(subjects).bind(topics);
        write.bind(ends).bind(bodies).execute(&mut *connection).await?;
        let dropped = if bodies.is_empty() { 0 } else { trim(connection).await? };
        self.transaction.commit().await?;
        Ok(dropped)
    }
}

/// Says how many of those that it drops were pending.
async fn trim(connection: &mut PgConnection) -> Result<u64> {
    let query = sqlx::query_scalar(
        "WITH dropped AS (
             DELETE FROM notifications WHERE number <= (
                 SELECT number FROM notifications ORDER BY number DESC OFFSET $1 LIMIT 1)
             RETURNING state)
         SELECT count(*) FROM dropped WHERE state = 'pending'",
    );
    Ok(query.bind(NOTIFICATIONS_KEPT).fetch_one(connection).await.map(i64::unsigned_abs)?)
}
