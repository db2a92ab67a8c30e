//! The threads that serve requests, and each one's copy of the routes.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::{Arc, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use tokio::{
    runtime,
    sync::{Notify, mpsc},
    task::{LocalSet, spawn_local},
};
use tokio_util::sync::CancellationToken;
use upkeep_router_core::{Routes, Serial, Target, Uri, Warmth, Why};

use crate::{
    Args,
    access_log::{AccessLog, Lines},
    client,
    figures::Totals,
    listener::Arrival,
    shell::Inputs,
    upstream::{Instance, Pool, Sweeper},
};

const CHORE_PERIOD: Duration = Duration::from_millis(250);

pub enum Change {
    Open(Arc<Instance>),
    Route(Uri, Option<Arc<Plan>>),
    Close(Serial, Why),
    Warm(Warmth),
}

/// A route as all workers share it.
pub struct Plan {
    pub target: Target,
    pub held: AtomicUsize,
}

/// A route as one worker has it.
pub struct Route {
    pub plan: Arc<Plan>,
    pub pools: Vec<Rc<Pool>>,
    pub last_chosen: Cell<usize>,
}

enum Order {
    Apply(Arc<[Change]>),
    Serve(Arrival),
    Close,
    Stop,
}

#[derive(Clone)]
pub struct Workers(Arc<[Handle]>);

struct Handle {
    orders: mpsc::UnboundedSender<Order>,
    totals: Arc<Totals>,
    stopped: CancellationToken,
}

impl Workers {
    pub fn spawn(args: &Arc<Args>, inputs: &Inputs, log: &AccessLog) -> anyhow::Result<Workers> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let spawn = |number| {
            let (orders, inbox) = mpsc::unbounded_channel();
            let (totals, stopped) = (Arc::<Totals>::default(), CancellationToken::new());
            let handle = Handle { orders, totals: totals.clone(), stopped: stopped.clone() };
            let (args, inputs, log) = (args.clone(), inputs.clone(), log.lines());
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                let _stopped = stopped.drop_guard();
                let worker = Rc::new(Worker {
                    args,
                    inputs,
                    totals,
                    log,
                    routes: RefCell::default(),
                    sweeper: Sweeper::default(),
                    warmth: Cell::new(Warmth::Cold),
                    changed: Notify::new(),
                    closing: CancellationToken::new(),
                });
                let _inside = runtime.enter();
                let tasks = LocalSet::new();
                tasks.block_on(&runtime, worker.work(inbox));
            })?;
            anyhow::Ok(handle)
        };
        let threads = args.threads.map_or(cores, |threads| threads.get().into());
        (0..threads).map(spawn).collect::<Result<_, _>>().map(Workers)
    }

    pub fn apply(&self, changes: Vec<Change>) {
        if !changes.is_empty() {
            let changes = Arc::<[Change]>::from(changes);
            self.tell_all(|| Order::Apply(changes.clone()));
        }
    }

    pub fn serve(&self, turn: usize, arrival: Arrival) {
        let _ = self.0[turn % self.0.len()].orders.send(Order::Serve(arrival));
    }

    /// Has each connection end once its requests have.
    pub fn close(&self) {
        self.tell_all(|| Order::Close);
    }

    /// Cuts off whatever is left.
    pub async fn stop(&self) {
        self.tell_all(|| Order::Stop);
        for worker in self.0.iter() {
            worker.stopped.cancelled().await;
        }
    }

    pub fn totals(&self) -> Vec<&Totals> {
        self.0.iter().map(|worker| &*worker.totals).collect()
    }

    fn tell_all(&self, order: impl Fn() -> Order) {
        self.0.iter().for_each(|worker| _ = worker.orders.send(order()));
    }
}

pub struct Worker {
    pub args: Arc<Args>,
    pub inputs: Inputs,
    pub totals: Arc<Totals>,
    pub log: Option<Lines>,
    pub routes: RefCell<Routes<Rc<Route>>>,
    pub sweeper: Sweeper,
    pub warmth: Cell<Warmth>,
    /// Tells held requests to look again.
    pub changed: Notify,
    pub closing: CancellationToken,
}

impl Worker {
    async fn work(self: Rc<Self>, mut inbox: mpsc::UnboundedReceiver<Order>) {
        let mut pools = HashMap::new();
        let mut chores = tokio::time::interval(CHORE_PERIOD);
        chores.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut has_chores = false;
        loop {
            tokio::select! {
                order = inbox.recv() => match order {
                    Some(Order::Apply(changes)) => self.apply(&changes, &mut pools),
                    Some(Order::Serve(arrival)) => {
                        spawn_local(client::serve(self.clone(), arrival));
                        has_chores = true;
                    }
                    Some(Order::Close) => self.closing.cancel(),
                    Some(Order::Stop) | None => return,
                },
                _ = chores.tick(), if has_chores => {
                    self.sweeper.close_stale(Instant::now());
                    self.log.iter().for_each(Lines::flush);
                    // Each client holds the worker.
                    has_chores = Rc::strong_count(&self) > 1 || !self.sweeper.is_empty();
                }
            }
        }
    }

    fn apply(&self, changes: &[Change], pools: &mut HashMap<Serial, Rc<Pool>>) {
        for change in changes {
            match change {
                Change::Open(instance) => {
                    pools.insert(instance.serial, Rc::new(Pool::new(instance.clone())));
                }
                Change::Route(uri, plan) => {
                    let route = plan.clone().map(|plan| Route {
                        pools: plan.target.endpoints.iter().map(|it| pools[it].clone()).collect(),
                        last_chosen: Cell::new(0),
                        plan,
                    });
                    self.routes.borrow_mut().set(uri, route.map(Rc::new));
                }
                Change::Close(serial, _) => pools.remove(serial).iter().for_each(|it| it.close()),
                Change::Warm(warmth) => self.warmth.set(*warmth),
            }
        }
        self.changed.notify_waiters();
    }
}
