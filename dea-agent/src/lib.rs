//! The DEA agent daemon: joins its core to the bus, the disk and the supervisors.

#![cfg(target_os = "linux")]

mod args;

mod confinement;
mod containers;
mod doctor;
mod errands;
mod figures;
mod files;
mod heap;
mod instances;
mod listeners;
mod machine;
mod one_offs;
mod packages;
mod peers;
mod port_pool;
mod ports;
mod relocation;
mod runtimes;
mod sampler;
mod scratch;
mod secrets;
mod state;

use std::{
    collections::BTreeSet,
    future::Pending,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, anyhow};
use async_nats::Subscriber;
use axum::serve::ListenerExt;
use futures_util::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
    stream::SelectAll,
};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};
use tokio_util::task::TaskTracker;
use upkeep_agent_core::{Action, Agent, Input};
pub use upkeep_containers::serve_if_shim;
use upkeep_daemon::{Bus, Daemon, Link, Secret, Signal, clock};
use upkeep_model::{AgentId, InstanceId};
use upkeep_protocol::{Heartbeat, Hello, Message, Role, ToAgent, subject};
pub use upkeep_supervisor::serve_if_zygote;

pub use crate::{args::Args, doctor::examine};
use crate::{
    instances::Instances, machine::Machine, one_offs::OneOffs, port_pool::PortPool,
    runtimes::Runtimes, state::State,
};

const CLAIM_TIMEOUT: Duration = Duration::from_secs(1);
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(5);

type Rival = Pin<Box<dyn FusedFuture<Output = Option<anyhow::Error>>>>;

/// The loop changes the core; the file server only reads it.
#[derive(Clone)]
struct Core(Arc<Mutex<Agent>>);

impl Core {
    fn lock(&self) -> MutexGuard<'_, Agent> {
        self.0.lock().expect("nothing panics with this held")
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    heap::share_among_threads();
    let mut daemon = Daemon::start(Role::Agent, &args.common, &args).await?;
    let state = State::open(&args.data_dir)
        .with_context(|| format!("data_dir {}", args.data_dir.display()))?;
    let (id, identity) = state.identity(args.agent_id.clone())?;
    let Some(host) = daemon.wait_for("host", || args.host()).await else { return Ok(()) };
    let runtimes = Runtimes::detect(&args.app_path).await;
    let machine = Arc::new(Machine::new(&args, host, state.layout.clone(), runtimes)?);
    let listener = TcpListener::bind((host, args.files_port.unwrap_or(0)))
        .await
        .context("host and files_port: cannot listen there")?;
    let password = Secret::random();
    let config = args.core(id.clone(), listener.local_addr()?, password.reveal(), &machine);
    let found = state.instances()?;
    let core = Core(Arc::new(Mutex::new(Agent::new(
        config,
        identity,
        found,
        rand::random(),
        clock::now(),
    ))));
    let one_offs = OneOffs::new(core.clone(), machine.clone(), &args);
    let routes = files::routes(core.clone(), machine.clone(), one_offs.clone(), password);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, routes).into_future());

    let (inputs, mut happenings) = mpsc::unbounded_channel();
    let ports = PortPool::open(host, args.ports.clone(), args.data_dir.join("resting-ports.json"));
    let instances = Instances::new(machine.clone(), ports, inputs.clone());
    let mut shell = Shell {
        id,
        core,
        bus: daemon.bus.clone(),
        state,
        machine,
        instances,
        one_offs,
        clean_ups: TaskTracker::new(),
    };
    shell.instances.adopt(&mut shell.core.lock())?;
    containers::keep(shell.machine.containers.clone(), shell.core.clone(), inputs.clone()).await;

    let (mut messages, mut report_requests) = (SelectAll::new(), daemon.report_requests());
    let (mut rival, mut refusal): (Rival, _) = (Box::pin(Fuse::<Pending<_>>::terminated()), None);
    let mut is_quitting = false;
    let ending = loop {
        if !shell.act().await {
            break refusal.map_or(Ok(()), Err);
        }
        tokio::select! {
            Some(message) = messages.next() => shell.receive(message).await,
            Some(input) = happenings.recv() => {
                let waiting = std::iter::from_fn(|| happenings.try_recv().ok());
                std::iter::once(input).chain(waiting).for_each(|input| shell.observe(input));
            }
            Some(link) = daemon.links.recv() => {
                if link == Link::Up && messages.is_empty() {
                    rival = shell.rival();
                    if let Ok(Some(refused)) = timeout(CLAIM_TIMEOUT, &mut rival).await {
                        break Err(refused);
                    }
                    messages.extend(shell.subscribe().await?);
                    daemon.health.started();
                }
                let is_up = link != Link::Down;
                shell.observe(if is_up { Input::Connected } else { Input::Disconnected });
            }
            Some(refused) = &mut rival => {
                refusal = Some(refused);
                shell.observe(Input::ShutDown);
            }
            Some(request) = report_requests.recv() => {
                let agent = shell.core.lock();
                request.answer(|report| figures::report(report, &agent, args.app_series));
            }
            signal = daemon.signals.next() => match signal {
                Signal::Terminate => shell.observe(Input::ShutDown),
                Signal::User1 => {
                    tokio::spawn(peers::listen(shell.bus.clone(), inputs.clone()));
                    shell.observe(Input::Vacate);
                }
                Signal::User2 => shell.observe(Input::Drain),
                Signal::Quit => is_quitting = true,
            },
            () = shell.one_offs.finished(), if is_quitting => {
                tracing::info!("exiting; the instances run on");
                break Ok(());
            }
            () = clock::sleep_until(shell.next_deadline()) => {}
        }
    };
    shell.clean_ups.close();
    let _ = timeout(CLEAN_UP_TIMEOUT, shell.clean_ups.wait()).await;
    shell.state.flush().await;
    shell.bus.flush().await;
    shell.machine.packages.keep_for_next_run();
    ending
}

