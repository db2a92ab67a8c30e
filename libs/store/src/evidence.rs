//! What an explanation rests on. Each read is bounded, however many events there are.

use upkeep_model::{AgentId, AppId, Failures, Index, InstanceId, Partition, Span, Witness};

use crate::{Result, Store, StoredEvent, parse};

/// How far back a question about the whole cluster looks, in events.
const RECENT_EVENTS: i64 = 20_000;
const RECENT_FAILURES: i64 = 2000;
const LAST_WORDS_PER_APP: i64 = 10;

impl Store {
    /// Its latest failures, the events next to each at its index, and its last change. Oldest first.
    pub async fn failures_of(&self, app: &AppId, limit: u32) -> Result<Vec<StoredEvent>> {
        let query = sqlx::query_as(
            "WITH failures AS (
                 SELECT id, index FROM events WHERE app_id = $1 AND is_failure ORDER BY id DESC LIMIT $2),
             chosen AS (
                 SELECT near.id FROM failures, LATERAL (
                     (SELECT id FROM events WHERE (app_id, index) = ($1, failures.index)
                      AND id < failures.id ORDER BY id DESC LIMIT 2)
                     UNION ALL
                     (SELECT id FROM events WHERE (app_id, index) = ($1, failures.index)
                      AND id >= failures.id ORDER BY id LIMIT 6)) near
                 WHERE near.id >= failures.id OR NOT (SELECT is_failure FROM events WHERE id = near.id)
                 UNION (SELECT id FROM events WHERE app_id = $1 AND kind = 'changed' ORDER BY id DESC LIMIT 1))
             SELECT id, (extract(epoch FROM at) * 1000)::bigint AS unix_millis, app_id, index, instance,
                    agent, kind, message, detail, NULL AS app_name
             FROM chosen JOIN events USING (id) ORDER BY id",
        );
        let query = query.bind(app.as_str()).bind(i64::from(limit));
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The number of its newest release, and why that failed, if it did.
    pub async fn newest_setback(&self, app: &AppId) -> Result<Option<(u32, String)>> {
        let query = sqlx::query_as(
            "SELECT number, setback FROM releases WHERE app_id = $1 ORDER BY number DESC LIMIT 1",
        );
        let newest: Option<(i32, Option<String>)> =
            query.bind(app.row()).fetch_optional(&self.pool).await?;
        Ok(newest.and_then(|(number, setback)| Some((number as u32, setback?))))
    }

