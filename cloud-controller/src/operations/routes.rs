//! Routes: who holds them, what routers are told, and the sleep of idle apps.

use std::collections::BTreeMap;

use upkeep_api as api;
use upkeep_controller_core::{Mapping, directory, edit::Edit};
use upkeep_model::{
    App, AppId, Listing, Partition,
    spec::{AppName, Route},
};
use upkeep_protocol::{Directory, Listed, Lookup, Message, Query, Tally};
use upkeep_store::{AppEdit, Held, Page};

use super::{Operations, User};
use crate::error::{Error, Result};

const LOOKUP_ROWS: u32 = 1000;

pub(super) fn route_is_held(route: &Route, holder: &AppName) -> Error {
    Error::RouteTaken(format!(
        "the route {route} is held by the app {holder}: unmap it there, choose another, or \
         share it with --share or `share_routes: true`"
    ))
}

impl User {
    pub async fn routes(&self, query: api::RouteQuery) -> Result<Vec<api::MappedRoute>> {
        let limit = query.limit.unwrap_or(u32::MAX).min(api::AppQuery::MAX_LIMIT);
        let after = query.after.as_ref().map_or("", Route::as_str);
        let held = self.operations.store.routes(self.scope(), after, limit).await?;
        let ready = self.operations.ready_counts(&held).await;
        let route = |holders: &[Held]| api::MappedRoute {
            route: holders[0].route.clone(),
            apps: holders.iter().map(|it| it.name.clone()).collect(),
            ready: holders.iter().map(|it| ready.get(&it.app)).sum(),
        };
        Ok(held.chunk_by(|a, b| a.route == b.route).map(route).collect())
    }

    pub async fn unmap(
        &self,
        name: &AppName,
        route: Route,
        expected: Option<u64>,
    ) -> Result<api::Unmapped> {
        let app = self.edit(name, Edit::Routes(Mapping::Unmap(route.clone())), expected).await?;
        let in_file = self.operations.store.routes_in_file(&app.id).await;
        Ok(api::Unmapped { app, in_file: in_file.is_ok_and(|routes| routes.contains(&route)) })
    }
}

impl Operations {
    /// An app whose manager does not answer is left out.
    async fn ready_counts(&self, held: &[Held]) -> BTreeMap<AppId, u32> {
        let mut partitions: BTreeMap<&Partition, Vec<AppId>> = BTreeMap::new();
        held.iter()
            .for_each(|it| partitions.entry(&it.partition).or_default().push(it.app.clone()));
        let pages = partitions.iter().flat_map(|(partition, apps)| {
            apps.chunks(api::AppQuery::MAX_LIMIT as usize).map(move |apps| (*partition, apps))
        });
        let mut asked = Vec::new();
        for (partition, apps) in pages {
            asked.push(async move {
                let tallies =
                    self.ask_manager::<Vec<Tally>>(partition, Query::Running(apps.into()));
                let counts = tallies.await.unwrap_or_default().into_iter().map(|it| it.running);
                apps.iter().cloned().zip(counts).collect::<Vec<_>>()
            });
        }
        futures_util::future::join_all(asked).await.into_iter().flatten().collect()
    }

    /// Refuses an edit that gives the app another's route, unless it is to be shared.
    pub(super) async fn claim_routes(
        locked: &mut AppEdit,
        had: &[Route],
        share: bool,
    ) -> Result<()> {
        let routes = locked.app.routes.clone();
        let gained: Vec<_> =
            routes.iter().filter(|it| !had.contains(it)).map(Route::as_str).collect();
        if gained.is_empty() {
            return Ok(());
        }
        let share = share || locked.app.spec.share_routes == Some(true);
        let held = locked.lock_routes(&gained).await?;
        // A longer path on the same host would take another user's requests just as well.
        if let Some(route) = locked.route_on_anothers_host(&gained).await? {
            return Err(Error::RouteTaken(format!("the host of {route} is another user's")));
        }
        match held {
            Some((route, holder)) if !share => Err(route_is_held(&route, &holder)),
            _ => Ok(()),
        }
    }

    pub(super) async fn tell_routers_if_changed(&self, before: &Listed, app: &App) {
        if directory::is_news(before, app) {
            self.tell_routers(app).await;
        }
    }

    async fn tell_routers(&self, app: &App) {
        let cluster = self.controller().cluster().clone();
        let page = directory::page(cluster, vec![Listing::of(app)], false);
        self.bus.publish(&Message::Directory(page)).await;
    }

    pub async fn look_up(&self, Lookup { after }: Lookup) -> Result<Directory> {
        let page = Page { after, limit: LOOKUP_ROWS };
        let (cluster, apps) = tokio::try_join!(self.store.cluster(), self.store.listings(page))?;
        let has_more = apps.len() == LOOKUP_ROWS as usize;
        Ok(directory::page(cluster.id, apps, has_more))
    }

    pub async fn put_to_sleep(&self, id: &AppId, generation: u64) -> Result<()> {
        if let Some(locked) =
            self.lock_by_id(id).await?.filter(|it| it.app.generation == generation)
        {
            self.commit(locked, Edit::Sleep, "the health manager").await?;
        }
        Ok(())
    }

    pub async fn wake(&self, id: &AppId) -> Result<()> {
        let Some(app) = self.store.app(id).await? else { return Ok(()) };
        if !app.asleep {
            // The router has missed the news.
            self.tell_routers(&app).await;
        } else if let Some(locked) = self.lock_again(&app).await? {
            self.commit(locked, Edit::Wake, "a request").await?;
        }
        Ok(())
    }

    pub(super) async fn lock_by_id(&self, id: &AppId) -> Result<Option<AppEdit>> {
        let Some(app) = self.store.app(id).await? else { return Ok(None) };
        self.lock_again(&app).await
    }

    /// Its name may have gone to another app since it was read.
    async fn lock_again(&self, app: &App) -> Result<Option<AppEdit>> {
        Ok(self.store.edit_app(&app.name).await?.filter(|locked| locked.app.id == app.id))
    }
}
