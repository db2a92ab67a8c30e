//! What holds healing back, and an operator's words about it.

use upkeep_api::{self as api, Brake};
use upkeep_controller_core::edit::Edit;
use upkeep_model::{AgentId, AppId, Event, count};
use upkeep_protocol::{Message, OperatorOrder, Query, Standing};

use super::{Admin, Operations};
use crate::error::{Error, Result};

impl Admin {
    pub async fn status(&self) -> Result<api::Status> {
        let it = self.standing().await?;
        Ok(api::Status {
            partition: self.operations.args.partition.clone(),
            epoch: it.epoch.map(|epoch| epoch.0),
            trusts_its_view: it.trusts_its_view,
            agents: it.agents,
            paused: it.paused,
            paused_apps: self.names(&it.paused_apps).await?,
            silent_agents: it.silence.as_ref().map(|silence| silence.silent),
            silence_remaining_ms: it.silence.map(|silence| silence.remaining.as_millis()),
            foreign_agents: it.foreign_agents,
            newer_apps: self.names(&it.ahead).await?,
            unconfirmed_agents: it.unconfirmed_agents,
            drains: self.drains(),
        })
    }

    pub(super) async fn standing(&self) -> Result<Standing> {
        self.operations.ask_manager(&self.operations.args.partition, Query::Standing).await
    }

    /// One that the database lacks goes by its id.
    async fn names(&self, ids: &[AppId]) -> Result<Vec<String>> {
        let rows = self
            .operations
            .store
            .apps_by_id(&Vec::from_iter(ids.iter().filter_map(AppId::row)))
            .await?;
        let apps: Vec<_> = rows.into_iter().filter_map(|row| row.decode().ok()).collect();
        let name = |id: &AppId| {
            apps.iter()
                .find(|app| app.id == *id)
                .map_or(format!("#{id}"), |app| app.name.to_string())
        };
        Ok(ids.iter().map(name).collect())
    }

    pub async fn set_paused(&self, paused: bool) -> Result<api::Done> {
        let done = if paused { "all healing paused" } else { "all healing resumed" }.to_owned();
        self.operations.store.set_paused(paused, &self.event(&done)).await?;
        self.operations.bus.publish(&Message::SettingsChanged).await;
        Ok(api::Done { done })
    }

    pub async fn release(&self, brake: Brake) -> Result<api::Done> {
        match brake {
            Brake::Silence => self.order(OperatorOrder::ReleaseSilence).await,
            Brake::Database => self.side_with_the_database().await,
        }
    }

    pub async fn declare_dead(&self, agent: AgentId) -> Result<api::Done> {
        let Operations { store, args, .. } = &*self.operations;
        let is_known = store.roster(&args.partition).await?.iter().any(|(id, _)| *id == agent)
            || self.standing().await?.unconfirmed_agents.contains(&agent);
        if !is_known {
            return Err(Error::Refused(format!("there is no agent {agent}")));
        }
        self.order(OperatorOrder::DeclareDead(agent)).await
    }

    async fn side_with_the_database(&self) -> Result<api::Done> {
        let Operations { store, args, .. } = &*self.operations;
        let (standing, mut done) = (self.standing().await?, Vec::new());
        for id in &standing.ahead {
            if let Some(app) = store.app(id).await? {
                self.edit(&app.name, Edit::Affirm, None).await?;
            } else {
                let event = Event {
                    app: Some(id.clone()),
                    ..self.event("given up, as the database lacks it,")
                };
                store.bury(id, &self.name, &args.partition, &event).await?;
                self.operations.announce(id, &args.partition).await;
            }
        }
        if !standing.ahead.is_empty() {
            done.push(format!(
                "{} sent back to what the database has",
                count(standing.ahead.len(), "app")
            ));
        }
        if !standing.foreign_agents.is_empty() {
            done.push(self.order(OperatorOrder::Enlist).await?.done);
        }
        if done.is_empty() {
            return Err(Error::Refused("that brake is not on".into()));
        }
        Ok(api::Done { done: done.join("; ") })
    }

    async fn order(&self, order: OperatorOrder) -> Result<api::Done> {
        let Operations { store, args, .. } = &*self.operations;
        let asked = self.operations.ask_manager(&args.partition, Query::Order(order)).await;
        let obeyed: std::result::Result<String, String> = asked.map_err(|error| {
            Error::Unavailable(format!("{error}; a slow one may still carry the order out"))
        })?;
        let done = obeyed.map_err(Error::Refused)?;
        store.add_events(&[self.event(&done)], u32::MAX).await?;
        Ok(api::Done { done })
    }
}
