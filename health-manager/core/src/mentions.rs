//! When a baseline sender last spoke of an instance.
//!
//! Such instances expire one by one, so each heartbeat must renew all that it names. Those that one
//! heartbeat has named share one time, and a repeat of it renews them all without being read.

use std::{
    cell::Cell,
    collections::HashMap,
    rc::{Rc, Weak},
};

use upkeep_model::Time;

/// An instance gives it up as soon as anything else is learnt about it.
#[derive(Clone, PartialEq, Eq)]
pub struct Mention(Rc<Shared>);

#[derive(PartialEq, Eq)]
struct Shared {
    at: Cell<Time>,
    /// While this many instances hold it, the heartbeat would change nothing but the time.
    entries: Cell<usize>,
}

impl Mention {
    pub fn new(at: Time) -> Mention {
        Mention(Rc::new(Shared { at: at.into(), entries: 0.into() }))
    }

    pub fn at(&self) -> Time {
        self.0.at.get()
    }

    /// Has its heartbeat read the next time, whatever it says.
    pub fn await_next(&self) {
        self.0.entries.set(0);
    }
}

/// By the hash of the heartbeat.
#[derive(Default)]
pub struct Mentions {
    by_hash: HashMap<u64, Weak<Shared>>,
    held_at_last_purge: usize,
}

impl Mentions {
    pub fn remember(&mut self, hash: u64, mention: &Mention, entries: usize) {
        if self.by_hash.len() > 2 * self.held_at_last_purge {
            self.by_hash.retain(|_, shared| shared.strong_count() > 0);
            self.held_at_last_purge = self.by_hash.len();
        }
        mention.0.entries.set(entries);
        self.by_hash.insert(hash, Rc::downgrade(&mention.0));
    }

    /// Says whether that was all there is to do.
    pub fn renew(&self, hash: u64, now: Time) -> bool {
        let Some(known) = self.by_hash.get(&hash) else { return false };
        let holders = known.strong_count();
        let whole = known.upgrade().filter(|shared| shared.entries.get() == holders);
        whole.map(|shared| shared.at.set(now)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_renews_its_instances_only_while_all_still_hold_the_mention() {
        let (mut mentions, mut holders) = (Mentions::default(), vec![Mention::new(Time(1)); 2]);
        mentions.remember(7, &holders[0], 2);
        assert!(!mentions.renew(8, Time(2)));
        assert!(mentions.renew(7, Time(3)));
        holders.pop();
        assert!(!mentions.renew(7, Time(4)));
        assert_eq!(holders[0].at(), Time(3));
    }

    #[test]
    fn heartbeats_that_nothing_holds_are_forgotten() {
        let mut mentions = Mentions::default();
        (0..1000).for_each(|hash| mentions.remember(hash, &Mention::new(Time(1)), 1));
        assert_eq!(mentions.by_hash.len(), 1);
    }
}
