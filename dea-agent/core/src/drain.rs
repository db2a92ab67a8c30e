//! Having instances replaced elsewhere: all of them in a drain, or a few in a rebalance.
//!
//! The agent only reports them as evacuating. The manager stops each once its replacement is ready,
//! and the agent stops one itself only when a drain is out of time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use upkeep_model::{Departure, Happening, InstanceId, Span, Time, restart::When};
use upkeep_protocol::{Departures, Drain, DrainProgress, Evacuate, ExitReason, Occupant};

use crate::{Action, Agent, Instance, Mode, Timer, instance::Stopping};

const CHECKPOINT_PERIOD: Span = Span::secs(5);
/// Covers a move to another NATS node, and the 5 s between a full agent's advertisements.
const PEER_PATIENCE: Span = Span::secs(7);
/// A leader speaks every 10 s.
const LEADER_PATIENCE: Span = Span::secs(15);

/// What outlasts a restart. It holds the time left and no time of day, because the wall clock may
/// step between two runs. So time counts only while the agent runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plans {
    /// An operator's.
    drain: Option<DrainProgress>,
    cut_off: Vec<Occupant>,
    moves: BTreeMap<InstanceId, Span>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    /// Of an operator's drain, after which the agent stays.
    Drain,
    /// Of a signal's drain, after which it exits.
    Exit,
    /// While its host shuts down: no other agent has been heard that stays.
    Peers,
    /// The same: no manager has led.
    Leader,
    Move(InstanceId),
    Checkpoint,
}

impl Agent {
    fn set_deadline(&mut self, deadline: Deadline, at: Option<Time>) {
        self.timers.set(&Timer::Drain(deadline), at);
    }

    fn deadline(&self, deadline: Deadline) -> Option<Time> {
        self.timers.rank(&Timer::Drain(deadline))
    }

    pub(crate) fn resume_plans(&mut self, now: Time) {
        let Plans { drain, moves, .. } = self.identity.plans.clone();
        if let Some(DrainProgress::Remaining(span)) = drain {
            self.set_deadline(Deadline::Drain, Some(now + span));
        }
        for (id, span) in moves {
            self.set_deadline(Deadline::Move(id), Some(now + span));
        }
        self.plan_checkpoint(now);
    }

    fn save_plans(&mut self, now: Time) {
        let left = |deadline| self.timers.rank(&Timer::Drain(deadline)).map(|at| at.since(now));
        let plans = &mut self.identity.plans;
        if let Some(DrainProgress::Remaining(span)) = &mut plans.drain {
            *span = left(Deadline::Drain).unwrap_or_default();
        }
        for (id, span) in &mut plans.moves {
            *span = left(Deadline::Move(id.clone())).unwrap_or_default();
        }
        self.out.push(Action::SaveIdentity(self.identity.clone()));
        self.plan_checkpoint(now);
    }

    fn plan_checkpoint(&mut self, now: Time) {
        let counts_down = self.deadline(Deadline::Drain).is_some() || self.moves() > 0;
        self.set_deadline(Deadline::Checkpoint, counts_down.then_some(now + CHECKPOINT_PERIOD));
    }

    /// Makes a change, and tells everyone of what follows from it.
    fn replan(&mut self, now: Time, change: impl FnOnce(&mut Agent)) {
        let before = self.ids_where(|instance| self.is_evacuating(instance));
        change(self);
        self.save_plans(now);
        self.advertise(now);
        for id in self.ids_where(|it| it.is_live() && it.stopping.is_none()) {
            match (before.binary_search(&id).is_ok(), self.is_evacuating(&self.instances[&id])) {
                (false, true) => self.publish_exit(&id, ExitReason::DeaEvacuation, None),
                (true, false) => self.report_change(now, &id),
                _ => {}
            }
        }
    }

