//! Which app has which route.

use upkeep_model::{
    AppId, Listing, Partition, Revision,
    spec::{AppName, Route},
};

use crate::{AppEdit, Page, Result, Store, parse};

impl Store {
    /// Of every partition, without tombstones.
    pub async fn listings(&self, page: Page) -> Result<Vec<Listing>> {
        let query = sqlx::query_as::<_, (i64, String, String, Vec<String>, i64, i64, bool, bool)>(
            "SELECT id, name, state, routes, generation, revision, asleep, spec ? 'idle_after'
             FROM apps WHERE state <> 'DELETED' AND id > $1 ORDER BY id LIMIT $2",
        );
        let rows = query.bind(page.after).bind(i64::from(page.limit)).fetch_all(&self.pool).await?;
        rows.into_iter()
            .map(|(id, name, state, routes, generation, revision, asleep, may_sleep)| {
                Ok(Listing {
                    id: AppId::from_row(id),
                    name,
                    state: parse(state)?,
                    routes,
                    generation: generation as u64,
                    revision: Revision(revision),
                    asleep,
                    may_sleep,
                })
            })
            .collect()
    }

    /// The first `limit` routes that sort after `after`, each with its apps and their partitions.
    pub async fn routes(&self, owner: Option<&str>, after: &str, limit: u32) -> Result<Vec<Held>> {
        let query = sqlx::query_as::<_, (String, i64, String, String)>(
            "WITH visible AS NOT MATERIALIZED (
                 SELECT route, id, name, partition FROM held_routes JOIN apps ON id = app_id
                 WHERE route > $1
                   AND ($3::text IS NULL OR owner_id = (SELECT id FROM users WHERE users.name = $3)))
             SELECT * FROM visible WHERE route <= (
                 SELECT max(route) FROM (
                     SELECT DISTINCT route FROM visible ORDER BY route LIMIT $2) AS page)
             ORDER BY route, name",
        );
        let rows =
            query.bind(after).bind(i64::from(limit)).bind(owner).fetch_all(&self.pool).await?;
        rows.into_iter()
            .map(|(route, id, name, partition)| {
                let (route, name, partition) = (parse(route)?, parse(name)?, parse(partition)?);
                Ok(Held { route, app: AppId::from_row(id), name, partition })
            })
            .collect()
    }

    /// Those that the upkeep.yml last pushed names.
    pub async fn routes_in_file(&self, app: &AppId) -> Result<Vec<Route>> {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT jsonb_array_elements_text(manifest->'routes') FROM apps
             WHERE id = $1 AND jsonb_typeof(manifest->'routes') = 'array'",
        );
        query.bind(app.row()).fetch_all(&self.pool).await?.into_iter().map(parse).collect()
    }
}

pub struct Held {
    pub route: Route,
    pub app: AppId,
    pub name: AppName,
    pub partition: Partition,
}

impl AppEdit {
    /// One of `routes` that another app has, and that app. Whoever else asks about their hosts
    /// waits until this edit is over, so the answer holds until it is committed.
    pub async fn lock_routes(&mut self, routes: &[&str]) -> Result<Option<(Route, AppName)>> {
        // In one order, so that two edits cannot wait for each other.
        let lock = sqlx::query(
            "SELECT pg_advisory_xact_lock(key) FROM (
                 SELECT DISTINCT hashtextextended(split_part(route, '/', 1), 0) AS key
                 FROM unnest($1::text[]) AS route ORDER BY key
             ) AS keys",
        );
        lock.bind(routes).execute(&mut *self.transaction).await?;
        // A statement of its own, to see what the edit that it waited for has written.
        let query = sqlx::query_as::<_, (String, String)>(
            "SELECT route, name FROM held_routes JOIN apps ON id = app_id
             WHERE route = ANY($1) AND id <> $2 ORDER BY route, name LIMIT 1",
        );
        let query = query.bind(routes).bind(self.app.id.row());
        let holder = query.fetch_optional(&mut *self.transaction).await?;
        holder.map(|(route, name)| Ok((parse(route)?, parse(name)?))).transpose()
    }

    /// One of `routes` on whose host another user has a route, unless this app is an admin's.
    /// It holds once [`Self::lock_routes`] has been asked.
    pub async fn route_on_anothers_host(&mut self, routes: &[&str]) -> Result<Option<Route>> {
        let query = sqlx::query_scalar(
            "SELECT wanted FROM users, unnest($1::text[]) AS wanted
             WHERE users.name = $2 AND NOT admin AND EXISTS (
                 SELECT FROM held_routes JOIN apps ON apps.id = app_id
                 WHERE owner_id <> users.id AND split_part(route, '/', 1) = split_part(wanted, '/', 1))
             LIMIT 1",
        );
        let query = query.bind(routes).bind(&*self.app.owner);
        query.fetch_optional(&mut *self.transaction).await?.map(parse).transpose()
    }
}
