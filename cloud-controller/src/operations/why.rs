//! Gathers the facts that an explanation needs. The core puts them into words.

use futures_util::{StreamExt, TryStreamExt, stream};
use upkeep_api::{ClusterWhy, Health, Why};
use upkeep_controller_core::why::{self, Case, Fleet};
use upkeep_daemon::clock;
use upkeep_model::{App, AppId, Event, Span, Time, Witness, spec::AppName};
use upkeep_protocol::{Diagnosis, Query, Standing, Troubled};

use super::{Operations, User, views};
use crate::error::{Error, Result};

const RESTARTS_TOLD: u32 = 10;
const APPS_AT_ONCE: usize = 3;
/// Long enough for one lost in the night to be seen in the morning.
const LOSS_IS_NEWS: Span = Span::secs(24 * 3600);

impl User {
    pub async fn why(&self, name: &AppName) -> Result<Why> {
        match self.look_into(name).await {
            Err(Error::Unavailable(cause)) => {
                let (verdict, trouble) = why::without_database(cause);
                let (app, health, troubles) = (name.clone(), Health::Unknown, vec![trouble]);
                let (restarts, last_words, last_change) = Default::default();
                Ok(Why { app, health, verdict, troubles, restarts, last_words, last_change })
            }
            other => other,
        }
    }

    pub async fn why_cluster(&self) -> Result<ClusterWhy> {
        match self.look_around().await {
            Err(Error::Unavailable(cause)) => {
                let (verdict, trouble) = why::without_database(cause);
                let (health, troubles) = (Health::Unknown, vec![trouble]);
                let (suspects, apps, troubled_apps) = Default::default();
                Ok(ClusterWhy { health, verdict, troubles, suspects, apps, troubled_apps })
            }
            other => other,
        }
    }

    /// Only the database can fail this: a silent manager or agent is part of the answer.
    async fn look_into(&self, name: &AppName) -> Result<Why> {
        let (app, operations) = (self.find(name).await?, &self.operations);
        let standing = operations.ask_manager(&app.partition, Query::Standing).await.ok();
        let (mut why, witness) = operations.explain(&app, standing.as_ref()).await?;
        if let Some(witness) = witness {
            why.last_words = Some(operations.last_words(witness).await?);
        }
        Ok(why)
    }

    async fn look_around(&self) -> Result<ClusterWhy> {
        let operations @ Operations { store, args, .. } = &*self.operations;
        let of_manager = async {
            let troubled = Query::Troubled(self.scope().map(String::from));
            let troubled = operations.ask_manager::<Troubled>(&args.partition, troubled);
            let standing = operations.ask_manager::<Standing>(&args.partition, Query::Standing);
            Ok(tokio::try_join!(standing, troubled).ok().unzip())
        };
        let ((standing, troubled), failures, reverted, lost) = tokio::try_join!(
            of_manager,
            store.recent_failures(self.scope(), Fleet::LATELY),
            store.recent_setbacks(Fleet::LATELY, Troubled::LISTED),
            store.lost_agents(&args.partition, LOSS_IS_NEWS),
        )?;
        let Troubled { apps: worst, count } = troubled.unwrap_or_default();
        let ids = Vec::from_iter(worst.iter().chain(&reverted).filter_map(AppId::row));
        let apps = store.apps_by_id(&ids).await?.into_iter().filter_map(|row| row.decode().ok());
        let standing = standing.as_ref();
        let apps =
            Vec::from_iter(apps.filter(|app| self.may_see(&app.owner) && app.desired().exists()));
        let apps = stream::iter(apps)
            .map(|app| async move { operations.explain(&app, standing).await.map(|(why, _)| why) })
            .buffered(APPS_AT_ONCE);
        let apps = apps.try_collect().await?;
        let (now, mut controller) = (clock::now(), operations.controller());
        let fleet = Fleet {
            apps,
            now,
            offers: &Vec::from_iter(controller.advertisements(now)),
            standing,
            unlisted: count - worst.len() as u32,
            failures: &failures,
            lost: &lost,
        };
        Ok(fleet.explain())
    }
}

impl Operations {
    async fn explain(
        &self,
        app: &App,
        standing: Option<&Standing>,
    ) -> Result<(Why, Option<Witness>)> {
        // The manager first: it stores an event after it acts, and this gives it a moment to.
        let diagnosis = match standing {
            Some(_) => self
                .ask_manager::<Diagnosis>(&app.partition, Query::Diagnose(app.id.clone()))
                .await
                .ok(),
            None => None,
        };
        let stored = self.store.failures_of(&app.id, RESTARTS_TOLD).await?;
        let setback = self.store.newest_setback(&app.id).await?;
        let stored = Vec::from_iter(stored.into_iter().map(views::event));
        let (now, mut controller) = (clock::now(), self.controller());
        let case = Case {
            now,
            app,
            seen: standing.zip(diagnosis.as_ref()),
            events: &Vec::from_iter(stored.iter().filter_map(understood)),
            setback: setback.as_ref().map(|(release, why)| (*release, why.as_str())),
            offers: &Vec::from_iter(controller.advertisements(now)),
        };
        let last_change = stored.into_iter().rfind(|event| event.kind == "changed");
        Ok((Why { last_change, ..case.explain() }, case.witness()))
    }
}

/// A newer daemon may have written a kind that this one does not know.
fn understood(event: &upkeep_api::Event) -> Option<Event> {
    let upkeep_api::Event { time, app, index, instance, agent, detail, .. } = event.clone();
    let what = serde_json::from_value(detail).ok()?;
    Some(Event { at: Time(time.as_millisecond()), app, index, instance, agent, what })
}
