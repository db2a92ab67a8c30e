//! What is wanted comes from Postgres, and what runs from the manager. Without a manager, the
//! first is still shown.

use std::{collections::BTreeMap, time::Duration};

use upkeep_api::{self as api, AgentState};
use upkeep_daemon::clock;
use upkeep_model::{App, AppId, Enforcement, Happening, Index, SlotState, Time, spec::AppName};
use upkeep_protocol::{Advertisement, AppView, Query, RejectionRecord, SlotView, Tally, subject};
use upkeep_store::{EventFilter, Page, RosterState, StoredEvent};

use super::{Admin, Operations, User};
use crate::{
    error::{Error, Result},
    offload::decode_all,
};

const USUAL_EVENTS: u32 = 100;
const MAX_EVENTS: u32 = 10_000;
const VIEWS_PER_QUESTION: usize = 250;
/// Any number of daemons may answer, so there is no telling when the last one has.
const REJECTIONS_WAIT: Duration = Duration::from_millis(200);

pub fn summary(app: &App, tally: Option<Tally>) -> api::App {
    api::App {
        id: app.id.clone(),
        name: app.name.clone(),
        state: app.state,
        package_state: app.package_state(),
        version: app.version(),
        release: app.release.as_ref().map(|(number, _)| *number),
        rollout: app.rollout.as_ref().map(|rollout| api::Rollout {
            stage: rollout.stage,
            from: app.outgoing().map(|(number, _)| *number),
        }),
        instances: app.spec.instance_count(),
        running: tally.map(|tally| tally.running),
        succeeded: tally.unwrap_or_default().succeeded,
        failed: tally.unwrap_or_default().failed,
        routes: app.routes.clone(),
        asleep: app.asleep,
        paused: app.paused,
        generation: app.generation,
        partition: app.partition.clone(),
    }
}

impl User {
    pub async fn info(&self) -> api::Info {
        let partition = self.operations.args.partition.clone();
        let answer =
            self.operations.ask_manager::<Vec<Tally>>(&partition, Query::Running(Vec::new())).await;
        let version = env!("CARGO_PKG_VERSION").into();
        api::Info { user: self.name.clone(), version, partition, manager_answers: answer.is_ok() }
    }

    pub async fn apps(&self, query: api::AppQuery) -> Result<Vec<api::App>> {
        let Operations { store, args, .. } = &*self.operations;
        let limit = query.limit.unwrap_or(u32::MAX).min(api::AppQuery::MAX_LIMIT);
        let page = Page { after: query.after.unwrap_or(0), limit };
        let apps = decode_all(store.apps_of(self.scope(), &args.partition, page).await?).await?;
        let tallies = self.operations.tallies(&apps).await;
        Ok(apps
            .iter()
            .enumerate()
            .map(|(at, app)| summary(app, tallies.get(at).copied()))
            .collect())
    }

    pub async fn app(&self, name: &AppName) -> Result<api::AppDetail> {
        let app = self.find(name).await?;
        let running = self
            .operations
            .ask_manager::<Vec<Tally>>(&app.partition, Query::Running(vec![app.id.clone()]));
        let (running, view) =
            tokio::try_join!(running, self.operations.view(&app)).unwrap_or_default();
        let controller = self.operations.controller();
        let of_outcomes = view.version.clone();
        let slot = |view: SlotView| {
            let is_finished = matches!(view.state, SlotState::Succeeded | SlotState::Failed);
            let agent = view.instance.as_ref().and_then(|instance| instance.agent.as_ref());
            let offer = agent.and_then(|agent| controller.advertisement(agent));
            let slot = slot(view, offer.and_then(|offer| offer.upkeep.as_ref()?.enforcement));
            if is_finished { api::Slot { version: of_outcomes.clone(), ..slot } } else { slot }
        };
        Ok(api::AppDetail {
            app: summary(&app, running.first().copied()),
            slots: view.slots.into_iter().map(slot).collect(),
            extras: view.extras.into_iter().map(slot).collect(),
            rolled: if of_outcomes == app.version() { view.rolled } else { 0 },
            spec: app.spec,
        })
    }

    pub async fn events(
        &self,
        app: Option<&AppName>,
        query: api::EventQuery,
    ) -> Result<Vec<api::Event>> {
        Ok(self.stored_events(app, None, query).await?.into_iter().map(event).collect())
    }

