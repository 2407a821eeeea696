//! A worker's idle HTTP/1.1 connections to the program.
//!
//! Only requests that can be repeated share connections. Any other could be lost with a connection
//! that is closing, and if the program left its body unread, that would run into the next request.
//! So it gets a new one, or one that its own client has just used for the like.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::time::Duration;

use enclave_runtime::supervisor::{ConnectionId, ProgramAddress};
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use crate::error::BoxError;

/// Shorter than common servers' own limits, so that we seldom write to a connection as it closes.
pub(super) const POOL_TIME: Duration = Duration::from_secs(1);
/// The same for one that has an owner. A busy client is not idle this long.
const OWNED_POOL_TIME: Duration = Duration::from_millis(10);

/// The waits of a new connection, after each of which the idle ones are closed.
const PATIENCE_MILLISECONDS: [u64; 5] = [25, 50, 100, 200, 400];
/// Has every worker close its idle connections.
static CLEAR: Notify = Notify::const_new();

thread_local! {
    /// By ingress port.
    static POOLS: RefCell<BTreeMap<u16, Pool>> = const { RefCell::new(BTreeMap::new()) };
}

/// Which connections a request may take.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub(super) port: u16,
    /// `None` for those that are shared.
    pub(super) owner: Option<ConnectionId>,
}

/// In both lists the newest is last.
#[derive(Default)]
struct Pool {
    shared: Vec<Idle>,
    owned: VecDeque<(ConnectionId, Idle)>,
    /// A task is closing those that expire.
    is_swept: bool,
    /// Each takes the next shared connection that is free, old or new. A program with a short
    /// backlog can leave a new one waiting for seconds.
    waiting: VecDeque<oneshot::Sender<Opened>>,
    /// Never fewer than those that wait.
    connecting: usize,
}

type Opened = Result<Connection, BoxError>;

struct Idle {
    connection: Connection,
    since: Instant,
}

pub(super) async fn take(Key { port, owner }: Key, program: &ProgramAddress) -> Opened {
    match (with_pool(port, |pool| pool.take_idle(owner)), owner) {
        (Some(connection), _) => Ok(connection),
        (None, Some(_)) => Box::pin(Connection::open(program)).await,
        (None, None) => with_pool(port, |pool| pool.connect(port, program.clone())).await?,
    }
}

/// Takes a connection whose exchange has ended cleanly.
pub(super) fn give_back(key: Key, mut connection: Connection) {
    // More than its reply's length would be taken for the next reply.
    if connection.reader.input.is_empty() {
        connection.reader.shrink();
        with_pool(key.port, |pool| pool.put(key, connection));
    }
}

/// Waits for a new connection's first reply. A program that serves one connection at a time gives
/// none while an idle one of ours holds it.
pub(super) async fn clear_while<T>(reply: impl Future<Output = T>) -> T {
    let mut reply = pin!(reply);
    for patience in PATIENCE_MILLISECONDS.map(Duration::from_millis) {
        match timeout(patience, &mut reply).await {
            Ok(reply) => return reply,
            Err(_) => CLEAR.notify_waiters(),
        }
    }
    reply.await
}

fn with_pool<T>(port: u16, work: impl FnOnce(&mut Pool) -> T) -> T {
    POOLS.with_borrow_mut(|pools| work(pools.entry(port).or_default()))
}

impl Idle {
    fn if_usable(mut self, longest: Duration) -> Option<Connection> {
        (self.since.elapsed() < longest && self.connection.is_quiet()).then_some(self.connection)
    }
}

impl Pool {
    fn take_idle(&mut self, owner: Option<ConnectionId>) -> Option<Connection> {
        let Some(owner) = owner else {
            return std::iter::from_fn(|| self.shared.pop()).find_map(|it| it.if_usable(POOL_TIME));
        };
        self.expire_owned();
        let index = self.owned.iter().position(|(its_owner, _)| *its_owner == owner)?;
        self.owned.remove(index)?.1.if_usable(OWNED_POOL_TIME)
    }

    fn expire_owned(&mut self) {
        while self.owned.pop_front_if(|(_, it)| it.since.elapsed() >= OWNED_POOL_TIME).is_some() {}
    }

    fn connect(&mut self, port: u16, program: ProgramAddress) -> oneshot::Receiver<Opened> {
        let (waiter, opened) = oneshot::channel();
        self.waiting.push_back(waiter);
        self.connecting += 1;
        tokio::spawn(async move {
            let opened = Connection::open(&program).await;
            with_pool(port, |pool| {
                pool.connecting -= 1;
                match opened {
                    Ok(connection) => pool.put(Key { port, owner: None }, connection),
                    Err(error) => pool.fail_one(error),
                }
            });
        });
        opened
    }

    fn put(&mut self, Key { port, owner }: Key, mut connection: Connection) {
        while let Some(waiter) = self.waiting.pop_front_if(|_| owner.is_none()) {
            match waiter.send(Ok(connection)) {
                Err(Ok(unwanted)) => connection = unwanted,
                _ => return,
            }
        }
        connection.is_reused = true;
        let idle = Idle { connection, since: Instant::now() };
        match owner {
            Some(owner) => self.owned.push_back((owner, idle)),
            None => self.shared.push(idle),
        }
        if !self.is_swept
            && let Ok(runtime) = Handle::try_current()
        {
            self.is_swept = true;
            runtime.spawn(close_expired(port));
        }
    }

    /// Fails the request that has waited longest, unless there are still connections on their way for all.
    fn fail_one(&mut self, error: BoxError) {
        if self.waiting.len() > self.connecting {
            let _ = self.waiting.pop_front().map(|waiter| waiter.send(Err(error)));
        }
    }
}

/// Runs for as long as the port has idle connections.
async fn close_expired(port: u16) {
    loop {
        let is_cleared = timeout(POOL_TIME, CLEAR.notified()).await.is_ok();
        let sweep = |pool: &mut Pool| {
            pool.shared.retain(|idle| !is_cleared && idle.since.elapsed() < POOL_TIME);
            pool.expire_owned();
            pool.is_swept = !(pool.shared.is_empty() && pool.owned.is_empty());
            pool.is_swept
        };
        if !with_pool(port, sweep) {
            return;
        }
    }
}
