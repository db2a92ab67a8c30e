//! What the agents have advertised, and the choice among them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use indexmap::IndexMap;
use upkeep_model::{Agenda, AgentId, Needs, NoRoom, Refusal, Span, Time};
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

type Pools = BTreeMap<Pool, BTreeSet<(Load, AgentId)>>;
/// Whether its agents are baseline DEAs, and their zone.
type Pool = (bool, Option<String>);
/// The lighter comes first.
type Load = (Option<u32>, Reverse<u32>);

/// Leanings, not conditions: an avoided agent is still better than none.
#[derive(Clone, Default)]
pub struct Wishes {
    pub prefer: Option<AgentId>,
    /// The worst comes last.
    pub avoid: Vec<AgentId>,
    /// How many instances of the app each agent has.
    pub spread: BTreeMap<AgentId, u32>,
    pub ours_only: bool,
}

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

    pub fn choose(
        &self,
        needs: &Needs,
        wishes: &Wishes,
        refused: &BTreeMap<AgentId, Refusal>,
    ) -> Result<&Advertisement, NoRoom> {
        let untried = |offer: &&Advertisement| {
            !refused.contains_key(&offer.id) && (offer.upkeep.is_some() || !wishes.ours_only)
        };
        let fits = |offer: &&Advertisement| untried(offer) && offer.room_for(needs).is_ok();
        let preferred = wishes.prefer.as_ref().and_then(|agent| self.by_agent.get(agent));
        // Our agent holds a crashed instance's room back for it, so it may look full and not be.
        let may_fit = |offer: &&Advertisement| {
            let room = offer.room_for(needs);
            offer.upkeep.is_some()
                && matches!(room, Ok(_) | Err(Refusal::Memory { .. } | Refusal::Full))
        };
        if let Some(offer) = preferred.filter(untried).filter(may_fit) {
            return Ok(offer);
        }

        let mut in_zone: BTreeMap<_, u32> = BTreeMap::new();
        for (agent, instances) in &wishes.spread {
            let count = in_zone.entry(self.by_agent.get(agent).and_then(zone)).or_default();
            *count = count.saturating_add(*instances);
        }
        let wishes_against = |offer: &Advertisement| {
            let avoided = wishes.avoid.iter().position(|agent| *agent == offer.id);
            (avoided, wishes.spread.get(&offer.id).copied().unwrap_or(0))
        };
        // Past the first that nothing speaks against, the rest of a pool can only be worse.
        let contenders = self.pools.values().flat_map(|pool| {
            let mut fitting = pool.iter().map(|(_, agent)| &self.by_agent[agent]).filter(fits);
            let mut is_settled = false;
            std::iter::from_fn(move || {
                let offer = (!is_settled).then(|| fitting.next())??;
                is_settled = wishes_against(offer) == (None, 0);
                Some(offer)
            })
        });
        let best = contenders.chain(preferred.filter(fits)).min_by_key(|offer| {
            let (avoided, instances) = wishes_against(offer);
            (
                offer.upkeep.is_none(),
                avoided,
                wishes.prefer.as_ref() != Some(&offer.id),
                in_zone.get(&zone(offer)).copied().unwrap_or(0),
                instances,
                load(offer),
                &offer.id,
            )
        });
        best.ok_or_else(|| {
            let unfit = self.all().filter(untried).filter_map(|offer| offer.room_for(needs).err());
            let mut causes: BTreeMap<Refusal, u32> = BTreeMap::new();
            for cause in unfit.chain(refused.values().cloned()) {
                *causes.entry(cause).or_default() += 1;
            }
            NoRoom { agents: causes.into_iter().collect() }
        })
    }
}

pub fn zone(offer: &Advertisement) -> Option<&str> {
    offer.upkeep.as_ref()?.zone.as_deref()
}

fn load(offer: &Advertisement) -> Load {
    (offer.upkeep.as_ref().map(|capacity| capacity.instances), Reverse(offer.available_memory))
}

fn pool(offer: &Advertisement) -> Pool {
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
