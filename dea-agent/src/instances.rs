//! The live instances' processes. Each has a task that launches or adopts it and sees it end.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs, io,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::{
    sync::{OnceCell, mpsc},
    task::spawn_blocking,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use upkeep_agent_core::{Agent, Errand, Input, Instance, Purpose, TaskId};
use upkeep_containers::Record;
use upkeep_daemon::clock;
use upkeep_model::{Exit, InstanceId, Limits, Release, restart::When};
use upkeep_protocol::Route;
use upkeep_supervisor::{Descendants, Launch, Supervised};

use crate::{
    containers::{self, Container, Holder, Order},
    errands, listeners,
    machine::{Machine, Staged, exit_in, platform_fault},
    port_pool::{Assigned, PortPool},
    ports::{self, Claim},
    sampler::{self, Sampler, Subject},
    state,
};

/// Well short of the silence after which an agent is lost.
const STRAY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Instances {
    shared: Arc<Shared>,
    pub ports: PortPool,
    live: BTreeMap<InstanceId, Live>,
}

struct Shared {
    machine: Arc<Machine>,
    sampler: Sampler,
    inputs: mpsc::UnboundedSender<Input>,
}

struct Live {
    ports: Vec<(u16, Claim)>,
    /// Set once its folder is in place, by whichever of its processes gets there first.
    has_files: Arc<OnceCell<()>>,
    holder: Option<Arc<Holder>>,
    tasks: Vec<Handle>,
}

/// Of a process that is a container. It is set when the core is told that the process is alive.
type Whereabouts = Arc<OnceLock<Box<Record>>>;

#[derive(Default)]
struct Handle {
    process: Arc<OnceLock<Arc<Supervised>>>,
    container: Whereabouts,
    cancel_launch: CancellationToken,
    abandon_errands: CancellationToken,
    /// A command that is a check or hook must be gone before its process's cgroup can be.
    errands: TaskTracker,
}

impl Live {
    fn new(
        machine: &Machine,
        instance: &Instance,
        ports: Vec<(u16, Claim)>,
        has_files: bool,
    ) -> Live {
        Live {
            ports,
            has_files: OnceCell::new_with(has_files.then_some(())).into(),
            holder: machine.containers.holder_for(instance),
            tasks: instance.job.release.processes.iter().map(|_| Handle::default()).collect(),
        }
    }
}

impl Handle {
    /// Resolves when the last of its errands has ended.
    fn retire(self) -> impl Future<Output = ()> {
        self.abandon_errands.cancel();
        self.errands.close();
        async move { self.errands.wait().await }
    }
}

impl Instances {
    pub fn new(
        machine: Arc<Machine>,
        ports: PortPool,
        inputs: mpsc::UnboundedSender<Input>,
    ) -> Instances {
        let sampler = Sampler::spawn(machine.clone(), inputs.clone());
        Instances {
            shared: Arc::new(Shared { machine, sampler, inputs }),
            ports,
            live: BTreeMap::new(),
        }
    }

    /// Tells the core what became of each process of the last run, before it reports any.
    pub fn adopt(&mut self, agent: &mut Agent) -> anyhow::Result<()> {
        let machine = self.shared.machine.clone();
        self.clear_strays(agent)?;
        for instance in agent.live().cloned().collect::<Vec<_>>() {
            let (id, release) = (&instance.id, &instance.job.release);
            let claims = instance
                .ports
                .iter()
                .filter_map(|&port| Some((port, ports::claim(port).ok()?)))
                .collect();
            self.live.insert(
                id.clone(),
                Live::new(&machine, &instance, claims, machine.layout.work_dir(id).exists()),
            );
            for (n, _) in instance.tasks.iter().enumerate().filter(|(_, task)| task.is_active()) {
                let input = self.adopt_task(instance.task_id(n), release.clone())?;
                input.into_iter().for_each(|input| agent.observe(clock::now(), input));
            }
        }
        let ended = agent.instances().filter(|it| it.may_be_known_to_routers() && !it.is_live());
        self.ports.recover(ended.filter_map(|it| it.port()));
        machine.packages.retain(agent);
        machine.secrets.retain(agent);
        machine.secrets.recover(agent);
        machine.confinement.retain(agent);
        Ok(())
    }