    pub async fn crashes(&self, app: &AppName, query: api::EventQuery) -> Result<Vec<api::Crash>> {
        let events = self.stored_events(Some(app), Some("crashed"), query).await?;
        Ok(events.into_iter().map(event).filter_map(crash).collect())
    }

    async fn stored_events(
        &self,
        app: Option<&AppName>,
        kind: Option<&str>,
        query: api::EventQuery,
    ) -> Result<Vec<StoredEvent>> {
        let app: Option<AppId> = match app {
            Some(name) => Some(self.find(name).await?.id),
            None => None,
        };
        let limit = query.limit.unwrap_or(USUAL_EVENTS).min(MAX_EVENTS);
        Ok(self
            .operations
            .store
            .events(EventFilter {
                app: app.as_ref(),
                owner: self.scope(),
                kind,
                after: query.after,
                limit,
            })
            .await?)
    }
}

impl Admin {
    pub async fn bus_rejections(&self) -> Result<Vec<api::BusRejection>> {
        let answers = self.operations.bus.gather::<Vec<RejectionRecord>>(
            subject::REJECTIONS,
            Vec::new(),
            REJECTIONS_WAIT,
        );
        let mut records =
            answers.await.map_err(|error| Error::Unavailable(error.to_string()))?.concat();
        records.sort_by_key(|record| record.last_at);
        let shown = records.into_iter().map(
            |RejectionRecord { daemon, subject, malformed, cause, times, last_at }| {
                api::BusRejection {
                    time: last_at.timestamp(),
                    daemon,
                    subject,
                    malformed,
                    cause,
                    times,
                }
            },
        );
        Ok(shown.collect())
    }

    pub async fn agents(&self) -> Result<Vec<api::Agent>> {
        let roster = BTreeMap::from_iter(
            self.operations.store.roster(&self.operations.args.partition).await?,
        );
        let mut controller = self.operations.controller();
        let mut known: BTreeMap<_, _> = roster.keys().map(|id| (id, None)).collect();
        known.extend(controller.advertisements(clock::now()).map(|offer| (&offer.id, Some(offer))));
        Ok(known.into_iter().map(|(id, offer)| agent(id, roster.get(id).copied(), offer)).collect())
    }

    pub(super) fn drains(&self) -> Vec<api::Agent> {
        let mut controller = self.operations.controller();
        let offers = controller.advertisements(clock::now());
        let draining = offers.filter(|it| it.upkeep.as_ref().is_some_and(|it| it.drain.is_some()));
        draining.map(|offer| agent(&offer.id, None, Some(offer))).collect()
    }
}

impl Operations {
    /// For apps of one partition, in their order. Empty if no manager answers.
    pub(super) async fn tallies(&self, apps: &[App]) -> Vec<Tally> {
        let Some(first) = apps.first() else { return Vec::new() };
        let ids = apps.iter().map(|app| app.id.clone()).collect();
        self.ask_manager(&first.partition, Query::Running(ids)).await.unwrap_or_default()
    }

    pub(super) async fn view(&self, app: &App) -> Result<AppView> {
        self.complete(app, AppView { more: Some(Index(0)), ..AppView::default() }).await
    }

    /// In their order.
    pub(super) async fn views(&self, apps: &[App]) -> Result<Vec<AppView>> {
        let mut views = Vec::with_capacity(apps.len());
        while let rest @ [first, ..] = &apps[views.len()..] {
            let alike = rest.iter().take_while(|app| app.partition == first.partition);
            let ids = alike.take(VIEWS_PER_QUESTION).map(|app| app.id.clone()).collect();
            let pages: Vec<AppView> = self.ask_manager(&first.partition, Query::Views(ids)).await?;
            if pages.is_empty() {
                return Err(Error::Unavailable("the manager's answer is empty".into()));
            }
            for (app, page) in rest.iter().zip(pages) {
                views.push(self.complete(app, page).await?);
            }
        }
        Ok(views)
    }

    async fn complete(&self, app: &App, mut whole: AppView) -> Result<AppView> {
        while let Some(from) = whole.more {
            let page: AppView =
                self.ask_manager(&app.partition, Query::App { app: app.id.clone(), from }).await?;
            (whole.version, whole.rolled) = (page.version, page.rolled);
            whole.slots.extend(page.slots);
            whole.extras.extend(page.extras);
            whole.more = page.more.filter(|&next| next > from);
        }
        Ok(whole)
    }
}

