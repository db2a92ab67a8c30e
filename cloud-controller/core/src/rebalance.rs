//! Picks the instances whose move spreads the cluster better.
//!
//! A move counts only if placement would put the instance somewhere strictly better than where it
//! is: by its app's count in the zone, then on the agent, then by the agent's total. Each such move
//! lowers the sum of the squares of the first count that differs, so moves cannot go round in circles.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use upkeep_model::{
    AgentId, App, AppId, AppState, Index, InstanceId, Needs, Refusal, Release, SlotState, Span,
    Time, restart::When, spec::AppName,
};
use upkeep_protocol::{Advertisement, AppView, Evacuate};

use crate::{
    choice::{Choice, Wishes},
    offers::{ByZone, Offers},
};

/// Of one rebalance.
pub const MAX_MOVES: usize = 1000;
/// After this, an instance that has no replacement stays where it is.
pub const PATIENCE: Span = Span::secs(600);

/// An app that may be moved, and where it runs.
#[derive(Clone, Debug)]
pub struct Movable {
    id: AppId,
    name: AppName,
    needs: Needs,
    spread: BTreeMap<AgentId, u32>,
    unmoved: BTreeMap<AgentId, Vec<(Index, InstanceId)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub app: AppId,
    pub name: AppName,
    pub index: Index,
    pub instance: InstanceId,
    pub from: AgentId,
    /// Placement has the last word.
    pub to: AgentId,
}

impl Movable {
    /// Whether it is worth asking where the app runs.
    pub fn may_be(app: &App) -> bool {
        let can_move = |(_, release): &(_, Release)| {
            release.restart.when == When::Always && !release.at_most_one
        };
        app.state == AppState::Started && !app.paused && app.release.as_ref().is_some_and(can_move)
    }

    /// `None` unless the app is wholly running at its current version.
    pub fn of(app: &App, view: &AppView) -> Option<Movable> {
        let is_whole =
            view.extras.is_empty() && view.slots.len() == app.spec.instance_count() as usize;
        let version = app.version().filter(|_| is_whole && Movable::may_be(app))?;
        let mut unmoved: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for slot in &view.slots {
            let instance = slot.instance.as_ref().filter(|it| it.version == version)?;
            let agent = instance.agent.clone().filter(|_| slot.state == SlotState::Running)?;
            unmoved.entry(agent).or_default().push((slot.index, instance.id.clone()));
        }
        Some(Movable {
            id: app.id.clone(),
            name: app.name.clone(),
            needs: Needs::of(&app.spec),
            spread: unmoved.iter().map(|(agent, it)| (agent.clone(), it.len() as u32)).collect(),
            unmoved,
        })
    }
}

/// The app's instances in the zone and on the agent, and all instances on the agent.
type Crowding = (u32, u32, u32);

struct Planner {
    /// As placement will see them: an instance keeps its room until it has been replaced.
    offers: Offers,
    /// As they will be afterwards, for our agents that take placements.
    totals: BTreeMap<AgentId, u32>,
    moves: Vec<Move>,
}

/// An earlier rebalance makes the totals wrong for as long as it lasts.
pub fn under_way(advertisements: &[Advertisement]) -> u32 {
    advertisements.iter().filter_map(|it| it.upkeep.as_ref()?.moving).fold(0, u32::saturating_add)
}

pub fn plan(advertisements: Vec<Advertisement>, mut apps: Vec<Movable>) -> Vec<Move> {
    let mut planner =
        Planner { offers: Offers::default(), totals: BTreeMap::new(), moves: Vec::new() };
    for offer in advertisements {
        if let Some(capacity) = offer.upkeep.as_ref().filter(|it| !it.leaving) {
            planner.totals.insert(offer.id.clone(), capacity.instances);
        }
        planner.offers.insert(Time(0), offer);
    }
    // These come first because they are needed anyway, and even the totals out as they go.
    for app in &mut apps {
        while planner.has_moves_left() && planner.spread_app(app) {}
    }
    planner.even_out(&mut apps);
    planner.moves
}

impl Planner {
    fn has_moves_left(&self) -> bool {
        self.moves.len() < MAX_MOVES
    }

