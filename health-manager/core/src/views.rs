//! Answers to questions. They read the picture and never change it.

use std::collections::BTreeSet;

use upkeep_model::{
    AppId, AppState, Desired, Epoch, Hold, Index, Penalty, SlotState, Span, Time, Wait,
};
use upkeep_protocol::{
    Answer, AppVersion, AppView, Condition, CrashedInstance, FlappingIndex, HealthAnswer,
    InstanceView, Message, Query, SlotView, StatusAnswer, StatusQuery, Tally, Trouble, subject,
};

use crate::{
    Manager, Totals,
    app::{Fate, Instance, Life, Sender, Slot, Step, Tracked, at_index},
    rollout::Occupant,
};

/// Keeps one answer well inside the bus's megabyte.
const INDICES_PER_VIEW: u32 = 500;
const APPS_PER_ANSWER: usize = 50_000;

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub epoch: Option<Epoch>,
    /// The manager has heard the bus, without a break, for a full timeout.
    pub trusted: bool,
    /// Since it last proved that it has read all that the bus carried.
    pub view_age: Span,
    /// Since the database last answered the sweep.
    pub desired_age: Span,
    pub agents: usize,
    pub braking: bool,
    pub paused: bool,
}

impl Manager {
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn summary(&self, now: Time) -> Summary {
        Summary {
            epoch: self.leading(now).filter(|_| !self.config.observe_only),
            paused: self.paused,
            trusted: self.loaded && self.hearing.has_listened_for(now, self.config.agent_timeout),
            view_age: now.since(self.hearing.read_until()),
            desired_age: now.since(self.swept_at),
            agents: self.agents.len(),
            braking: self.agents.is_braking(),
        }
    }

    pub fn apps(&self) -> impl Iterator<Item = (&AppId, &Desired)> {
        let known = self.apps.iter().filter_map(|(id, app)| Some((id, app.desired()?)));
        known.filter(|(_, desired)| desired.exists())
    }

    pub(crate) fn answer(&mut self, now: Time, question: Message) -> Vec<Answer> {
        match question {
            Message::Status(query) => self.status(&query).map(Answer::Status).into_iter().collect(),
            Message::Health(query) => query
                .droplets
                .into_iter()
                .filter_map(|app| self.health(app))
                .map(Answer::Health)
                .collect(),
            Message::Query(_, query) => vec![self.query(now, query)],
            _ => Vec::new(),
        }
    }

    fn known(&mut self, subject: &str, id: &AppId) -> Option<&Tracked> {
        if self.apps.get(id).and_then(|app| app.desired()).is_none() {
            self.ignore(subject, format!("this manager knows no app {id}"));
            return None;
        }
        self.apps.get(id)
    }

    fn status(&mut self, query: &StatusQuery) -> Option<StatusAnswer> {
        let app = self.known(subject::STATUS, &query.droplet)?;
        Some(match query.state {
            Trouble::Flapping => {
                let is_current = query.version.is_none() || query.version == app.desired()?.version;
                let flapping = app.slots.iter().filter(|(_, slot)| {
                    is_current && slot.penalty().is_some_and(Penalty::is_flapping)
                });
                let since = |slot: &Slot| slot.history.last_failure().unwrap_or_default().into();
                let indices =
                    flapping.map(|(&index, slot)| FlappingIndex { index, since: since(slot) });
                StatusAnswer::Indices(indices.collect())
            }
            Trouble::Crashed => {
                let crashed = app.instances.iter().filter_map(|instance| match &instance.life {
                    Life::Crashed(crash) => {
                        Some(CrashedInstance { instance: instance.id.clone(), since: crash.at })
                    }
                    _ => None,
                });
                StatusAnswer::Instances(crashed.collect())
            }
        })
    }

    fn health(&mut self, AppVersion { droplet, version }: AppVersion) -> Option<HealthAnswer> {
        let app = self.known(subject::HEALTH, &droplet)?;
        let healthy = ready_indices(app, |instance| instance.version == version);
        Some(HealthAnswer { droplet, version, healthy })
    }

