//! Gathers the facts that an explanation needs. The core puts them into words.

use futures_util::{StreamExt, TryStreamExt, stream};
use upkeep_api::{ClusterWhy, Why};
use upkeep_controller_core::why::{Case, Failures, Fleet};
use upkeep_daemon::clock;
use upkeep_model::{App, AppId, Event, Span, Time, spec::AppName};
use upkeep_protocol::{Diagnosis, Query, Standing, Troubled};
use upkeep_store::{FailureCount, Witness};

use super::{Operations, User, views};
use crate::error::Result;

const RESTARTS_TOLD: u32 = 10;
const APPS_AT_ONCE: usize = 3;
/// Long enough for one lost in the night to be seen in the morning.
const LOSS_IS_NEWS: Span = Span::secs(24 * 3600);

impl User {
    pub async fn why(&self, name: &AppName) -> Result<Why> {
        let (app, operations) = (self.find(name).await?, &self.operations);
        let standing = operations.ask_manager(&app.partition, Query::Standing).await.ok();
        let (mut why, ailing) = operations.explain(&app, standing.as_ref()).await?;
        let is_alive = ailing.is_some();
        if let Some(witness) = ailing.or_else(|| last_crash(&app.id, &why)) {
            why.last_words = Some(operations.last_words(witness, is_alive).await?);
        }
        Ok(why)
    }

    pub async fn why_cluster(&self) -> Result<ClusterWhy> {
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
        let fleet = Fleet {
            apps: apps.try_collect().await?,
            now: clock::now(),
            standing,
            unlisted: count - worst.len() as u32,
            failures: &Vec::from_iter(failures.into_iter().filter_map(failures_on_agent)),
            lost: &lost,
        };
        Ok(fleet.explain())
    }
}

impl Operations {
    /// Also gives a live instance whose log is worth reading.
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
        let ailing = case.ailing_instance().map(|(index, instance, agent)| Witness {
            app: app.id.clone(),
            index,
            instance,
            agent,
        });
        Ok((Why { last_change, ..case.explain() }, ailing))
    }
}

/// At an index that is in trouble, if there is one.
fn last_crash(app: &AppId, why: &Why) -> Option<Witness> {
    let troubled =
        why.troubles.iter().find(|it| it.count > 0).map(|it| &it.indices[..]).unwrap_or_default();
    let crashes = why.restarts.iter().filter(|it| it.instance.is_some());
    let crash = crashes.max_by_key(|it| troubled.contains(&it.index))?.clone();
    Some(Witness {
        app: app.clone(),
        index: crash.index,
        instance: crash.instance?,
        agent: crash.agent?,
    })
}

/// A newer daemon may have written a kind that this one does not know.
fn understood(event: &upkeep_api::Event) -> Option<Event> {
    let upkeep_api::Event { time, app, index, instance, agent, detail, .. } = event.clone();
    let what = serde_json::from_value(detail).ok()?;
    Some(Event { at: Time(time.as_millisecond()), app, index, instance, agent, what })
}

fn failures_on_agent(
    FailureCount { app, agent, with_agent, indices }: FailureCount,
) -> Option<Failures> {
    Some(Failures { app, agent: agent.parse().ok()?, with_agent, indices: indices as u32 })
}
