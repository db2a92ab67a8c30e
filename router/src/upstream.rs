//! Instances, and the connections to them.
//!
//! A connection has no task of its own: whoever uses it drives it, which saves two wake-ups for
//! each request.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    pin::Pin,
    rc::{Rc, Weak},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Waker},
    time::{Duration, Instant},
};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    time::{Sleep, sleep, timeout},
};
use upkeep_router_core::{Address, Endpoint, Input, Load, Serial};

use crate::{figures::Meter, shell::Inputs, upload::Upload};

/// Under the keep-alive time of common servers, the shortest of which is 2 s. So the router closes
/// first, and no request crosses an app's close.
const KEPT_IDLE: Duration = Duration::from_secs(1);
/// An app that closes after each response has done so by then.
const PROVEN_AFTER: Duration = Duration::from_millis(250);
const SHUNNED_FOR: Duration = Duration::from_secs(5);
const MAX_BUFFER_BYTES: usize = 128 * 1024;

/// Shared by all workers. It lasts while any has a route or a request to it.
pub struct Instance {
    pub serial: Serial,
    pub address: Address,
    pub meter: Arc<Meter>,
    in_flight: AtomicUsize,
    /// It has left an idle connection open for [`PROVEN_AFTER`].
    has_kept: AtomicBool,
    /// It has closed a connection that was kept for less than [`KEPT_IDLE`], unannounced.
    is_abrupt: AtomicBool,
    inputs: Inputs,
}

impl Instance {
    pub fn new(endpoint: Endpoint, meter: Arc<Meter>, inputs: Inputs) -> Instance {
        let Endpoint { serial, address, .. } = endpoint;
        let (in_flight, has_kept, is_abrupt) = Default::default();
        Instance { serial, address, meter, in_flight, has_kept, is_abrupt, inputs }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.inputs.send(Input::Drained(self.serial));
    }
}

/// One worker's connections to one instance.
pub struct Pool {
    /// Oldest first, each with the time at which it fell idle.
    idle: RefCell<VecDeque<(Instant, Connection)>>,
    shunned_until: Cell<Option<Instant>>,
    is_closed: Cell<bool>,
    is_swept: Cell<bool>,
    pub instance: Arc<Instance>,
}

impl Pool {
    pub fn new(instance: Arc<Instance>) -> Pool {
        let (idle, shunned_until, is_closed, is_swept) = Default::default();
        Pool { idle, shunned_until, is_closed, is_swept, instance }
    }

    pub fn load(&self, now: Instant) -> Load {
        let shunned = self.shunned_until.get().is_some_and(|until| now < until);
        Load { shunned, in_flight: self.instance.in_flight.load(Relaxed) }
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.idle.take();
    }

    fn close_stale(&self, now: Instant) {
        let mut idle = self.idle.borrow_mut();
        while idle.pop_front_if(|(since, _)| now - *since >= KEPT_IDLE).is_some() {}
    }

    pub fn shun(&self) {
        self.shunned_until.set(Some(Instant::now() + SHUNNED_FOR));
    }

    pub fn note_abrupt_close(&self) {
        self.instance.is_abrupt.store(true, Relaxed);
    }

    pub fn reuse(&self, now: Instant, can_repeat: bool) -> Option<Connection> {
        self.close_stale(now);
        if !can_repeat && !self.is_safe_to_reuse(now) {
            // The oldest stays, to show what the instance does with it.
            self.idle.borrow_mut().truncate(1);
            return None;
        }
        let (_, mut connection) = self.idle.borrow_mut().pop_back()?;
        self.is_sound(&mut connection).then_some(connection)
    }

    /// Whether the instance is known to keep the connections that it does not say it will close.
    fn is_safe_to_reuse(&self, now: Instant) -> bool {
        let Instance { has_kept, is_abrupt, .. } = &*self.instance;
        if !has_kept.load(Relaxed)
            && let Some((since, oldest)) = self.idle.borrow_mut().front_mut()
            && self.is_sound(oldest)
            && now - *since >= PROVEN_AFTER
        {
            has_kept.store(true, Relaxed);
        }
        has_kept.load(Relaxed) && !is_abrupt.load(Relaxed)
    }

    fn is_sound(&self, idle: &mut Connection) -> bool {
        let is_ready = idle.is_ready();
        if !is_ready {
            self.note_abrupt_close();
        }
        is_ready
    }

    pub async fn connect(&self, patience: Duration) -> io::Result<Connection> {
        let stream = dial(&self.instance.address, patience).await?;
        if self.is_closed.get() {
            // By now the port may be another app's.
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        self.shunned_until.set(None);
        stream.set_nodelay(true)?;
        let handshake = Builder::new()
            .writev(false)
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        let alarm = Box::pin(sleep(Duration::ZERO));
        let mut connection =
            Connection { sender, alarm, driver: Some(Box::pin(driver.with_upgrades())) };
        connection.drive(&mut unheeded());
        Ok(connection)
    }
}

/// The pools that have idle connections, so that the others cost nothing.
#[derive(Default)]
pub struct Sweeper(RefCell<Vec<Weak<Pool>>>);

impl Sweeper {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn close_stale(&self, now: Instant) {
        self.0.borrow_mut().retain(|pool| {
            let Some(pool) = pool.upgrade() else { return false };
            pool.close_stale(now);
            pool.is_swept.set(!pool.idle.borrow().is_empty());
            pool.is_swept.get()
        });
    }
}

pub async fn dial(address: &Address, patience: Duration) -> io::Result<TcpStream> {
    timeout(patience, TcpStream::connect((&*address.host, address.port))).await?
}

/// For polling what only our own driving can make ready, or what nobody waits for.
pub fn unheeded() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

pub struct Connection {
    pub sender: SendRequest<Upload>,
    /// Never later than a request's deadline. It is moved only when it rings, which is seldom.
    pub alarm: Pin<Box<Sleep>>,
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>>>>>,
}

impl Connection {
    /// Its errors reach the response or its body.
    pub fn drive(&mut self, cx: &mut Context) {
        self.driver.take_if(|driver| driver.as_mut().poll(cx).is_ready());
    }

    fn is_ready(&mut self) -> bool {
        self.drive(&mut unheeded());
        self.driver.is_some() && self.sender.is_ready()
    }
}

/// One request's use of an instance.
pub struct Lease {
    pub connection: Option<Connection>,
    pub pool: Rc<Pool>,
}

impl Lease {
    pub fn new(pool: Rc<Pool>) -> Lease {
        pool.instance.in_flight.fetch_add(1, Relaxed);
        pool.instance.meter.begin();
        Lease { connection: None, pool }
    }

    /// Keeps the connection for another request, if this one has run its course.
    pub fn recycle(&mut self, now: Instant, sweeper: &Sweeper) {
        if let Some(mut connection) = self.connection.take()
            && !self.pool.is_closed.get()
            && (connection.sender.is_ready() || connection.is_ready())
        {
            self.pool.idle.borrow_mut().push_back((now, connection));
            if !self.pool.is_swept.replace(true) {
                sweeper.0.borrow_mut().push(Rc::downgrade(&self.pool));
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.instance.in_flight.fetch_sub(1, Relaxed);
        self.pool.instance.meter.end();
    }
}
