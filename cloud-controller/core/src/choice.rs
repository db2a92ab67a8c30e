//! The choice of agents for the instances of one app.
//!
//! It goes through the agents once however many instances it places, and no further than it must.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use upkeep_model::{AgentId, Needs, NoRoom, Refusal};
use upkeep_protocol::Advertisement;

use crate::offers::{ByZone, Load, Offers, Pool, load, pool};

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

/// It holds only while the offers change through [`Choice::take`] alone.
pub struct Choice<'a> {
    terms: Terms<'a>,
    /// Added up when first needed, which after a plain crash is never.
    in_zone: OnceCell<ByZone>,
    shortlists: BTreeMap<Pool, Shortlist>,
}

struct Terms<'a> {
    needs: &'a Needs,
    wishes: Wishes,
    refused: &'a BTreeMap<AgentId, Refusal>,
}

/// The agents of one pool that fit, of those that have been looked at, which are the lightest.
#[derive(Default)]
struct Shortlist {
    ranks: BTreeSet<Rank>,
    last_looked_at: Option<(Load, AgentId)>,
}

/// The better comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    avoided: Option<usize>,
    instances: u32,
    load: Load,
    agent: AgentId,
}

impl<'a> Choice<'a> {
    pub fn new(
        needs: &'a Needs,
        wishes: Wishes,
        refused: &'a BTreeMap<AgentId, Refusal>,
    ) -> Choice<'a> {
        let terms = Terms { needs, wishes, refused };
        Choice { terms, in_zone: OnceCell::new(), shortlists: BTreeMap::new() }
    }

    /// The app's instances by agent, and by zone.
    pub fn spread(&self, offers: &Offers) -> (&BTreeMap<AgentId, u32>, &ByZone) {
        let by_agent = &self.terms.wishes.spread;
        (by_agent, self.in_zone.get_or_init(|| offers.by_zone(by_agent)))
    }

    /// Their spread counts all that was taken.
    pub fn into_wishes(self) -> Wishes {
        self.terms.wishes
    }

    pub fn best<'o>(&mut self, offers: &'o Offers) -> Result<&'o Advertisement, NoRoom> {
        let terms = &self.terms;
        let preferred = terms.wishes.prefer.as_ref().and_then(|agent| offers.of(agent));
        if let Some(offer) = preferred.filter(|it| terms.may_hold_room(it)) {
            return Ok(offer);
        }
        let in_zone = self.in_zone.get_or_init(|| offers.by_zone(&terms.wishes.spread));
        let heads = offers.pools().filter_map(|(pool, agents)| {
            self.shortlists.entry(pool.clone()).or_default().best(agents, offers, terms)
        });
        let best = heads.chain(preferred.filter(|it| terms.fits(it))).min_by_key(|offer| {
            let (rank, (is_baseline, zone)) = (terms.rank(offer), pool(offer));
            let in_zone = in_zone.get(&zone).copied().unwrap_or(0);
            let is_preferred = terms.wishes.prefer.as_ref() == Some(&offer.id);
            (is_baseline, rank.avoided, !is_preferred, in_zone, rank)
        });
        best.ok_or_else(|| terms.no_room(offers))
    }

    /// Gives one instance to the best agent.
    pub fn take(&mut self, offers: &mut Offers) -> Result<AgentId, NoRoom> {
        let chosen = self.best(offers)?;
        let (before, pool) = (self.terms.rank(chosen), pool(chosen));
        offers.deduct(&before.agent, self.terms.needs);
        let on_agent = self.terms.wishes.spread.entry(before.agent.clone()).or_default();
        let in_zone = self.in_zone.get_mut().map(|it| it.entry(pool.1.clone()).or_default());
        for count in [on_agent].into_iter().chain(in_zone) {
            *count = count.saturating_add(1);
        }
        let after = offers.of(&before.agent).expect("it was just chosen");
        let ranks = &mut self.shortlists.entry(pool).or_default().ranks;
        ranks.remove(&before);
        ranks.extend(self.terms.fits(after).then(|| self.terms.rank(after)));
        Ok(before.agent)
    }
}

impl Shortlist {
    fn best<'o>(
        &mut self,
        agents: &BTreeSet<(Load, AgentId)>,
        offers: &'o Offers,
        terms: &Terms,
    ) -> Option<&'o Advertisement> {
        let from = self.last_looked_at.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let mut unseen = agents.range((from, Bound::Unbounded));
        // Past the first that nothing speaks against, the rest of a pool can only be worse.
        while self.ranks.first().is_none_or(|it| (it.avoided, it.instances) != (None, 0))
            && let Some(next @ (_, agent)) = unseen.next()
        {
            self.ranks
                .extend(offers.of(agent).filter(|it| terms.fits(it)).map(|it| terms.rank(it)));
            self.last_looked_at = Some(next.clone());
        }
        offers.of(&self.ranks.first()?.agent)
    }
}

impl Terms<'_> {
    fn is_untried(&self, offer: &Advertisement) -> bool {
        !self.refused.contains_key(&offer.id) && (offer.upkeep.is_some() || !self.wishes.ours_only)
    }

    fn fits(&self, offer: &Advertisement) -> bool {
        self.is_untried(offer) && offer.room_for(self.needs).is_ok()
    }

    /// Our agent holds a crashed instance's room back for it, so it may look full and not be.
    fn may_hold_room(&self, offer: &Advertisement) -> bool {
        let room = offer.room_for(self.needs);
        self.is_untried(offer)
            && offer.upkeep.is_some()
            && matches!(room, Ok(_) | Err(Refusal::Memory { .. } | Refusal::Full))
    }

    fn rank(&self, offer: &Advertisement) -> Rank {
        Rank {
            avoided: self.wishes.avoid.iter().position(|agent| *agent == offer.id),
            instances: self.wishes.spread.get(&offer.id).copied().unwrap_or(0),
            load: load(offer),
            agent: offer.id.clone(),
        }
    }

    fn no_room(&self, offers: &Offers) -> NoRoom {
        let untried = offers.all().filter(|offer| self.is_untried(offer));
        let unfit = untried.filter_map(|offer| offer.room_for(self.needs).err());
        let mut causes: BTreeMap<Refusal, u32> = BTreeMap::new();
        for cause in unfit.chain(self.refused.values().cloned()) {
            *causes.entry(cause).or_default() += 1;
        }
        NoRoom { agents: causes.into_iter().collect() }
    }
}
