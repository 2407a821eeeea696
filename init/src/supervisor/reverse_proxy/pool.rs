//! A worker's idle HTTP/1.1 connections to the program.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use enclave_runtime::supervisor::ProgramAddress;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::program::Route;
use crate::error::BoxError;

/// Shorter than common servers' own limits, so that we seldom write to a connection as it closes.
pub(super) const POOL_TIME: Duration = Duration::from_secs(1);
/// The same for a request that would be lost with its connection. Under load, none is idle this long.
const UNREPEATABLE_POOL_TIME: Duration = Duration::from_millis(10);

thread_local! {
    /// By ingress port.
    static POOLS: RefCell<BTreeMap<u16, Pool>> = const { RefCell::new(BTreeMap::new()) };
}

#[derive(Default)]
struct Pool {
    /// The newest is last.
    idle: Vec<Idle>,
    /// A task is closing those that expire.
    is_swept: bool,
    /// Each takes the next connection that is free, old or new. A program with a short backlog can
    /// leave a new one waiting for seconds.
    waiting: VecDeque<oneshot::Sender<Opened>>,
    /// Never fewer than those that wait.
    connecting: usize,
}

type Opened = Result<Connection, BoxError>;

struct Idle {
    connection: Connection,
    since: Instant,
}

pub(super) async fn take(route: Route<'_>, is_repeatable: bool) -> Opened {
    let Route { port, address } = route;
    let longest_idle = if is_repeatable { POOL_TIME } else { UNREPEATABLE_POOL_TIME };
    match with_pool(port, |pool| pool.take_idle(longest_idle)) {
        Some(connection) => Ok(connection),
        None => with_pool(port, |pool| pool.connect(port, address.clone())).await?,
    }
}

/// Takes a connection whose exchange has ended cleanly.
pub(super) fn give_back(port: u16, mut connection: Connection) {
    // More than its reply's length would be taken for the next reply.
    if connection.reader.input.is_empty() {
        connection.reader.shrink();
        with_pool(port, |pool| pool.put(port, connection));
    }
}

fn with_pool<T>(port: u16, work: impl FnOnce(&mut Pool) -> T) -> T {
    POOLS.with_borrow_mut(|pools| work(pools.entry(port).or_default()))
}

impl Pool {
    fn take_idle(&mut self, longest_idle: Duration) -> Option<Connection> {
        std::iter::from_fn(|| self.idle.pop()).find_map(|Idle { mut connection, since }| {
            (since.elapsed() < longest_idle && connection.is_quiet()).then_some(connection)
        })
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
                    Ok(connection) => pool.put(port, connection),
                    Err(error) => pool.fail_one(error),
                }
            });
        });
        opened
    }

    fn put(&mut self, port: u16, mut connection: Connection) {
        while let Some(waiter) = self.waiting.pop_front() {
            match waiter.send(Ok(connection)) {
                Err(Ok(unwanted)) => connection = unwanted,
                _ => return,
            }
        }
        connection.is_reused = true;
        self.idle.push(Idle { connection, since: Instant::now() });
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
    let sweep = |pool: &mut Pool| {
        pool.idle.retain(|idle| idle.since.elapsed() < POOL_TIME);
        pool.is_swept = !pool.idle.is_empty();
        pool.is_swept
    };
    while with_pool(port, sweep) {
        sleep(POOL_TIME).await;
    }
}
