//! Runs a process's checks, and derives from all its processes whether an instance is ready.

use std::net::SocketAddr;

use upkeep_model::{
    Effect, Exit, Happening, InstanceId, Process, Readiness, Span, Time, TokenBucket,
    check::{Grade, News, Reading, Role},
    excerpt, list,
    spec::Port,
};
use upkeep_protocol::{Condition, Message};

use crate::{Action, Agent, Errand, Instance, Phase, Purpose, Stage, Task, TaskId, task::Step};

/// A check whose output is never the same twice is reported no more often than this.
const REWORDING_GAP: Span = Span::secs(1);
const REMARKS_PER_SECOND: u32 = 1;
const REMARKS_AT_ONCE: u32 = 20;

impl Agent {
    pub(crate) fn on_port_open(&mut self, now: Time, id: &TaskId) {
        let Some((run, release)) = self.run_mut(id) else { return };
        run.monitor.port_opened(&release.processes[id.process].checks, now);
        run.deadline = None;
        run.elsewhere.clear();
        if !self.review(now, &id.instance) {
            self.out.push(Action::Save(id.instance.clone()));
        }
        self.schedule(now, id);
    }

    pub(crate) fn on_listening(&mut self, now: Time, errand: &Errand, on: Vec<SocketAddr>) {
        let TaskId { instance, process } = &errand.task;
        let task = self.instances.get(instance).and_then(|it| it.tasks.get(*process));
        if task.is_some_and(|task| task.restarts == errand.restarts)
            && let Some((run, _)) = self.run_mut(&errand.task)
        {
            run.elsewhere = on;
            self.review(now, instance);
        }
    }

    pub(crate) fn on_never_ready(&mut self, now: Time, id: &TaskId) {
        let instance = &self.instances[&id.instance];
        let process = &instance.job.release.processes[id.process];
        let Readiness::PortOpen { within: after } = process.readiness else { return };
        let port = instance.port_number(process, &Port::Own).unwrap_or_default();
        let run = instance.tasks[id.process].run();
        let elsewhere = run.map(|run| run.elsewhere.clone()).unwrap_or_default();
        self.end_task(now, id, Some(Exit::NeverReady { port, after, elsewhere }), None);
    }

    pub(crate) fn follow_checks(&mut self, now: Time, id: &TaskId) {
        self.consider_kill(now, id);
        while let Some((run, _)) = self.run_mut(id).filter(|(run, _)| run.step == Step::Serving)
            && let Some(position) = run.monitor.take_due(now)
        {
            self.send_on(id, Purpose::Check(position));
        }
        self.schedule(now, id);
    }

    pub(crate) fn on_result(&mut self, now: Time, id: &TaskId, position: usize, reading: &Reading) {
        let was_routed = self.instances[&id.instance].is_routed();
        let Some((run, release)) = self.run_mut(id) else { return };
        let checks = &release.processes[id.process].checks;
        let news = run.monitor.record(checks, position, now, reading);
        if let News::Status(grade) = news {
            let finding = run.monitor.finding(checks, position);
            let effect = match (grade, finding.role) {
                (Grade::Fail, Role::Readiness) if was_routed => Some(Effect::Unrouted),
                (Grade::Warn, _) => Some(Effect::None),
                _ => None,
            };
            if let Some(effect) = effect {
                let sidecar = (id.process > 0).then(|| release.processes[id.process].name.clone());
                self.remark(now, &id.instance, Happening::Checked { sidecar, finding, effect });
            }
            self.out.push(Action::Save(id.instance.clone()));
        }
        self.follow_checks(now, id);
        if news != News::Nothing {
            self.review(now, &id.instance);
        }
    }