pub(super) fn slot(view: SlotView, enforcement: Option<Enforcement>) -> api::Slot {
    let instance = view.instance.as_ref();
    let condition = instance.and_then(|it| it.condition.clone()).unwrap_or_default();
    let trouble = condition.concern.as_ref().map(|concern| match condition.restart_in {
        Some(wait) => format!("{concern}; restarts in place in {}", wait.rough()),
        None if condition.condemned => format!("kill held: {concern}"),
        None => concern.clone(),
    });
    let uncleared =
        condition.uncleared.then(|| "it launches once the last copy is confirmed gone".into());
    let has_no_process =
        view.state == SlotState::Starting && instance.is_some_and(|it| it.pid.is_none());
    let preparing = has_no_process.then(|| "its agent is fetching or copying its files".into());
    api::Slot {
        index: view.index,
        state: view.state,
        instance: instance.map(|instance| instance.id.clone()),
        version: instance.map(|instance| instance.version.clone()),
        agent: instance.and_then(|instance| instance.agent.clone()),
        pid: instance.and_then(|instance| instance.pid),
        port: instance.and_then(|instance| instance.port),
        age_ms: instance.map(|instance| instance.age.as_millis()),
        crashes: view.crashes,
        restarts: condition.restarts,
        concern: condition.concern,
        enforcement,
        note: view
            .wait
            .as_ref()
            .map(ToString::to_string)
            .or(trouble)
            .or(uncleared)
            .or(view.hold.map(|hold| hold.to_string()))
            .or(preparing),
        wait: view.wait,
    }
}

pub(super) fn event(stored: StoredEvent) -> api::Event {
    api::Event {
        id: stored.id,
        time: Time(stored.unix_millis).timestamp(),
        app: stored.app_id.and_then(|id| id.parse().ok()),
        app_name: stored.app_name,
        index: stored.index.map(|index| Index(index as u32)),
        instance: stored.instance.and_then(|id| id.parse().ok()),
        agent: stored.agent.and_then(|id| id.parse().ok()),
        kind: stored.kind,
        message: stored.message,
        detail: stored.detail,
    }
}

fn crash(event: api::Event) -> Option<api::Crash> {
    let api::Event { id, time, index, instance, agent, detail, .. } = event;
    let Ok(Happening::Crashed { version, exit, next }) = serde_json::from_value(detail) else {
        return None;
    };
    let (exit_status, next) = (exit.status(), next.to_string());
    Some(api::Crash { id, time, index, instance, agent, version, exit, exit_status, next })
}

fn agent(
    id: &upkeep_model::AgentId,
    on_roster: Option<RosterState>,
    offer: Option<&Advertisement>,
) -> api::Agent {
    // An advertisement outlives the manager's verdict by a few seconds.
    let offer = offer.filter(|_| on_roster.is_none_or(|state| state == RosterState::Live));
    let capacity = offer.and_then(|offer| offer.upkeep.as_ref());
    let drain = capacity.and_then(|capacity| capacity.drain).map(super::draining::state_of);
    let state = match (on_roster, capacity) {
        (Some(RosterState::Lost), _) => AgentState::Lost,
        (Some(RosterState::Left), _) => AgentState::Left,
        (None, None) => AgentState::Baseline,
        (_, Some(capacity)) if capacity.leaving => drain.map_or(AgentState::Leaving, |it| it.0),
        _ => AgentState::Live,
    };
    api::Agent {
        id: id.clone(),
        state,
        instances: capacity.map(|capacity| capacity.instances),
        available_memory: offer.map(|offer| offer.available_memory),
        max_memory: capacity.map(|capacity| capacity.max_memory),
        runtimes: offer.map(|offer| offer.runtimes.clone()),
        drivers: offer.map(|offer| offer.drivers().into()),
        prod: offer.map(|offer| offer.prod),
        zone: capacity.and_then(|capacity| capacity.zone.clone()),
        drain_remaining_ms: drain.and_then(|(_, remaining)| remaining),
        enforcement: capacity.and_then(|capacity| capacity.enforcement),
    }
}