    pub(crate) fn on_drain(&mut self, now: Time, Drain { deadline }: Drain) {
        self.replan(now, |agent| {
            let under_way = agent.deadline(Deadline::Drain);
            let plans = &mut agent.identity.plans;
            match plans.drain {
                Some(DrainProgress::Done) => return plans.cut_off.clear(),
                Some(_) if deadline.is_none() || under_way.is_none() => return,
                _ => {}
            }
            let span = deadline.unwrap_or(Drain::USUAL_DEADLINE);
            plans.drain = Some(DrainProgress::Remaining(span));
            agent.set_deadline(Deadline::Drain, Some(now + span));
        });
        self.review_plans(now);
    }

    pub(crate) fn on_undrain(&mut self, now: Time) {
        self.replan(now, |agent| {
            agent.identity.plans.drain = None;
            agent.identity.plans.cut_off.clear();
            agent.set_deadline(Deadline::Drain, None);
        });
    }

    /// A repeat does not put the end of a move off.
    pub(crate) fn on_evacuate(&mut self, now: Time, Evacuate { instances, patience }: Evacuate) {
        self.replan(now, |agent| {
            for id in instances {
                let can_move = agent.instance(&id).is_some_and(|it| it.is_live() && !it.finishes());
                if can_move && !agent.identity.plans.moves.contains_key(&id) {
                    agent.identity.plans.moves.insert(id.clone(), patience);
                    agent.set_deadline(Deadline::Move(id), Some(now + patience));
                }
            }
        });
    }

    pub(crate) fn drain_and_exit(&mut self, now: Time, within: Span) {
        if self.mode == Mode::Serving {
            self.set_deadline(Deadline::Exit, Some(now + within));
            self.replan(now, |agent| agent.mode = Mode::Draining);
        } else if self.deadline(Deadline::Exit) > Some(now + within) {
            self.set_deadline(Deadline::Exit, Some(now + within));
        }
    }

    pub(crate) fn vacate(&mut self, now: Time) {
        self.drain_and_exit(now, self.config.shutdown_deadline);
        if self.mode == Mode::Draining && !self.is_vacating() {
            self.set_deadline(Deadline::Peers, Some(now + PEER_PATIENCE));
            self.set_deadline(Deadline::Leader, Some(now + LEADER_PATIENCE));
        }
    }

    fn is_vacating(&self) -> bool {
        self.deadline(Deadline::Peers).is_some()
    }

    pub(crate) fn on_peer_heard(&mut self, now: Time) {
        if self.is_vacating() {
            self.set_deadline(Deadline::Peers, Some(now + PEER_PATIENCE));
        }
    }

    pub(crate) fn on_leader_heard(&mut self, now: Time) {
        if self.is_vacating() {
            self.set_deadline(Deadline::Leader, Some(now + LEADER_PATIENCE));
        }
    }

    pub(crate) fn on_drain_deadline(&mut self, now: Time, deadline: Deadline) {
        match deadline {
            Deadline::Checkpoint => self.save_plans(now),
            Deadline::Move(id) => {
                let stays = |it: &Instance| it.is_live() && it.stopping.is_none();
                if self.instance(&id).is_some_and(stays) && !self.is_draining() {
                    self.note(now, &id, Happening::MoveCalledOff);
                }
                self.replan(now, |agent| _ = agent.identity.plans.moves.remove(&id));
            }
            Deadline::Drain => {
                let cut_off = self.cut_off(now, Happening::CutOff { hopeless: false });
                self.identity.plans.cut_off.extend(cut_off);
                self.save_plans(now);
            }
            Deadline::Exit | Deadline::Peers | Deadline::Leader => {
                self.cut_off(now, Happening::CutOff { hopeless: deadline != Deadline::Exit });
                self.shut_down(now);
            }
        }
    }

    fn cut_off(&mut self, now: Time, what: Happening) -> Vec<Occupant> {
        let mut stopped = Vec::new();
        for id in self.ids_where(|it| it.is_here() && it.stopping.is_none()) {
            // Ending one can reap the remains of another.
            let Some(instance) = self.instance(&id) else { continue };
            stopped.push(instance.as_occupant(Departure::CutOff));
            self.note(now, &id, what.clone());
            if self.instances[&id].is_live() {
                self.stop(now, &id, Stopping { reason: ExitReason::DeaShutdown, exit: None });
            } else {
                self.call_off_fallback(&id);
                self.changed(now, &id);
            }
        }
        stopped
    }

