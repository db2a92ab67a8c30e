//! Instances that have ended: lost or stopped.

use upkeep_model::{Desired, Happening, Index, Penalty, StartReason, Time, Wait};

use super::{Pass, Slots};
use crate::{
    app::{Instance, Life, Slot, Tracked, at_index, keeper},
    mentions::Mention,
};

impl Pass<'_> {
    /// A baseline heartbeat is never a complete list, so each instance expires by itself.
    pub(super) fn expire_unmentioned(&mut self, app: &mut Tracked) {
        let limit =
            app.desired().and_then(Desired::droplet_lost).unwrap_or(self.config.droplet_lost);
        app.instances.retain_mut(|instance| match instance.mention().map(Mention::at) {
            Some(heard) if self.is_silent_for(Some(heard), limit) => {
                let was_alive = instance.is_alive();
                instance.mention_alone(heard);
                instance
                    .depart(StartReason::InstanceSilent { silent: self.now.since(heard) }, None);
                was_alive
            }
            _ => true,
        });
    }

    pub(super) fn settle_departures(
        &mut self,
        instances: &mut Vec<Instance>,
        slots: &mut Slots,
        desired: Option<&Desired>,
    ) {
        for instance in instances.iter() {
            let Life::Gone(departure) = &instance.life else { continue };
            if let Some(exit) = departure.exit.clone() {
                self.record_about(instance, Happening::Stopped { exit });
            }
            // It may have gone while we were deaf, and been replaced where we have yet to look.
            let is_old_news = departure.why == StartReason::InstanceGone
                && !self.hearing.has_listened_for(self.now, self.config.agent_timeout);
            // Where an earlier release would make way, the start has to keep the pace.
            let copies = at_index(instances, instance.index);
            let is_owed = |desired: &&Desired| {
                leaves_a_gap(instance, instances, desired)
                    && !is_old_news
                    && !copies.iter().any(|it| it.would_make_way(desired))
            };
            let Some(desired) = desired.filter(is_owed) else { continue };
            let slot = slots.entry(instance.index).or_default();
            if slot.need.is_none() {
                let need = slot.owe(self.now, departure.why.clone());
                if matches!(need.why, StartReason::AgentLost { .. } | StartReason::AgentShutdown) {
                    need.avoid.extend(instance.agent.clone());
                }
                if let StartReason::AgentLost { silent, .. } = departure.why {
                    self.wait_for_agent(instance.index, slot, desired, self.now - silent);
                }
            }
        }
        instances.retain(|instance| !matches!(instance.life, Life::Gone(_)));
    }

    /// For an app that would rather wait for a silent agent than start elsewhere.
    pub(super) fn wait_for_agent(
        &mut self,
        index: Index,
        slot: &mut Slot,
        desired: &Desired,
        heard: Time,
    ) {
        let Some(until) =
            desired.replace_after().map(|wait| heard + wait).filter(|&at| self.now < at)
        else {
            return;
        };
        slot.penalise(Penalty::AgentAway(until));
        self.save(index, slot, desired);
        let agent = slot.need.as_ref().and_then(|need| need.avoid.last().cloned());
        self.record(Happening::Waiting {
            indices: 1,
            why: Wait::AgentAway { agent, remaining: until.since(self.now) },
        });
    }
}

pub(super) fn leaves_a_gap(ended: &Instance, all: &[Instance], desired: &Desired) -> bool {
    ended.is_current(desired) && keeper(at_index(all, ended.index), desired).is_none()
}
