//! The event log.

use std::ops::Range;

use serde_json::{Value, json};
use sqlx::{PgConnection, Postgres, QueryBuilder};
use upkeep_model::{AgentId, AppId, Event};

use crate::{Result, Store};

#[derive(Debug, sqlx::FromRow)]
pub struct StoredEvent {
    pub id: i64,
    pub unix_millis: i64,
    pub app_id: Option<String>,
    pub app_name: Option<String>,
    pub index: Option<i32>,
    pub instance: Option<String>,
    pub agent: Option<String>,
    pub kind: String,
    pub message: String,
    pub detail: Value,
}

#[derive(Debug)]
pub struct EventFilter<'a> {
    pub app: Option<&'a AppId>,
    /// Only the events of this user's apps.
    pub owner: Option<&'a str>,
    pub kind: Option<&'a str>,
    /// The first `limit` events after this id; without it, the last.
    pub after: Option<i64>,
    pub limit: u32,
}

/// Returns the last id. The counter's row stays locked until the commit, so ids become visible
/// in order.
pub(crate) async fn append(connection: &mut PgConnection, events: &[Event]) -> Result<i64> {
    let column = |of: fn(&Event) -> Option<&str>| Vec::from_iter(events.iter().map(of));
    let message = |event: &Event| event.what.to_string().replace('\0', "\u{fffd}");
    let query = sqlx::query_scalar(
        "WITH counter AS (UPDATE cluster SET last_event = last_event + $1 RETURNING last_event),
         added AS (
             INSERT INTO events (id, at, app_id, index, instance, agent, kind, message, detail)
             SELECT last_event - $1 + n, timestamptz 'epoch' + at * interval '1 ms',
                    app, index, instance, agent, kind, message, detail::jsonb
             FROM counter, unnest($2::bigint[], $3::text[], $4::integer[], $5::text[], $6::text[],
                                  $7::text[], $8::text[], $9::text[])
                  WITH ORDINALITY AS batch (at, app, index, instance, agent, kind, message, detail, n))
         SELECT last_event FROM counter",
    );
    let query = query
        .bind(events.len() as i64)
        .bind(Vec::from_iter(events.iter().map(|event| event.at.timestamp().as_millisecond())))
        .bind(column(|event| Some(event.app.as_ref()?.as_str())))
        .bind(Vec::from_iter(events.iter().map(|event| Some(event.index?.0 as i32))))
        .bind(column(|event| Some(event.instance.as_ref()?.as_str())))
        .bind(column(|event| Some(event.agent.as_ref()?.as_str())))
        .bind(column(|event| Some(event.kind())))
        .bind(Vec::from_iter(events.iter().map(message)))
        .bind(Vec::from_iter(events.iter().map(detail)));
    Ok(query.fetch_one(connection).await?)
}

fn detail(event: &Event) -> String {
    let text = serde_json::to_string(&event.what).unwrap_or_default();
    if !text.contains("\\u0000") {
        return text;
    }
    let mut value = json!(event.what);
    replace_nuls(&mut value);
    value.to_string()
}

pub(crate) async fn append_and_trim(
    connection: &mut PgConnection,
    events: &[Event],
    kept: u32,
) -> Result<()> {
    if !events.is_empty() {
        let last = append(connection, events).await?;
        let query = sqlx::query("DELETE FROM events WHERE id <= $1");
        query.bind(last - i64::from(kept)).execute(connection).await?;
    }
    Ok(())
}

/// Postgres refuses NUL in text, and one such event from the bus would block all behind it.
fn replace_nuls(value: &mut Value) {
    match value {
        Value::String(text) if text.contains('\0') => *text = text.replace('\0', "\u{fffd}"),
        Value::Array(items) => items.iter_mut().for_each(replace_nuls),
        Value::Object(fields) => fields.values_mut().for_each(replace_nuls),
        _ => {}
    }
}

impl Store {
    /// Writes the event only if the query changes something. Says whether it did.
    pub(crate) async fn change(
        &self,
        query: sqlx::query::Query<'_, sqlx::Postgres, sqlx::postgres::PgArguments>,
        event: &Event,
    ) -> Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let changed = query.execute(&mut *transaction).await?.rows_affected() > 0;
        if changed {
            append(&mut transaction, std::slice::from_ref(event)).await?;
            transaction.commit().await?;
        }
        Ok(changed)
    }

    /// For those who hold no lease.
    pub async fn add_events(&self, events: &[Event], kept: u32) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        append_and_trim(&mut transaction, events, kept).await?;
        Ok(transaction.commit().await?)
    }

    /// Oldest first.
    pub async fn events(&self, filter: EventFilter<'_>) -> Result<Vec<StoredEvent>> {
        let mut query = select("events WHERE id > ");
        query.push_bind(filter.after.unwrap_or(0));
        if let Some(app) = filter.app {
            query.push(" AND app_id = ").push_bind(app.as_str());
        }
        if let Some(owner) = filter.owner {
            query.push(
                " AND app_id IN (SELECT apps.id::text FROM apps JOIN users ON users.id = owner_id",
            );
            query.push(" WHERE users.name = ").push_bind(owner).push(")");
        }
        if let Some(kind) = filter.kind {
            query.push(" AND kind = ").push_bind(kind);
        }
        query.push(if filter.after.is_some() { " ORDER BY id" } else { " ORDER BY id DESC" });
        query.push(" LIMIT ").push_bind(i64::from(filter.limit));
        self.oldest_first(query).await
    }

    /// The last `limit`, oldest first.
    pub async fn events_of_agent(&self, agent: &AgentId, limit: u32) -> Result<Vec<StoredEvent>> {
        // As a range, which only the agent's index can order. With `=`, Postgres may walk all events
        // by id, in the belief that this agent's are spread evenly among them.
        let mut query = select("events WHERE agent BETWEEN ");
        query.push_bind(agent.as_str()).push(" AND ").push_bind(agent.as_str());
        query.push(" ORDER BY agent DESC, id DESC LIMIT ").push_bind(i64::from(limit));
        self.oldest_first(query).await
    }

    /// The last `each` of each index, oldest first.
    pub async fn events_of_indices(
        &self,
        app: &AppId,
        indices: Range<u32>,
        each: u32,
    ) -> Result<Vec<StoredEvent>> {
        let mut query = select("unnest(");
        query.push_bind(Vec::from_iter(indices.map(|index| index as i32)));
        // A range, for the same reason.
        query.push(
            ") AS wanted, LATERAL (SELECT * FROM events WHERE index BETWEEN wanted AND wanted",
        );
        query.push(" AND app_id = ").push_bind(app.as_str());
        query.push(" ORDER BY index DESC, id DESC LIMIT ").push_bind(i64::from(each));
        query.push(") AS latest");
        self.oldest_first(query).await
    }

    async fn oldest_first(&self, mut query: QueryBuilder<Postgres>) -> Result<Vec<StoredEvent>> {
        let mut events: Vec<StoredEvent> = query.build_query_as().fetch_all(&self.pool).await?;
        events.sort_by_key(|event| event.id);
        Ok(events)
    }
}

fn select(from: &'static str) -> QueryBuilder<Postgres> {
    let mut query = QueryBuilder::new(
        "SELECT id, (extract(epoch FROM at) * 1000)::bigint AS unix_millis, app_id, index,
                instance, agent, kind, message, detail,
                (SELECT name FROM apps WHERE apps.id =
                    CASE WHEN app_id ~ '^[1-9][0-9]{0,17}$' THEN app_id::bigint END) AS app_name
         FROM ",
    );
    query.push(from);
    query
}