    fn query(&mut self, now: Time, query: Query) -> Answer {
        match query {
            Query::App { app, from } => Answer::App(self.view(now, &app, from)),
            Query::Views(apps) => Answer::Views(self.views(now, &apps)),
            Query::Running(apps) => Answer::Running(
                apps.iter().map(|id| self.apps.get(id).map(tally).unwrap_or_default()).collect(),
            ),
            Query::Diagnose(app) => Answer::Diagnosis(
                self.apps.get(&app).map(|app| self.diagnose(now, app)).unwrap_or_default(),
            ),
            Query::Troubled(owner) => Answer::Troubled(self.troubled(now, owner.as_deref())),
            Query::Fleet(query) => Answer::Fleet(self.fleet(now, &query)),
            Query::Standing => Answer::Standing(Box::new(self.standing(now))),
            Query::Order(order) => Answer::Obeyed(self.obey(now, order)),
            Query::Restarting => {
                let has_restarts =
                    |it: &Instance| it.has(|it| it.restart_in.is_some() || it.restarts > 0);
                let chosen =
                    self.unusual_apps().filter(|(_, app)| app.instances.iter().any(has_restarts));
                Answer::Apps(chosen.map(|(id, _)| id.clone()).take(APPS_PER_ANSWER).collect())
            }
            Query::Agents(app) => {
                let instances = self.apps.get(&app).into_iter().flat_map(|app| &app.instances);
                let ours = instances.filter(|instance| instance.sender == Sender::Ours);
                let agents: BTreeSet<_> =
                    ours.filter_map(|instance| instance.agent.clone()).collect();
                Answer::Agents(agents.into_iter().collect())
            }
        }
    }
}

/// More than are wanted, while there is nothing to run.
pub fn asked_for(desired: &Desired) -> u32 {
    if desired.state == AppState::Started { desired.instances } else { 0 }
}

pub fn tally(app: &Tracked) -> Tally {
    let having =
        |penalty| app.slots.values().filter(|slot| slot.penalty() == Some(penalty)).count() as u32;
    Tally {
        running: ready_indices(app, |it| {
            app.desired().is_some_and(|desired| desired.wants(it.index))
        }),
        succeeded: having(Penalty::Succeeded),
        failed: having(Penalty::Failed),
    }
}

fn ready_indices(app: &Tracked, chosen: impl Fn(&Instance) -> bool) -> u32 {
    let counts =
        |copy: &Instance| copy.is_ready() && copy.sender != Sender::OtherCluster && chosen(copy);
    app.instances
        .chunk_by(|a, b| a.index == b.index)
        .filter(|copies| copies.iter().any(counts))
        .count() as u32
}

impl Manager {
    fn views(&self, now: Time, apps: &[AppId]) -> Vec<AppView> {
        let (mut views, mut rows) = (Vec::new(), 0);
        for view in apps.iter().map(|id| self.view(now, id, Index(0))) {
            rows += (view.slots.len() + view.extras.len()).max(1);
            if rows > INDICES_PER_VIEW as usize && !views.is_empty() {
                break;
            }
            views.push(view);
        }
        views
    }

    fn view(&self, now: Time, id: &AppId, from: Index) -> AppView {
        let known = self.apps.get(id).and_then(|app| Some((app, app.desired()?)));
        let Some((app, desired)) = known else { return AppView::default() };
        let (slots, end) = (asked_for(desired), Index(from.0 + INDICES_PER_VIEW));
        let rolled = app.progress.as_ref().map_or(0, |progress| progress.healthy());
        let mut view = AppView { version: desired.version.clone(), rolled, ..AppView::default() };
        let in_use = app.instances.last().map_or(0, |it| it.index.0 + 1).max(slots);
        for index in (from.0..end.0.min(in_use)).map(Index) {
            view.slots.extend(self.view_of_slot(now, app, index));
            view.extras.extend(extras_at(now, app, index));
        }
        let next_instance =
            app.instances.iter().map(|instance| instance.index).find(|&index| index >= end);
        view.more = if end.0 < slots { Some(end) } else { next_instance };
        view
    }

