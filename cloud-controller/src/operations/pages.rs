//! Views that cost the same in any size of cluster, for those who ask again every few seconds.

use std::{collections::BTreeSet, ops::Range};

use futures_util::future::join_all;
use upkeep_api::{self as api, LogQuery, Logs};
use upkeep_model::{AgentId, Index, spec::AppName};
use upkeep_protocol::{AppView, FleetQuery, Query, Residents, SlotView};
use upkeep_store::Search;

use super::{
    Admin, Operations, User,
    views::{event, slot, summary},
};
use crate::{error::Result, offload::decode_all};

/// Enough events to name the last few instances of an index.
const EVENTS_FOR_LOGS: u32 = 12;

/// An app at some of its indices.
pub struct Slice {
    pub app: api::App,
    pub slots: Vec<api::Slot>,
    pub extras: Vec<api::Slot>,
    /// The latest of each of those indices, oldest first.
    pub events: Vec<api::Event>,
}

impl User {
    /// In the order of their names, which contain `part` and begin at `from`.
    pub async fn search(&self, part: &str, from: &str, limit: u32) -> Result<Vec<api::App>> {
        let Operations { store, args, .. } = &*self.operations;
        let search = Search { partition: &args.partition, owner: self.scope(), part, from, limit };
        let apps = decode_all(store.search_apps(search).await?).await?;
        let mut tallies = self.operations.tallies(&apps).await.into_iter();
        Ok(apps.iter().map(|app| summary(app, tallies.next())).collect())
    }

    /// Without a manager it has no slots.
    pub async fn slice(&self, name: &AppName, indices: Range<u32>, events: u32) -> Result<Slice> {
        let (app, operations) = (self.find(name).await?, &self.operations);
        let question = Query::App { app: app.id.clone(), from: Index(indices.start) };
        let (tallies, view, events) = tokio::join!(
            operations.tallies(std::slice::from_ref(&app)),
            operations.ask_manager::<AppView>(&app.partition, question),
            operations.store.events_of_indices(&app.id, indices.clone(), events),
        );
        let view = view.unwrap_or_default();
        let within = |slots: Vec<SlotView>| {
            let slots = slots.into_iter().filter(|it| indices.contains(&it.index.0));
            slots.map(|it| slot(it, None)).collect()
        };
        Ok(Slice {
            app: summary(&app, tallies.first().copied()),
            slots: within(view.slots),
            extras: within(view.extras),
            events: events?.into_iter().map(event).collect(),
        })
    }

    /// The last lines of an index's latest instances, live or crashed. Only their agents are asked.
    pub async fn logs_at(&self, name: &AppName, index: Index, tail: u32) -> Result<Logs> {
        let slice = self.slice(name, index.0..index.0 + 1, EVENTS_FOR_LOGS).await?;
        let live = slice.slots.into_iter().chain(slice.extras).map(|it| (it.agent, it.instance));
        let crashes = slice.events.into_iter().filter(|event| event.kind == "crashed");
        let sources: BTreeSet<_> = live
            .chain(crashes.map(|it| (it.agent, it.instance)))
            .filter_map(|(agent, instance)| agent.zip(instance))
            .collect();
        let app = &slice.app.id;
        let answers = sources.into_iter().map(|(agent, instance)| async move {
            let query =
                LogQuery { instance: Some(instance), tail: Some(tail), ..Default::default() };
            (self.operations.logs_of(&agent, app, &query).await, agent)
        });
        let mut merged = Logs::default();
        for (answer, agent) in join_all(answers).await {
            match answer {
                Ok(logs) => merged.lines.extend(logs.lines),
                Err(why) => drop(merged.unreachable.insert(agent.to_string(), format!("{why:#}"))),
            }
        }
        merged.lines.sort_by_key(|line| line.time);
        Ok(merged)
    }
}

impl Admin {
    pub async fn residents(&self, query: FleetQuery) -> Result<Vec<Residents>> {
        self.operations.ask_manager(&self.operations.args.partition, Query::Fleet(query)).await
    }

    /// The latest, oldest first.
    pub async fn events_on(&self, agent: &AgentId, limit: u32) -> Result<Vec<api::Event>> {
        let events = self.operations.store.events_of_agent(agent, limit).await?;
        Ok(events.into_iter().map(event).collect())
    }
}
