//! One process's way through its hooks to its end, and back by a restart in place.

use std::sync::Arc;

use rand::RngExt;
use upkeep_model::{
    AppId, Exit, Happening, Next, Phase, Readiness, Release, Span, Time,
    check::{Hook, Monitor, Reading},
    restart::{Decision, Ending, History, Level},
};

use crate::{
    Action, Agent, Errand, Instance, Purpose, Stage, Task, TaskId, Timer,
    task::{Run, Step},
};

impl Agent {
    pub(crate) fn task_mut(&mut self, id: &TaskId) -> Option<(&mut Task, Arc<Release>)> {
        let instance = self.instances.get_mut(&id.instance)?;
        Some((instance.tasks.get_mut(id.process)?, instance.job.release.clone()))
    }

    pub(crate) fn run_mut(&mut self, id: &TaskId) -> Option<(&mut Run, Arc<Release>)> {
        match self.task_mut(id)? {
            (Task { stage: Stage::Alive(run), .. }, release) => Some((run, release)),
            _ => None,
        }
    }

    pub(crate) fn send_on(&mut self, id: &TaskId, purpose: Purpose) {
        let restarts = self.instances[&id.instance].tasks[id.process].restarts;
        self.out.push(Action::Run(Errand { task: id.clone(), restarts, purpose }));
    }

    pub(crate) fn recover_task(&mut self, now: Time, id: &TaskId) {
        if let Some((Task { stage: Stage::Waiting { since, .. }, .. }, _)) = self.task_mut(id) {
            *since = now.min(*since);
            self.schedule(now, id);
        }
    }

    pub(crate) fn on_alive(&mut self, now: Time, id: &TaskId, pid: u32) {
        let is_stopping = self.instance(&id.instance).is_some_and(|it| it.stopping.is_some());
        let Some((task, release)) = self.task_mut(id) else { return };
        let process = &release.processes[id.process];
        match &task.stage {
            // Adopted. A hook that the last agent may have been cut off in runs again.
            Stage::Alive(run) => {
                let step = match run.step {
                    Step::PreStop { grace, .. } => Step::PreStop { since: now, grace },
                    other => other,
                };
                self.enter(now, id, step);
                if is_stopping {
                    self.wind_down(now, &id.instance);
                }
            }
            Stage::Launching => {
                let awaits_port = process.readiness != Readiness::Started;
                let monitor = Monitor::new(&process.checks, awaits_port, now);
                let step = match process.post_start {
                    // The launch won the race with the stop.
                    _ if is_stopping => Step::Signalled { grace: process.stop_grace },
                    Some(_) => Step::PostStart,
                    None => Step::Serving,
                };
                let run = Run {
                    pid,
                    step,
                    monitor,
                    cause: None,
                    deadline: None,
                    plea: None,
                    sample: None,
                    elsewhere: Vec::new(),
                };
                task.stage = Stage::Alive(Box::new(run));
                self.enter(now, id, step);
                // Its pid is news in any case.
                if !self.review(now, &id.instance) && !is_stopping {
                    self.changed(now, &id.instance);
                }
            }
            Stage::Waiting { .. } | Stage::Over => {}
        }
    }

    fn enter(&mut self, now: Time, id: &TaskId, step: Step) {
        let Some((run, release)) = self.run_mut(id) else { return };
        let process = &release.processes[id.process];
        let time_of = |hook: &Option<Hook>| hook.as_ref().map_or(Span::ZERO, |hook| hook.time);
        let (time, purpose) = match (step, process.readiness) {
            (Step::PostStart, _) => (Some(time_of(&process.post_start)), Some(Purpose::PostStart)),
            (Step::Serving, Readiness::PortOpen { within }) if run.monitor.awaits_port() => {
                (Some(within), Some(Purpose::OpenPort))
            }
            (Step::PreStop { grace, .. }, _) => {
                (Some(time_of(&process.pre_stop).min(grace)), Some(Purpose::PreStop))
            }
            (Step::Signalled { grace }, _) => (Some(grace), None),
            (Step::Serving | Step::Killed, _) => (None, None),
        };
        (run.step, run.deadline, run.plea) = (step, time.map(|time| now + time), None);
        match step {
            Step::Serving => run.monitor.watch_from(&process.checks, now),
            Step::Signalled { .. } => self.out.push(Action::Terminate(id.clone())),
            Step::Killed => self.out.push(Action::Kill(id.clone())),
            Step::PostStart | Step::PreStop { .. } => {}
        }
        // A hook that only sleeps is no more than its deadline.
        let has_work = |it: &Purpose| *it == Purpose::OpenPort || it.probe(process).is_some();
        purpose.filter(has_work).into_iter().for_each(|purpose| self.send_on(id, purpose));
        self.schedule(now, id);
    }