    /// Closes the plans whose instances have gone.
    pub(crate) fn review_plans(&mut self, now: Time) {
        let plans = &self.identity.plans;
        let has_gone = |id: &&InstanceId| !self.instance(id).is_some_and(Instance::is_live);
        let moved = Vec::from_iter(plans.moves.keys().filter(has_gone).cloned());
        let is_drained = matches!(plans.drain, Some(DrainProgress::Remaining(_)))
            && !self.instances().any(Instance::is_here);
        if is_drained {
            self.identity.plans.drain = Some(DrainProgress::Done);
            self.set_deadline(Deadline::Drain, None);
        }
        for id in &moved {
            self.identity.plans.moves.remove(id);
            self.set_deadline(Deadline::Move(id.clone()), None);
        }
        if is_drained || !moved.is_empty() {
            self.save_plans(now);
            self.advertise(now);
        }
    }

    /// It takes no placements.
    pub fn is_leaving(&self) -> bool {
        self.mode != Mode::Serving || self.identity.plans.drain.is_some()
    }

    /// What is here may still stay for a while, and so be restarted here.
    pub(crate) fn is_draining(&self) -> bool {
        let is_out_of_time =
            self.identity.plans.drain.is_some() && self.deadline(Deadline::Drain).is_none();
        self.is_leaving() && self.mode != Mode::ShuttingDown && !is_out_of_time
    }

    pub(crate) fn moves(&self) -> u32 {
        self.identity.plans.moves.len() as u32
    }

    pub fn is_evacuating(&self, instance: &Instance) -> bool {
        self.departure(instance) == Departure::Evacuating
    }

    fn departure(&self, instance: &Instance) -> Departure {
        // The manager would stop it at once if it were evacuating and had never been ready.
        let is_restarting = !instance.has_served && instance.history.failures() > 0;
        match () {
            _ if instance.stopping.is_some() => Departure::Stopping,
            _ if !instance.is_live() => Departure::Restarting,
            _ if self.identity.plans.moves.contains_key(&instance.id) => Departure::Evacuating,
            _ if !self.is_leaving() => Departure::Stays,
            _ if is_restarting => Departure::Restarting,
            _ if instance.finishes() => Departure::Finishing,
            _ => Departure::Evacuating,
        }
    }

    pub(crate) fn drain_progress(&self) -> Option<DrainProgress> {
        let deadlines = [Deadline::Drain, Deadline::Exit].map(|it| self.deadline(it));
        match deadlines.into_iter().flatten().min() {
            Some(at) => Some(DrainProgress::Remaining(at.since(self.advertised_at))),
            None => self.identity.plans.drain,
        }
    }

    pub(crate) fn departures(&self, now: Time) -> Departures {
        let cut_off = &self.identity.plans.cut_off;
        let here = self
            .instances()
            .filter(|it| it.is_here() && cut_off.iter().all(|stopped| stopped.instance != it.id));
        let here = here.map(|it| it.as_occupant(self.departure(it)));
        Departures {
            drain: self.drain_progress().map(|progress| match progress {
                DrainProgress::Remaining(span) => {
                    DrainProgress::Remaining(span - now.since(self.advertised_at))
                }
                done => done,
            }),
            exits: self.mode != Mode::Serving,
            instances: here.chain(cut_off.iter().cloned()).collect(),
        }
    }
}

impl Instance {
    fn finishes(&self) -> bool {
        self.job.release.restart.when != When::Always
    }

    /// It runs, or is about to run again.
    fn is_here(&self) -> bool {
        self.remains().is_none_or(|remains| remains.restart_at.is_some())
    }

    fn as_occupant(&self, departure: Departure) -> Occupant {
        let (droplet, name, index) = (self.job.app.clone(), self.job.name.clone(), self.job.index);
        Occupant { droplet, name, index, instance: self.id.clone(), departure }
    }
}
