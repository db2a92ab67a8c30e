//! Keeping what is wanted in step with the database.

use std::collections::BTreeSet;

use upkeep_model::{AppId, Desired, Time};
use upkeep_protocol::{Message, ToAgent, Updated, subject};

use crate::{Action, Generation, Manager, Stored, change::Change};

impl Manager {
    pub(crate) fn on_updated(&mut self, updated: Updated) {
        if self.is_ours_to_judge(subject::UPDATED, &Some(updated.cc_partition), false) {
            self.out.push(Action::Read(updated.droplet));
        }
    }

    pub(crate) fn on_loaded(&mut self, now: Time) {
        (self.loaded, self.swept_at) = (true, now);
        let unread = self.apps.iter().filter(|(_, app)| app.stored.is_none());
        self.out.extend(unread.map(|(id, _)| Action::Read(id.clone())));
    }

    pub(crate) fn on_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            self.dirty.extend(self.apps.keys().cloned());
        }
    }

    pub(crate) fn on_swept(&mut self, now: Time, rows: Vec<Generation>) {
        self.swept_at = now;
        let went_back = |row: &Generation| {
            self.apps
                .get(&row.app)
                .and_then(|app| app.desired())
                .is_some_and(|known| known.generation > row.generation)
        };
        if rows.iter().any(went_back) {
            // It was restored under us, and a whole sweep of a large fleet takes minutes.
            self.out.extend(self.apps.keys().cloned().map(Action::Read));
        }
        for Generation { app, generation, deleted } in rows {
            let is_stale = match self.apps.get_mut(&app) {
                Some(known) => {
                    known.is_attested = true;
                    known.desired().is_none_or(|desired| desired.generation != generation)
                }
                None => !deleted,
            };
            if is_stale {
                self.out.push(Action::Read(app));
            }
        }
    }

    /// Only a restore takes a row away.
    pub(crate) fn on_swept_all(&mut self) {
        for (id, app) in &mut self.apps {
            if !std::mem::take(&mut app.is_attested) && app.desired().is_some() {
                self.out.push(Action::Read(id.clone()));
            }
        }
    }

    pub(crate) fn on_stored(&mut self, now: Time, id: AppId, mut stored: Stored) {
        if let Stored::Here(Desired { owner, .. }) = &mut stored {
            self.owners.insert(owner.clone());
            owner.clone_from(self.owners.get(owner).expect("it was just put there"));
        }
        let leading = self.leading(now).is_some();
        let app = self.apps.entry(id.clone()).or_default();
        self.totals.remove(app);
        let before = app.stored.replace(stored);
        app.is_attested = true;
        self.totals.add(app);
        let old = before.as_ref().and_then(Stored::desired);
        let new = app.desired().cloned();
        if let Some(ahead) = app.ahead.as_mut().filter(|ahead| ahead.is_reading) {
            (ahead.reads, ahead.is_reading) = (ahead.reads.saturating_add(1), false);
        }
        let went_back = old.filter(|old| {
            app.stored != Some(Stored::Elsewhere)
                && new.as_ref().is_none_or(|new| new.revision < old.revision)
        });
        if let Some(old) = went_back {
            app.fall_behind(old.revision, old.version.as_ref().and_then(|it| it.release()));
        }
        let is_behind = new.as_ref().filter(|new| new.is_behind);
        is_behind.into_iter().for_each(|new| app.stay_behind(new.revision));
        let goes_forward = went_back.is_none() && is_behind.is_none();
        if let Some(version) = new.as_ref().and_then(|new| new.version.as_ref()) {
            // Instances heard before the app was read each brought a copy of this text.
            let current = app.instances.iter_mut().filter(|instance| instance.version == *version);
            current.for_each(|instance| instance.version = version.clone());
        }
        let is_paused = self.paused || new.as_ref().is_some_and(|new| new.paused);
        let change = Change { now, old, new: new.as_ref(), is_paused };
        for index in change.carry_slots_over(app) {
            if leading {
                self.out.push(Action::SaveSlot(id.clone(), index, None));
            } else {
                self.voided.insert((id.clone(), index));
            }
        }
        change.carry_rollout_over(app, leading && self.loaded && goes_forward);
        change.outdate_stops(app);
        if self.loaded && goes_forward {
            change.owe_starts(app);
        }
        if change.is_retry() && old.is_some() && leading {
            let restarted = app
                .instances
                .iter()
                .filter(|it| it.has(|it| it.restarts > 0 || it.restart_in.is_some()));
            for agent in restarted.filter_map(|it| it.agent.clone()).collect::<BTreeSet<_>>() {
                let app =
                    Updated { droplet: id.clone(), cc_partition: self.config.partition.clone() };
                self.out.push(Action::Publish(Message::ToAgent(agent, ToAgent::Forgive(app))));
            }
        }
        self.claim_records(now, &id);
        self.dirty.insert(id);
    }
}