struct Shell {
    id: AgentId,
    core: Core,
    bus: Bus,
    state: State,
    machine: Arc<Machine>,
    instances: Instances,
    one_offs: Arc<OneOffs>,
    clean_ups: TaskTracker,
}

impl Shell {
    /// Resolves if another agent answers to our id, however late: it may have been frozen. Two
    /// with one id would each report the other's instances as gone.
    fn rival(&self) -> Rival {
        let (bus, claim) = (self.bus.clone(), Message::ToAgent(self.id.clone(), ToAgent::Claim));
        Box::pin(
            async move {
                match bus.request(&claim, Duration::MAX).await {
                    Ok(Hello { id, ip, .. }) => {
                        Some(anyhow!("agent_id {id} is taken: an agent at {ip} answers to it"))
                    }
                    Err(_) => None,
                }
            }
            .fuse(),
        )
    }

    async fn subscribe(&self) -> anyhow::Result<Vec<Subscriber>> {
        let mut subscriptions = vec![self.bus.subscribe(subject::all_for_agent(&self.id)).await?];
        for subject in subject::FOR_ALL_AGENTS {
            subscriptions.push(self.bus.subscribe(subject).await?);
        }
        Ok(subscriptions)
    }

    fn next_deadline(&self) -> Option<upkeep_model::Time> {
        self.core.lock().next_deadline()
    }

    fn observe(&mut self, input: Input) {
        match &input {
            Input::Alive { task, pid } => {
                tracing::info!(instance = %task.instance, pid, "launched")
            }
            Input::Ended(task, exit) => {
                tracing::info!(instance = %task.instance, exit = exit.to_string(), "ended");
                self.instances.forget(task);
            }
            Input::Drain | Input::Vacate => tracing::info!("draining"),
            Input::ShutDown => tracing::info!("stopping all instances"),
            _ => {}
        }
        self.core.lock().observe(clock::now(), input);
    }

    async fn receive(&mut self, received: async_nats::Message) {
        let (Some(message), bus, to) =
            (self.bus.decode(&received), self.bus.clone(), received.reply)
        else {
            return;
        };
        if let Message::ToAgent(_, ToAgent::Once(order)) = message {
            self.one_offs.expect(*order);
            let door = self.core.lock().door();
            return bus.reply(&to, &door).await;
        }
        let delay = match &message {
            Message::Discover(discover) => Some(self.core.lock().reluctance(discover)),
            _ => None,
        };
        let answers = self.core.lock().receive(clock::now(), message);
        let reply = async move {
            for answer in answers {
                bus.reply(&to, &answer).await;
            }
        };
        match delay {
            None => reply.await,
            Some(delay) => drop(tokio::spawn(async move {
                tokio::time::sleep(delay.into()).await;
                reply.await;
            })),
        }
    }

    /// Says whether to go on.
    async fn act(&mut self) -> bool {
        loop {
            let actions = self.core.lock().decide(clock::now());
            if actions.is_empty() {
                return true;
            }
            // A save writes the instance as it is now, so one does for the whole batch.
            let mut saved = BTreeSet::new();
            for action in actions {
                match action {
                    Action::Save(id) if !saved.insert(id.clone()) => {}
                    Action::Publish(message) => self.publish(message).await,
                    Action::AssignPorts(id, count) => self.assign_ports(id, count).await,
                    Action::Exit => return false,
                    local => self.perform(local),
                }
            }
        }
    }

    async fn publish(&mut self, message: Message) {
        self.bus.publish(&message).await;
        match message {
            Message::Pulse(_) => {
                self.instances.ports.age(clock::now());
                self.instances.ports.save();
            }
            Message::Heartbeat(Heartbeat { upkeep: Some(list), .. }) if list.complete => {
                heap::trim()
            }
            _ => {}
        }
    }

    async fn assign_ports(&mut self, id: InstanceId, count: usize) {
        let (stale, assigned) = self.instances.assign_ports(&self.core.lock(), id, count);
        for route in stale {
            self.bus.publish(&Message::Unregister(route)).await;
        }
        self.observe(assigned);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Save(id) => {
                self.core.lock().instance(&id).into_iter().for_each(|i| self.state.save(i))
            }
            Action::Launch(id) => self.instances.launch(&self.core.lock(), id, self.state.flush()),
            Action::Run(errand) => self.instances.run(&self.core.lock(), errand),
            Action::Abandon(id) => self.instances.abandon(&id),
            Action::Release(id) => self.instances.release(&self.core.lock(), id, &self.clean_ups),
            Action::Terminate(id) => self.instances.terminate(&id),
            Action::Kill(id) => self.instances.kill(&id),
            Action::Remove(id) => {
                self.state.remove(id, self.machine.scratch.clone());
                self.machine.packages.retain(&self.core.lock());
                self.machine.secrets.retain(&self.core.lock());
            }
            Action::SaveIdentity(identity) => self.state.save_identity(&self.id, identity),
            Action::Reject(rejection) => self.bus.reject(rejection),
            Action::Publish(_) | Action::AssignPorts(..) | Action::Exit => {}
        }
    }
}