    /// `None` for a container that is still starting, which tells of itself later.
    fn adopt_task(&mut self, task: TaskId, release: Arc<Release>) -> io::Result<Option<Input>> {
        let (shared, record_dir) =
            (self.shared.clone(), self.shared.machine.layout.task_dir(&task));
        let Some(process) = Supervised::adopt(&record_dir)?.map(Arc::new) else {
            let exit =
                shared.explain(&task, release.processes[task.process].limits, exit_in(&record_dir));
            tracing::info!(instance = %task.instance, exit = exit.to_string(), "ended while the agent was away");
            return Ok(Some(Input::Ended(task, exit)));
        };
        let record = release.package().is_none().then(|| Record::read(&record_dir)).transpose()?;
        let claim = |it: &Record| shared.machine.containers.claim(it.container.clone());
        let container = record.as_ref().map(claim);
        let pid = match &record {
            Some(record) => record.running.map(|running| running.app_pid),
            None => Some(process.app_pid()),
        };
        tracing::info!(instance = %task.instance, pid, "adopted");
        let running = record.filter(|it| it.running.is_some()).map(Box::new);
        let whereabouts = Arc::new(running.map(OnceLock::from).unwrap_or_default());
        if let Some(handle) = self.handle(&task) {
            handle.process.get_or_init(|| process.clone());
            handle.container = whereabouts.clone();
        }
        let alive = pid.map(|pid| Input::Alive { task: task.clone(), pid });
        tokio::spawn(async move {
            let exit = shared.watch(&task, &release, process, container, &whereabouts).await;
            shared.tell(Input::Ended(task, exit));
        });
        Ok(alive)
    }

    /// A folder with no record is a build, check or hook that was cut short, or what a power cut left.
    fn clear_strays(&self, agent: &Agent) -> io::Result<()> {
        let Machine { layout, scratch, .. } = &*self.shared.machine;
        let known: BTreeSet<_> =
            agent.instances().map(|instance| OsStr::new(instance.id.as_str())).collect();
        let mut dying = Vec::new();
        for entry in fs::read_dir(layout.records())?.chain(fs::read_dir(layout.apps())?).flatten() {
            if !known.contains(&*entry.file_name()) {
                if let Ok(Some(process)) =
                    Supervised::adopt(&layout.records().join(entry.file_name()))
                {
                    process.kill()?;
                    dying.push(process);
                }
                scratch.discard(&entry.path());
            }
        }
        // A check or hook is in its process's cgroup, which cannot be remade or removed until then.
        let deadline = Instant::now() + STRAY_PATIENCE;
        for process in dying {
            let left = deadline.saturating_duration_since(Instant::now()).try_into().ok();
            let _ = poll(&mut [PollFd::new(&process, PollFlags::IN)], left.as_ref());
        }
        Ok(())
    }

    /// Also gives the routes to unregister before the core hears of the ports.
    pub fn assign_ports(
        &mut self,
        agent: &Agent,
        id: InstanceId,
        count: usize,
    ) -> (Vec<Route>, Input) {
        let Some(Assigned { ports: claims, stale }) = self.ports.assign(count) else {
            let fault = platform_fault(&anyhow!("no port in {:?} is free", self.ports.range));
            return (Vec::new(), Input::Ports(id, Err(fault)));
        };
        let numbers = claims.iter().map(|(port, _)| *port).collect();
        let instance = agent.instance(&id).filter(|instance| instance.is_live());
        self.live.extend(
            instance.map(|it| (id.clone(), Live::new(&self.shared.machine, it, claims, false))),
        );
        (stale, Input::Ports(id, Ok(numbers)))
    }