    pub(crate) fn schedule(&mut self, now: Time, id: &TaskId) {
        let instance = &self.instances[&id.instance];
        let (task, checks) =
            (&instance.tasks[id.process], &instance.job.release.processes[id.process].checks);
        let deadlines = [
            task.restart_at(),
            task.run().and_then(|run| run.deadline),
            task.serving().and_then(|run| run.monitor.next_deadline(checks, now)),
            task.serving().and_then(|run| Some(run.plea?.until)),
        ];
        self.timers.set(&Timer::Task(id.clone()), deadlines.into_iter().flatten().min());
    }

    pub(crate) fn on_task_deadline(&mut self, now: Time, id: &TaskId) {
        let Some((task, _)) = self.task_mut(id) else { return };
        if task.restart_at().is_some() {
            (task.stage, task.restarts) = (Stage::Launching, task.restarts.saturating_add(1));
            return self
                .out
                .extend([Action::Save(id.instance.clone()), Action::Launch(id.clone())]);
        }
        let Some(run) = task.run() else { return };
        match (run.step, run.deadline.is_some_and(|at| at <= now)) {
            (Step::Serving, true) => self.on_never_ready(now, id),
            (Step::Serving, false) => self.follow_checks(now, id),
            (Step::Signalled { .. }, _) => self.enter(now, id, Step::Killed),
            (Step::PostStart | Step::PreStop { .. }, _) => {
                self.out.push(Action::Abandon(id.clone()));
                self.on_hook_over(now, id, &Reading::TimedOut(String::new()));
            }
            (Step::Killed, _) => {}
        }
    }

    pub(crate) fn on_ran(&mut self, now: Time, errand: &Errand, reading: &Reading) {
        let id = &errand.task;
        let task = self.task_mut(id).filter(|(task, _)| task.restarts == errand.restarts);
        let Some(step) = task.and_then(|(task, _)| Some(task.run()?.step)) else { return };
        match (errand.purpose, step) {
            // The agent could not look, so the time to open it starts afresh.
            (Purpose::OpenPort, Step::Serving) if matches!(reading, Reading::Unknown(_)) => {
                self.enter(now, id, step);
            }
            (Purpose::OpenPort, Step::Serving) => self.on_port_open(now, id),
            (Purpose::Check(position), Step::Serving) => self.on_result(now, id, position, reading),
            (Purpose::PostStart, Step::PostStart) | (Purpose::PreStop, Step::PreStop { .. }) => {
                self.on_hook_over(now, id, reading);
            }
            _ => {}
        }
    }

    fn on_hook_over(&mut self, now: Time, id: &TaskId, reading: &Reading) {
        let Some((run, release)) = self.run_mut(id) else { return };
        let (process, step) = (&release.processes[id.process], run.step);
        let failure = |hook: &Option<Hook>| hook.as_ref()?.failure(reading);
        if let Step::PreStop { since, grace } = step {
            if let Some(error) = failure(&process.pre_stop) {
                self.note(now, &id.instance, Happening::PreStopFailed { error });
            }
            self.enter(
                now,
                id,
                Step::Signalled { grace: Hook::grace_left(grace, now.since(since)) },
            );
            return self.out.push(Action::Save(id.instance.clone()));
        }
        match (failure(&process.post_start), reading) {
            (Some(error), Reading::Unknown(_)) => {
                self.end_task(now, id, Some(Exit::Platform { error }), None)
            }
            (Some(error), _) => self.end_task(now, id, Some(Exit::HookFailed { error }), None),
            (None, _) => {
                self.enter(now, id, Step::Serving);
                self.out.push(Action::Save(id.instance.clone()));
                self.review(now, &id.instance);
            }
        }
    }

    /// Stops the process in good order: out of routing, the pre-stop hook, the signal, SIGKILL.
    pub(crate) fn end_task(
        &mut self,
        now: Time,
        id: &TaskId,
        cause: Option<Exit>,
        grace: Option<Span>,
    ) {
        let Some((task, release)) = self.task_mut(id) else { return };
        let process = &release.processes[id.process];
        let grace = grace.unwrap_or(process.stop_grace);
        match &task.stage {
            Stage::Launching => self.out.push(Action::Terminate(id.clone())),
            Stage::Waiting { .. } => {
                task.stage = Stage::Over;
                self.schedule(now, id);
            }
            Stage::Alive(run) if matches!(run.step, Step::PostStart | Step::Serving) => {
                let has_hook = process.pre_stop.is_some() && grace > Span::ZERO;
                let step = if has_hook {
                    Step::PreStop { since: now, grace }
                } else {
                    Step::Signalled { grace }
                };
                self.leave_by(now, id, step, cause);
            }
            Stage::Alive(_) | Stage::Over => {}
        }
    }