    /// Of one owner's apps, or of all.
    pub async fn recent_failures(
        &self,
        owner: Option<&str>,
        within: Span,
    ) -> Result<Vec<Failures>> {
        let query = sqlx::query_as(
            "WITH recent AS (
                 SELECT app_id, index, coalesce(detail #>> '{why,agent}', agent) AS agent,
                        kind <> 'crashed' AS with_agent,
                        detail #>> '{exit,kind}' = 'platform' AS is_fault
                 FROM events WHERE id > (SELECT last_event FROM cluster) - $3 AND is_failure
                   AND (kind = 'crashed' OR detail #>> '{why,reason}' = 'agent_lost')
                   AND at > now() - $2 * interval '1 ms' ORDER BY id DESC LIMIT $4)
             SELECT apps.name AS app, agent, with_agent, count(DISTINCT index) AS indices,
                    bool_or(is_fault) IS TRUE
                    OR count(DISTINCT index) < coalesce(max((spec->>'instances')::int), 1) AS points_at_agent
             FROM recent
             JOIN apps ON apps.id = CASE WHEN app_id ~ '^[1-9][0-9]{0,17}$' THEN app_id::bigint END
             WHERE agent IS NOT NULL AND state <> 'DELETED'
               AND ($1::text IS NULL OR owner_id = (SELECT id FROM users WHERE name = $1))
             GROUP BY 1, 2, 3 ORDER BY 1",
        );
        let query = query.bind(owner).bind(within.as_millis() as f64);
        let rows: Vec<(String, String, bool, i64, bool)> =
            query.bind(RECENT_EVENTS).bind(RECENT_FAILURES).fetch_all(&self.pool).await?;
        let failures =
            rows.into_iter().filter_map(|(app, agent, with_agent, indices, points_at_agent)| {
                let (agent, indices) = (agent.parse().ok()?, indices as u32);
                Some(Failures { app, agent, with_agent, indices, points_at_agent })
            });
        Ok(failures.collect())
    }

    /// The apps of which a rollout has failed lately, the latest first.
    pub async fn recent_setbacks(&self, within: Span, limit: usize) -> Result<Vec<AppId>> {
        let query = sqlx::query_scalar(
            "SELECT app_id FROM events WHERE id > (SELECT last_event FROM cluster) - $2
               AND kind = 'rollout_failed' AND at > now() - $1 * interval '1 ms'
             ORDER BY id DESC LIMIT $3",
        );
        let query = query.bind(within.as_millis() as f64).bind(RECENT_EVENTS).bind(limit as i64);
        query.fetch_all(&self.pool).await?.into_iter().map(parse).collect()
    }

    /// Each with how long ago it was lost, the latest first.
    pub async fn lost_agents(
        &self,
        partition: &Partition,
        within: Span,
    ) -> Result<Vec<(AgentId, Span)>> {
        let query = sqlx::query_as(
            "SELECT id, (extract(epoch FROM now() - since) * 1000)::bigint FROM agents
             WHERE partition = $1 AND state = 'LOST' AND since > now() - $2 * interval '1 ms'
             ORDER BY since DESC, id",
        );
        let query = query.bind(partition.as_str()).bind(within.as_millis() as f64);
        let rows: Vec<(String, i64)> = query.fetch_all(&self.pool).await?;
        rows.into_iter()
            .map(|(id, ago)| Ok((parse(id)?, Span::millis(ago.max(0) as u64))))
            .collect()
    }

    /// Some of the crashes after the event `after` and up to `last`: the latest of each index, and
    /// first those after which nothing restarts.
    pub async fn crashes_between(
        &self,
        after: i64,
        last: i64,
        limit: usize,
    ) -> Result<Vec<Witness>> {
        let query = sqlx::query_as(
            "SELECT app_id, index, instance, agent FROM (
                 SELECT DISTINCT ON (app_id, index) * FROM events
                 WHERE id > $1 AND id <= $2 AND kind = 'crashed' AND at > now() - interval '1 hour'
                   AND (app_id, index, instance, agent) IS NOT NULL
                 ORDER BY app_id, index, id DESC) latest
             ORDER BY detail #>> '{next,action}' IN ('give_up', 'fail') DESC, id DESC LIMIT $3",
        );
        let query = query.bind(after.max(last - RECENT_EVENTS)).bind(last).bind(limit as i64);
        let rows: Vec<(String, i32, String, String)> = query.fetch_all(&self.pool).await?;
        let witnesses = rows.into_iter().map(|(app, index, instance, agent)| {
            let index = Index(index as u32);
            Ok(Witness {
                app: parse(app)?,
                index,
                instance: parse(instance)?,
                agent: parse(agent)?,
                is_alive: false,
            })
        });
        witnesses.collect()
    }

    /// They replace those of the same index.
    pub async fn save_last_words(&self, of: &Witness, lines: &[String]) -> Result<()> {
        let query = sqlx::query(
            "WITH oldest AS (
                 DELETE FROM last_words WHERE app_id = $1 AND index IN (
                     SELECT index FROM last_words WHERE app_id = $1 AND index <> $2
                     ORDER BY saved_at DESC OFFSET $5 - 1))
             INSERT INTO last_words (app_id, index, instance, lines)
             SELECT id, $2, $3, $4 FROM apps WHERE id = $1 AND state <> 'DELETED'
             ON CONFLICT (app_id, index) DO UPDATE SET instance = $3, lines = $4, saved_at = now()",
        );
        let query = query.bind(of.app.row()).bind(of.index.0 as i32).bind(of.instance.as_str());
        query.bind(lines).bind(LAST_WORDS_PER_APP).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn last_words(
        &self,
        app: &AppId,
        instance: &InstanceId,
    ) -> Result<Option<Vec<String>>> {
        let query =
            sqlx::query_scalar("SELECT lines FROM last_words WHERE app_id = $1 AND instance = $2");
        Ok(query.bind(app.row()).bind(instance.as_str()).fetch_optional(&self.pool).await?)
    }

    /// Those of deleted apps, and those older than 30 days.
    pub async fn collect_last_words(&self) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM last_words USING apps WHERE apps.id = app_id
             AND (state = 'DELETED' OR saved_at < now() - interval '30 days')",
        );
        query.execute(&self.pool).await?;
        Ok(())
    }
}
