//! Moving instances off agents. The agents keep the plans, and the manager does the moving.

use futures_util::future::join_all;
use upkeep_api::{self as api, AgentState};
use upkeep_controller_core::rebalance::{self, Movable};
use upkeep_daemon::clock;
use upkeep_model::{AgentId, AppState, Event, count};
use upkeep_protocol::{Departures, Drain, DrainProgress, Message, ToAgent};

use super::{Admin, Operations, QUERY_TIMEOUT};
use crate::{
    error::{Error, Result},
    offload::{decode_readable, offload},
    pages::map_pages,
};

/// With the milliseconds that are left.
pub(super) fn state_of(progress: DrainProgress) -> (AgentState, Option<u64>) {
    match progress {
        DrainProgress::Remaining(span) => (AgentState::Draining, Some(span.as_millis())),
        DrainProgress::Done => (AgentState::Drained, None),
    }
}

impl Admin {
    pub async fn drain(&self, agent: AgentId, drain: api::Drain) -> Result<api::Departures> {
        let order = ToAgent::Drain(Drain { deadline: drain.deadline });
        let deadline = drain.deadline.map(|span| format!(" within {span}")).unwrap_or_default();
        self.order_agent(&agent, order, &format!("told to drain{deadline}")).await
    }

    pub async fn undrain(&self, agent: AgentId) -> Result<api::Departures> {
        self.order_agent(&agent, ToAgent::Undrain, "undrained").await
    }

    pub async fn departures(&self, agent: AgentId) -> Result<api::Departures> {
        self.operations.ask_agent(&agent, ToAgent::Departures).await
    }

    async fn order_agent(
        &self,
        agent: &AgentId,
        order: ToAgent,
        change: &str,
    ) -> Result<api::Departures> {
        let answer = self.operations.ask_agent(agent, order).await?;
        let event = Event { agent: Some(agent.clone()), ..self.event(change) };
        self.operations.store.add_events(&[event], u32::MAX).await.map_err(|error| {
            Error::Unavailable(format!("{agent} has obeyed, but no event says so: {error}"))
        })?;
        Ok(answer)
    }

    pub async fn rebalance(&self, request: api::Rebalance) -> Result<api::Rebalancing> {
        let standing = self.standing().await?;
        let obstacle = match () {
            _ if standing.epoch.is_none() => Some("no manager leads"),
            _ if standing.paused => Some("all healing is paused"),
            _ if standing.silence.is_some() => Some("most agents are silent"),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(Error::Refused(format!("{obstacle}; see `upkeep status`")));
        }
        let (apps, apps_left_alone) = self.operations.movable_apps().await?;
        let mut offers =
            Vec::from_iter(self.operations.controller().advertisements(clock::now()).cloned());
        if let moving @ 1.. = rebalance::under_way(&offers) {
            let moving = count(moving, "instance");
            return Err(Error::Refused(format!("an earlier rebalance is still moving {moving}")));
        }
        offers.retain(|offer| !standing.foreign_agents.contains(&offer.id));
        let mut moves = offload(|| Ok(rebalance::plan(offers, apps))).await?;
        let (is_partial, mut unreachable) = (moves.len() == rebalance::MAX_MOVES, Vec::new());
        if !request.dry_run && !moves.is_empty() {
            let event = self.event(format!("{} told to move", count(moves.len(), "instance")));
            self.operations.store.add_events(&[event], u32::MAX).await?;
            let asked = rebalance::orders(&moves).into_iter().map(|(agent, order)| async {
                let answer = self.operations.ask_agent(&agent, ToAgent::Evacuate(order)).await;
                answer.is_err().then_some(agent)
            });
            unreachable.extend(join_all(asked).await.into_iter().flatten());
            moves.retain(|it| !unreachable.contains(&it.from));
        }
        let moves =
            moves.into_iter().map(|rebalance::Move { name, index, instance, from, to, .. }| {
                api::Move { app: name, index, instance, from, to }
            });
        Ok(api::Rebalancing { moves: moves.collect(), is_partial, unreachable, apps_left_alone })
    }
}

impl Operations {
    pub(super) async fn departures_of(
        &self,
        agent: &AgentId,
        order: ToAgent,
    ) -> Result<Departures> {
        let is_order = order != ToAgent::Departures;
        match self.bus.request(&Message::ToAgent(agent.clone(), order), QUERY_TIMEOUT).await {
            Ok(answer) => Ok(answer),
            Err(why) => Err(self.explain_silence(agent, why, is_order).await),
        }
    }

    async fn ask_agent(&self, agent: &AgentId, order: ToAgent) -> Result<api::Departures> {
        let Departures { drain, exits, instances } = self.departures_of(agent, order).await?;
        let undrained = if exits { AgentState::Leaving } else { AgentState::Live };
        let (state, remaining_ms) = drain.map_or((undrained, None), state_of);
        let instances = instances.into_iter().map(|it| api::Occupant {
            app: it.name,
            index: it.index,
            instance: it.instance,
            departure: it.departure,
        });
        Ok(api::Departures { state, remaining_ms, exits, instances: instances.collect() })
    }

    async fn explain_silence(
        &self,
        agent: &AgentId,
        why: upkeep_daemon::NoAnswer,
        is_order: bool,
    ) -> Error {
        let is_ours = self.controller().advertisement(agent).map(|it| it.upkeep.is_some());
        let roster = self.store.roster(&self.args.partition).await;
        let is_stranger = roster.is_ok_and(|all| all.iter().all(|(id, _)| id != agent));
        match is_ours {
            Some(false) => Error::Refused(format!("{agent} is a baseline DEA, which cannot drain")),
            None if is_stranger => {
                Error::Refused(format!("there is no agent {agent}; `upkeep agents` lists them"))
            }
            _ if !is_order => Error::Unavailable(format!("agent {agent} does not answer ({why})")),
            _ => Error::Unavailable(format!(
                "agent {agent} does not answer ({why}); if it is only slow, it may still obey"
            )),
        }
    }

    /// With how many other apps are started.
    async fn movable_apps(&self) -> Result<(Vec<Movable>, u32)> {
        let examine = |rows| async {
            let mut apps = decode_readable(rows).await?;
            let started = apps.iter().filter(|app| app.state == AppState::Started).count();
            apps.retain(Movable::may_be);
            let views = self.views(&apps).await?;
            let of = |(app, view)| Movable::of(&app, &view);
            offload(move || {
                Ok((Vec::from_iter(apps.into_iter().zip(views).filter_map(of)), started))
            })
            .await
        };
        let pages = map_pages(|page| self.store.apps(&self.args.partition, page), examine).await?;
        let others: usize = pages.iter().map(|(movable, started)| started - movable.len()).sum();
        Ok((pages.into_iter().flat_map(|(movable, _)| movable).collect(), others as u32))
    }
}
