//! What the agents have advertised.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use indexmap::IndexMap;
use upkeep_model::{Agenda, AgentId, Needs, Span, Time};
use upkeep_protocol::Advertisement;

/// Two of the baseline's periods.
const USUAL_LIFETIME: Span = Span::secs(10);
const LONGEST_LIFETIME: Span = Span::secs(24 * 3600);

#[derive(Default)]
pub struct Offers {
    by_agent: IndexMap<AgentId, Advertisement>,
    /// Those with any room, so that a choice looks at the head of each pool and not at every agent.
    pools: Pools,
    expiry: Agenda<AgentId>,
}

pub type ByZone = BTreeMap<Option<String>, u32>;
type Pools = BTreeMap<Pool, BTreeSet<(Load, AgentId)>>;
/// Whether its agents are baseline DEAs, and their zone.
pub type Pool = (bool, Option<String>);
/// The lighter comes first.
pub type Load = (Option<u32>, Reverse<u32>);

impl Offers {
    pub fn insert(&mut self, now: Time, advertisement: Advertisement) {
        let stated = advertisement.lifetime.map(|seconds| Span::secs(1).scaled(seconds));
        let lifetime = stated.unwrap_or(USUAL_LIFETIME).min(LONGEST_LIFETIME);
        self.expiry.set(&advertisement.id, Some(now + lifetime));
        match self.by_agent.get_mut(&advertisement.id) {
            Some(known) if *known == advertisement => {}
            Some(_) => self.change(&advertisement.id.clone(), |known| *known = advertisement),
            None => {
                file(&mut self.pools, &advertisement);
                self.by_agent.insert(advertisement.id.clone(), advertisement);
            }
        }
    }

    fn change(&mut self, agent: &AgentId, edit: impl FnOnce(&mut Advertisement)) {
        if let Some(offer) = self.by_agent.get_mut(agent) {
            unfile(&mut self.pools, offer);
            edit(offer);
            file(&mut self.pools, offer);
        }
    }

    pub fn remove(&mut self, agent: &AgentId) {
        self.by_agent.swap_remove(agent).iter().for_each(|offer| unfile(&mut self.pools, offer));
        self.expiry.set(agent, None);
    }

    pub fn expire(&mut self, now: Time) {
        while let Some(agent) = self.expiry.pop_due(now) {
            self.remove(&agent);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Advertisement> {
        self.by_agent.values()
    }

    pub fn of(&self, agent: &AgentId) -> Option<&Advertisement> {
        self.by_agent.get(agent)
    }

    pub fn deduct(&mut self, agent: &AgentId, needs: &Needs) {
        self.change(agent, |offer| offer.deduct(needs));
    }

    pub fn pools(&self) -> impl Iterator<Item = (&Pool, &BTreeSet<(Load, AgentId)>)> {
        self.pools.iter()
    }

    /// Adds up a count that is by agent.
    pub fn by_zone(&self, counts: &BTreeMap<AgentId, u32>) -> ByZone {
        let mut sums: BTreeMap<_, u32> = BTreeMap::new();
        for (agent, count) in counts {
            let sum = sums.entry(self.zone_of(agent)).or_default();
            *sum = sum.saturating_add(*count);
        }
        sums.into_iter().map(|(zone, sum)| (zone.map(String::from), sum)).collect()
    }

    pub fn zone_of(&self, agent: &AgentId) -> Option<&str> {
        self.of(agent).and_then(zone)
    }
}

fn zone(offer: &Advertisement) -> Option<&str> {
    offer.upkeep.as_ref()?.zone.as_deref()
}

pub fn load(offer: &Advertisement) -> Load {
    (offer.upkeep.as_ref().map(|capacity| capacity.instances), Reverse(offer.available_memory))
}

pub fn pool(offer: &Advertisement) -> Pool {
    (offer.upkeep.is_none(), zone(offer).map(String::from))
}

fn file(pools: &mut Pools, offer: &Advertisement) {
    if !offer.is_full() {
        pools.entry(pool(offer)).or_default().insert((load(offer), offer.id.clone()));
    }
}

fn unfile(pools: &mut Pools, offer: &Advertisement) {
    let pool = pool(offer);
    let Some(agents) = pools.get_mut(&pool) else { return };
    agents.remove(&(load(offer), offer.id.clone()));
    if agents.is_empty() {
        pools.remove(&pool);
    }
}