    fn handle(&mut self, id: &TaskId) -> Option<&mut Handle> {
        self.live.get_mut(&id.instance)?.tasks.get_mut(id.process)
    }

    pub fn launch(
        &mut self,
        agent: &Agent,
        id: TaskId,
        saved: impl Future<Output = ()> + Send + 'static,
    ) {
        let (Some(instance), Some(live)) =
            (agent.instance(&id.instance), self.live.get_mut(&id.instance))
        else {
            return;
        };
        let (shared, job, has_files) = (self.shared.clone(), &instance.job, live.has_files.clone());
        let earlier_errands = std::mem::take(&mut live.tasks[id.process]).retire();
        let Handle { process: slot, container, cancel_launch, .. } = &live.tasks[id.process];
        let (whereabouts, holder) = (container.clone(), live.holder.clone());
        let (slot, cancelled, release) = (slot.clone(), cancel_launch.clone(), job.release.clone());
        let (instance, config) = (instance.clone(), agent.config().clone());
        let (machine, task) = (shared.machine.clone(), id.clone());
        // Boxed, so that its memory is given back once the process runs.
        let launched = Box::pin(async move {
            let (job, process) = (&instance.job, &instance.job.release.processes[task.process]);
            let files = has_files.get_or_try_init(|| machine.furnish(&task.instance, job));
            let fetched = async { tokio::try_join!(files, machine.secrets.of(job)) };
            let Some((_, secrets)) = cancelled.run_until_cancelled(fetched).await.transpose()?
            else {
                return Ok(None);
            };
            tokio::join!(saved, earlier_errands);
            ensure!(
                state::is_recorded(&machine.layout.record_dir(&task.instance)),
                "cannot save its record"
            );
            let order = Order {
                instance: &instance,
                process,
                command: process.command.as_ref(),
                env: instance.environment(process, &config, &secrets.values),
                record_dir: machine.layout.task_dir(&task),
                holder: holder.as_deref(),
            };
            let Staged { launch, limits, container } = machine.stage(order).await?;
            let confine = move |machine: &Machine, launch: &mut Launch| {
                machine.confinement.prepare(&task, limits).map(|files| launch.cgroups = files)
            };
            Ok(Some((Arc::new(machine.launch(launch, confine).await?), container)))
        });
        tokio::spawn(async move {
            let exit = match launched.await {
                Ok(Some((process, container))) => {
                    slot.get_or_init(|| process.clone());
                    if container.is_none() {
                        shared.tell(Input::Alive { task: id.clone(), pid: process.app_pid() });
                    }
                    shared.watch(&id, &release, process, container, &whereabouts).await
                }
                Ok(None) => Exit::NeverStarted,
                Err(error) => platform_fault(&error),
            };
            shared.tell(Input::Ended(id, exit));
        });
    }

    pub fn run(&mut self, agent: &Agent, errand: Errand) {
        let shared = self.shared.clone();
        let Some(handle) = self.handle(&errand.task) else { return };
        let abandoned = handle.abandon_errands.clone();
        let container = handle.container.get().map(Box::as_ref);
        if let Some(work) = errands::prepare(&shared.machine, agent, &errand, container, abandoned)
        {
            let task =
                agent.instance(&errand.task.instance).map(|it| &it.tasks[errand.task.process]);
            let awaited =
                task.and_then(|it| it.run()).filter(|_| errand.purpose == Purpose::OpenPort);
            let awaited = awaited.map(|run| run.pid);
            handle.errands.spawn(async move {
                let tell = |on| shared.tell(Input::Listening(errand.clone(), on));
                let reading = match awaited {
                    None => work.await,
                    Some(pid) => tokio::select! {
                        reading = work => reading,
                        never = listeners::follow(pid, tell) => match never {},
                    },
                };
                reading.into_iter().for_each(|it| shared.tell(Input::Ran(errand.clone(), it)));
            });
        }
    }

    pub fn abandon(&mut self, id: &TaskId) {
        if let Some(handle) = self.handle(id) {
            std::mem::take(&mut handle.abandon_errands).cancel();
        }
    }

