use std::collections::{BTreeMap, BTreeSet};

use crate::Time;

/// A priority queue with one entry per key: timers when ranked by [`Time`], a work queue otherwise.
#[derive(Clone, Debug)]
pub struct Agenda<K, R = Time> {
    ranks: BTreeMap<K, R>,
    order: BTreeSet<(R, K)>,
}

impl<K, R> Default for Agenda<K, R> {
    fn default() -> Self {
        Self { ranks: BTreeMap::new(), order: BTreeSet::new() }
    }
}

impl<K: Ord + Clone, R: Ord + Copy> Agenda<K, R> {
    /// Replaces the key's entry. `None` removes it.
    pub fn set(&mut self, key: &K, rank: Option<R>) {
        let old = match rank {
            Some(rank) => self.ranks.insert(key.clone(), rank),
            None => self.ranks.remove(key),
        };
        if old != rank {
            old.map(|old| self.order.remove(&(old, key.clone())));
            self.order.extend(rank.map(|rank| (rank, key.clone())));
        }
    }

    pub fn rank(&self, key: &K) -> Option<R> {
        self.ranks.get(key).copied()
    }

    pub fn first_rank(&self) -> Option<R> {
        self.order.first().map(|(rank, _)| *rank)
    }

    pub fn pop(&mut self) -> Option<K> {
        let (_, key) = self.order.pop_first()?;
        self.ranks.remove(&key);
        Some(key)
    }

    pub fn pop_due(&mut self, now: R) -> Option<K> {
        if self.first_rank()? <= now { self.pop() } else { None }
    }

    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }
}