    /// With no hook and no grace.
    pub(crate) fn kill_task(&mut self, now: Time, id: &TaskId, cause: Exit) {
        if self.run_mut(id).is_some_and(|(run, _)| run.step != Step::Killed) {
            self.leave_by(now, id, Step::Killed, Some(cause));
        }
    }

    fn leave_by(&mut self, now: Time, id: &TaskId, step: Step, cause: Option<Exit>) {
        let Some((run, _)) = self.run_mut(id) else { return };
        (run.step, run.plea, run.cause) = (step, None, run.cause.take().or(cause));
        self.out.extend([Action::Abandon(id.clone()), Action::Save(id.instance.clone())]);
        self.review(now, &id.instance);
        self.enter(now, id, step);
    }

    pub(crate) fn on_ended(&mut self, now: Time, id: &TaskId, exit: Exit) {
        let Some((task, _)) = self.task_mut(id).filter(|(task, _)| task.is_active()) else {
            return;
        };
        let exit = task.run().and_then(|run| run.cause.clone()).unwrap_or(exit);
        (task.stage, task.last_exit) = (Stage::Over, Some(exit.clone()));
        if self.instances[&id.instance].stopping.is_some() {
            self.wind_down(now, &id.instance);
        } else {
            self.judge_end(now, id, exit);
        }
        if self.instance(&id.instance).is_some() {
            self.schedule(now, id);
            self.out.push(Action::Save(id.instance.clone()));
        }
    }

    fn judge_end(&mut self, now: Time, id: &TaskId, exit: Exit) {
        let random = self.rng.random();
        let Some((task, release)) = self.task_mut(id) else { return };
        let follows_main = release.processes[id.process].follows_main;
        let ending = Ending { instance: &id.instance, agent: None, exit: &exit };
        let policy =
            if follows_main { release.restart.of_follower() } else { release.restart.clone() };
        let decision = policy.judge(Level::InPlace, &mut task.history, ending, now, random);
        let next = match decision {
            Decision::RestartHere(at) => {
                task.stage = Stage::Waiting { since: now, pause: at.since(now) };
                Some(Next::InPlace { failures: task.history.failures(), after: at.since(now) })
            }
            Decision::Complete => None,
            Decision::Fail => Some(Next::Fail),
            _ => return self.give_up(now, &id.instance, attributed(&release, id.process, exit)),
        };
        let instance = &self.instances[&id.instance];
        if let Some(outcome) = instance.outcome() {
            return self.give_up(now, &id.instance, outcome);
        }
        let (version, exit) =
            (instance.job.version.clone(), attributed(&release, id.process, exit));
        match next {
            Some(next) => self.note(now, &id.instance, Happening::Crashed { version, exit, next }),
            None if id.process > 0 => self.note(now, &id.instance, Happening::Finished { exit }),
            // It has not succeeded until the others have too.
            None => {}
        }
        self.review(now, &id.instance);
    }

    pub(crate) fn forgive(&mut self, now: Time, app: &AppId) {
        for id in self.ids_where(|instance| instance.job.app == *app) {
            let Some(instance) = self.instances.get_mut(&id) else { continue };
            instance.history = History::default();
            for task in &mut instance.tasks {
                task.history = History::beginning(now);
                if let Stage::Waiting { pause, .. } = &mut task.stage {
                    *pause = Span::ZERO;
                }
            }
            for process in 0..instance.tasks.len() {
                self.schedule(now, &self.instances[&id].task_id(process));
            }
            self.out.push(Action::Save(id));
        }
    }
}

impl Instance {
    /// How its work has come out, once nothing of it is left to do.
    fn outcome(&self) -> Option<Exit> {
        let leaders =
            self.processes().enumerate().filter(|(_, (process, _))| !process.follows_main);
        let progress = leaders.clone().map(|(_, (_, task))| task.progress());
        if matches!(
            Phase::of(self.job.release.restart.when, progress),
            Phase::Pending | Phase::Running
        ) {
            return None;
        }
        let exits = leaders.filter_map(|(n, (_, task))| Some((n, task.last_exit.clone()?)));
        let (process, exit) = exits.min_by_key(|(_, exit)| exit.is_success())?;
        Some(attributed(&self.job.release, process, exit))
    }
}

/// Says which process it was, unless it was the main one or the machine.
pub(crate) fn attributed(release: &Release, process: usize, exit: Exit) -> Exit {
    if process == 0 || exit.is_platform_fault() {
        return exit;
    }
    Exit::Sidecar { name: release.processes[process].name.clone(), exit: Box::new(exit) }
}