    pub fn terminate(&mut self, id: &TaskId) {
        self.signal(id, Supervised::terminate);
    }

    pub fn kill(&mut self, id: &TaskId) {
        self.signal(id, Supervised::kill);
    }

    fn signal(&mut self, id: &TaskId, send: fn(&Supervised) -> io::Result<()>) {
        let Some(handle) = self.handle(id) else { return };
        handle.cancel_launch.cancel();
        if let Some(Err(error)) = handle.process.get().map(|process| send(process)) {
            tracing::error!(%error, instance = %id.instance, "cannot signal its supervisor");
        }
    }

    /// Its process has ended.
    pub fn forget(&mut self, id: &TaskId) {
        self.abandon(id);
        self.handle(id).map(|handle| std::mem::take(&mut handle.process));
    }

    /// Gives up the instance's ports now, and its cgroups and network once they are empty.
    pub fn release(&mut self, agent: &Agent, instance: InstanceId, clean_ups: &TaskTracker) {
        let Some(live) = self.live.remove(&instance) else { return };
        let must_rest = agent.instance(&instance).is_none_or(|it| it.may_be_known_to_routers());
        if let Some((port, claim)) = live.ports.into_iter().next().filter(|_| must_rest) {
            self.ports.rest(port, claim, agent.route_of(&instance));
        }
        if let Some(holder) = live.holder {
            clean_ups.spawn(async move { holder.container.remove().await });
        }
        for (process, handle) in live.tasks.into_iter().enumerate() {
            let (machine, retired) = (self.shared.machine.clone(), handle.retire());
            let id = TaskId { instance: instance.clone(), process };
            clean_ups.spawn(async move {
                retired.await;
                let _ = spawn_blocking(move || machine.confinement.release(&id)).await;
            });
        }
    }
}

impl Shared {
    fn tell(&self, input: Input) {
        let _ = self.inputs.send(input);
    }

    /// Resolves when nothing of the process is left.
    async fn watch(
        &self,
        id: &TaskId,
        release: &Arc<Release>,
        process: Arc<Supervised>,
        container: Option<Container>,
        whereabouts: &Whereabouts,
    ) -> Exit {
        let record_dir = self.machine.layout.task_dir(id);
        // Finished work must not be run again. Anything else is better replaced without delay.
        let ending = async {
            match release.restart.when {
                When::Always => self.machine.ending(&record_dir, &process).await,
                _ => self.machine.true_ending(&record_dir, &process).await,
            }
        };
        let Some(container) = container else {
            self.sampler.add(id.clone(), release.clone(), &process, Subject::process(&process));
            return self.explain(id, release.processes[id.process].limits, ending.await);
        };
        let mut below_init = None;
        let attend = async {
            let (record, running) = containers::once_running(&record_dir).await;
            if whereabouts.set(record.into()).is_ok() {
                self.tell(Input::Alive { task: id.clone(), pid: running.app_pid });
            }
            let written = Arc::default();
            below_init = Descendants::of(running.init_pid);
            if let Some(processes) = below_init {
                let subject = Subject::container(running.app_pid, processes, Arc::clone(&written));
                self.sampler.add(id.clone(), release.clone(), &process, subject);
            }
            sampler::follow_disk(&container, release, &written).await
        };
        // Boxed, so that a process does not pay for the size of this.
        let exit = tokio::select! {
            exit = ending => exit,
            never = Box::pin(attend) => match never {},
        };
        // An engine that is stuck or restarting would leave it running beside its replacement.
        below_init.iter().for_each(Descendants::kill_root);
        Box::pin(container.remove()).await;
        exit
    }

    /// SIGKILL alone does not show that it was for memory.
    fn explain(&self, id: &TaskId, limits: Limits, exit: Exit) -> Exit {
        match limits.memory {
            Some(limit) if self.machine.confinement.ran_out_of_memory(id) => {
                Exit::OutOfMemory { limit }
            }
            _ => exit,
        }
    }
}