    fn remark(&mut self, now: Time, id: &InstanceId, what: Happening) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        let fresh = || Box::new(TokenBucket::full(REMARKS_PER_SECOND, REMARKS_AT_ONCE, now));
        if instance.remarks.get_or_insert_with(fresh).take(now, 1) == 1 {
            self.note(now, id, what);
        }
    }

    /// Brings routing, and what the manager knows, in line with the instance's processes. Says
    /// whether there was anything to tell.
    pub(crate) fn review(&mut self, now: Time, id: &InstanceId) -> bool {
        let instance = self.instances.get_mut(id);
        let Some(instance) = instance.filter(|it| it.is_live() && it.stopping.is_none()) else {
            return false;
        };
        let (was_ready, is_ready) = (instance.phase == Phase::Ready, instance.is_ready());
        if is_ready && instance.is_proven() {
            instance.mending_since = None;
        }
        if was_ready == is_ready {
            let is_news = instance.has_news(now);
            if is_news {
                self.changed(now, id);
            }
            return is_news;
        }
        (instance.phase, instance.since) =
            (if is_ready { Phase::Ready } else { Phase::Unready }, now);
        if is_ready {
            if std::mem::replace(&mut instance.has_served, true) {
                self.remark(now, id, Happening::ReadyAgain);
            }
            self.changed(now, id);
            self.route(id, Message::Register);
        } else {
            self.route(id, Message::Unregister);
            self.changed(now, id);
        }
        true
    }
}

impl Instance {
    /// A sidecar that has done its work holds nothing up.
    fn is_ready(&self) -> bool {
        let is_ready = |(n, (process, task)): (usize, (&Process, &Task))| match task.serving() {
            Some(run) => run.monitor.is_ready(&process.checks),
            None => {
                n > 0
                    && task.stage == Stage::Over
                    && task.last_exit.as_ref().is_some_and(Exit::is_success)
            }
        };
        !self.tasks.is_empty() && self.processes().enumerate().all(is_ready)
    }

    fn is_proven(&self) -> bool {
        self.processes().all(|(process, task)| {
            task.run().is_none_or(|run| run.monitor.is_proven(&process.checks))
        })
    }

    pub(crate) fn condition(&self, now: Time) -> Option<Condition> {
        let condition = Condition {
            restarts: self.tasks.iter().map(|task| task.restarts).fold(0, u32::saturating_add),
            restart_in: self
                .tasks
                .iter()
                .filter_map(Task::restart_at)
                .max()
                .map(|at| at.since(now)),
            uncleared: self.uncleared,
            lapsed: self.has_served && self.phase == Phase::Unready,
            misdirected: self
                .tasks
                .iter()
                .filter_map(Task::serving)
                .any(|run| !run.elsewhere.is_empty()),
            unproven: !self.is_proven(),
            condemned: self
                .tasks
                .iter()
                .any(|task| task.serving().is_some_and(|run| run.plea.is_some())),
            mending: self.mending_since.is_some(),
            concern: self.concern(),
        };
        (self.is_live() && condition != Condition::default()).then_some(condition)
    }

    fn concern(&self) -> Option<String> {
        if let Some(withdrawal) = &self.withdrawal {
            return Some(excerpt(&withdrawal.concern()));
        }
        let concerns = self.processes().enumerate().filter_map(|(n, (process, task))| {
            let text = match &task.stage {
                Stage::Alive(run) => match (run.step, &run.cause) {
                    (_, Some(cause)) => cause.to_string(),
                    (Step::PostStart, _) => "its post-start hook is running".into(),
                    (Step::PreStop { .. }, _) => "its pre-stop hook is running".into(),
                    (Step::Serving, _) if !run.elsewhere.is_empty() => format!(
                        "it listens on {}, and not on $PORT ({})",
                        list(&run.elsewhere),
                        self.port_number(process, &Port::Own)?
                    ),
                    (Step::Serving, _) => run.monitor.concern(&process.checks)?.to_string(),
                    _ => return None,
                },
                Stage::Waiting { .. } => task.last_exit.as_ref()?.to_string(),
                Stage::Over => {
                    task.last_exit.as_ref().filter(|exit| !exit.is_success())?.to_string()
                }
                Stage::Launching => return None,
            };
            Some(if n == 0 { text } else { format!("sidecar {}: {text}", process.name) })
        });
        concerns.map(|text| excerpt(&text)).next()
    }

    fn has_news(&self, now: Time) -> bool {
        let (told, told_at) = self.told.as_deref().cloned().unwrap_or_default();
        let condition = self.condition(now).unwrap_or_default();
        let gist = |it: &Condition| Condition {
            restart_in: it.restart_in.map(|_| Span::ZERO),
            concern: it.concern.as_ref().map(|_| String::new()),
            ..*it
        };
        gist(&condition) != gist(&told)
            || condition.concern != told.concern && now.since(told_at) >= REWORDING_GAP
    }
}