    /// `in_zone` is the spread, added up by zone.
    fn crowding(
        &self,
        spread: &BTreeMap<AgentId, u32>,
        in_zone: &ByZone,
        agent: &AgentId,
    ) -> Option<Crowding> {
        let zone = self.offers.zone_of(agent).map(String::from);
        let [in_zone, on_agent] =
            [in_zone.get(&zone), spread.get(agent)].map(|n| n.copied().unwrap_or(0));
        Some((in_zone, on_agent, *self.totals.get(agent)?))
    }

    /// Where an instance would go, if that is better, and whether it is better for its own app.
    fn better_place(&self, app: &Movable, from: &AgentId) -> Option<(AgentId, bool)> {
        app.unmoved.get(from).filter(|instances| !instances.is_empty())?;
        let mut wishes = Wishes { spread: app.spread.clone(), ..Wishes::default() };
        *wishes.spread.get_mut(from)? -= 1;
        let refused = BTreeMap::from([(from.clone(), Refusal::MovingAway)]);
        let mut choice = Choice::new(&app.needs, wishes, &refused);
        let to = &choice.best(&self.offers).ok()?.id;
        let (spread, zones) = choice.spread(&self.offers);
        let (in_zone, on_agent, total) = self.crowding(spread, zones, from)?;
        let there = self.crowding(spread, zones, to)?;
        let is_better = there < (in_zone, on_agent, total.saturating_sub(1));
        is_better.then(|| (to.clone(), (there.0, there.1) < (in_zone, on_agent)))
    }

    /// Makes one move that spreads the app itself better, from where it is most crowded.
    fn spread_app(&mut self, app: &mut Movable) -> bool {
        let zones = self.offers.by_zone(&app.spread);
        let mut sources = Vec::from_iter(app.unmoved.iter().filter_map(|(agent, instances)| {
            let crowding = self.crowding(&app.spread, &zones, agent)?;
            (crowding.0 > 1 && !instances.is_empty()).then_some((Reverse(crowding), agent))
        }));
        sources.sort();
        // If the most crowded of a zone has nowhere better to go, neither have the others.
        let mut tried = BTreeSet::new();
        sources.retain(|(_, agent)| tried.insert(self.offers.zone_of(agent)));
        let found =
            sources.into_iter().find_map(|(_, from)| match self.better_place(app, from)? {
                (to, true) => Some((from.clone(), to)),
                _ => None,
            });
        found.map(|(from, to)| self.make_move(app, from, to)).is_some()
    }

    /// Takes from the fullest agent that has anything to give, again and again.
    fn even_out(&mut self, apps: &mut [Movable]) {
        let mut untried: BTreeMap<AgentId, Vec<usize>> = BTreeMap::new();
        for (n, app) in apps.iter().enumerate() {
            app.unmoved.keys().for_each(|agent| untried.entry(agent.clone()).or_default().push(n));
        }
        while self.has_moves_left() {
            let least = self.totals.values().min().copied().unwrap_or(0);
            let givers = self.totals.iter().filter(|(agent, total)| {
                **total - least > 1 && untried.get(*agent).is_some_and(|apps| !apps.is_empty())
            });
            let Some((from, _)) = givers.max_by_key(|(_, total)| **total) else { return };
            let (from, candidates) = (from.clone(), untried.entry(from.clone()).or_default());
            while let Some(&n) = candidates.last() {
                if let Some((to, _)) = self.better_place(&apps[n], &from) {
                    self.make_move(&mut apps[n], from, to);
                    break;
                }
                candidates.pop();
            }
        }
    }

    fn make_move(&mut self, app: &mut Movable, from: AgentId, to: AgentId) {
        let Some((index, instance)) = app.unmoved.get_mut(&from).and_then(Vec::pop) else { return };
        self.offers.deduct(&to, &app.needs);
        for counts in [&mut app.spread, &mut self.totals] {
            counts.entry(from.clone()).and_modify(|n| *n = n.saturating_sub(1));
            counts.entry(to.clone()).and_modify(|n| *n = n.saturating_add(1)).or_insert(1);
        }
        self.moves.push(Move {
            app: app.id.clone(),
            name: app.name.clone(),
            index,
            instance,
            from,
            to,
        });
    }
}

/// What to tell each agent.
pub fn orders(moves: &[Move]) -> BTreeMap<AgentId, Evacuate> {
    let mut orders = BTreeMap::new();
    for it in moves {
        let none = Evacuate { instances: Vec::new(), patience: PATIENCE };
        orders.entry(it.from.clone()).or_insert(none).instances.push(it.instance.clone());
    }
    orders
}