    /// `None` for an index that is neither wanted nor filled.
    pub(crate) fn view_of_slot(&self, now: Time, app: &Tracked, index: Index) -> Option<SlotView> {
        let Occupant { instance: keeper, slot, stands_in } = app.occupant(index);
        let crashes = slot.map_or(0, |slot| slot.history.failures());
        if let Some(keeper) = keeper {
            let shown = instance_view(now, keeper, crashes);
            let hold = stands_in.then_some(Hold::AwaitsTurn).filter(|_| app.ahead.is_none());
            return Some(SlotView { hold: hold.or(shown.hold), ..shown });
        }
        let desired = app.desired().filter(|desired| index.0 < asked_for(desired))?;
        let state = match slot.and_then(Slot::penalty) {
            None | Some(Penalty::AgentAway(_)) => SlotState::Down,
            Some(Penalty::Succeeded) => SlotState::Succeeded,
            Some(Penalty::Failed) => SlotState::Failed,
            Some(_) => SlotState::Flapping,
        };
        let wait = Some(self.wait(now, app, slot, desired));
        Some(SlotView { index, state, crashes, instance: None, wait, hold: None })
    }

    fn wait(&self, now: Time, app: &Tracked, slot: Option<&Slot>, desired: &Desired) -> Wait {
        let Some((slot, need)) = slot.and_then(|slot| Some((slot, slot.need.as_ref()?))) else {
            return match desired.version {
                None => Wait::Unstaged,
                _ if app.ahead.is_some() => Wait::DatabaseBehind,
                _ if self.agents.is_braking() => Wait::MassSilence,
                _ => Wait::Listening,
            };
        };
        let crashes = slot.history.failures();
        match &need.step {
            Step::Penalised(Penalty::WaitUntil(at)) => {
                Wait::BackOff { crashes, remaining: at.since(now) }
            }
            Step::Penalised(Penalty::GaveUp) => Wait::GaveUp { crashes },
            Step::Penalised(Penalty::Succeeded) => Wait::Succeeded,
            Step::Penalised(Penalty::Failed) => Wait::Failed,
            Step::Paused { until } => Wait::PlatformRetry { remaining: until.since(now) },
            Step::Penalised(Penalty::AgentAway(at)) => {
                Wait::AgentAway { agent: need.avoid.last().cloned(), remaining: at.since(now) }
            }
            Step::Unconfirmed(agent) => Wait::Unconfirmed { agent: agent.clone() },
            Step::Queued => app.restraint(need, self.paused).unwrap_or(Wait::RateLimit),
            Step::Asked { .. } => Wait::Controller,
            Step::Placed { agent, .. } => Wait::Agent { agent: agent.clone() },
            Step::Blocked { why, .. } => Wait::Room(why.clone()),
        }
    }
}

pub fn extras_at(now: Time, app: &Tracked, index: Index) -> impl Iterator<Item = SlotView> {
    let keeper = app.occupant(index).instance;
    let is_extra = move |it: &&Instance| it.is_alive() && keeper.is_none_or(|k| k.id != it.id);
    at_index(&app.instances, index).iter().filter(is_extra).map(move |it| instance_view(now, it, 0))
}

pub fn instance_view(now: Time, instance: &Instance, crashes: u32) -> SlotView {
    let state = match (instance.fate, &instance.life) {
        _ if instance.is_stopping() => SlotState::Stopping,
        (Fate::StopSent { .. }, _) => SlotState::Stopping,
        (_, Life::Running(_)) => SlotState::Running,
        _ if instance.has(|it| it.restart_in.is_some() || it.lapsed && it.mending) => {
            SlotState::Restarting
        }
        _ if instance.has(|it| it.lapsed) => SlotState::Unready,
        _ => SlotState::Starting,
    };
    let hold = if let Fate::Held(why) = instance.fate { Some(why) } else { None };
    let details = InstanceView {
        id: instance.id.clone(),
        version: instance.version.clone(),
        agent: instance.agent.clone(),
        pid: instance.pid.map(u32::from),
        port: instance.port,
        ready: instance.is_ready(),
        age: now.since(instance.since),
        condition: instance.health().map(|health| Condition {
            restart_in: health.condition.restart_in.map(|wait| wait - now.since(health.heard)),
            ..health.condition.clone()
        }),
    };
    SlotView { index: instance.index, state, crashes, instance: Some(details), wait: None, hold }
}
