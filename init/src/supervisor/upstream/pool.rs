//! A worker's idle HTTP/1.1 connections to the program, and sending a request on one.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use enclave_runtime::supervisor::ProgramAddress;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::socket::Upload;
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

type Opened = Result<Box<Connection>, BoxError>;

struct Idle {
    connection: Box<Connection>,
    since: Instant,
}

/// A connection in use. It goes back to the pool if its exchange has ended cleanly.
pub(super) struct Lease {
    port: u16,
    connection: Option<Box<Connection>>,
}

/// Returns the response, with the lease whose connection must be run for its body.
pub(super) async fn send(
    port: u16,
    program: &ProgramAddress,
    request: Request<Incoming>,
) -> Result<(Response<Incoming>, Option<Lease>), BoxError> {
    let mut request = request.map(Upload::new);
    let is_repeatable = request.method().is_safe() && request.body().is_whole();
    let longest_idle = if is_repeatable { POOL_TIME } else { UNREPEATABLE_POOL_TIME };
    let mut connection = match with_pool(port, |pool| pool.take_idle(longest_idle)) {
        Some(connection) => connection,
        None => with_pool(port, |pool| pool.connect(port, program.clone())).await??,
    };
    let response = loop {
        let copy = (is_repeatable && connection.is_reused).then(|| copy_head(&request));
        let upload = request.body_mut();
        upload.uploading = (!upload.is_whole()).then(|| connection.uploading.begin());
        let mut answered = pin!(connection.sender.try_send_request(request));
        let answered = poll_fn(|cx| connection.run_until(cx, |cx| answered.as_mut().poll(cx)));
        let mut failure = match answered.await {
            Ok(response) => break response,
            Err(failure) => failure,
        };
        let unsent = failure.take_message().filter(|_| connection.is_reused);
        let error = failure.into_error();
        request = unsent.or(copy.filter(|_| !error.is_parse())).ok_or(error)?;
        // Its other idle connections may be closing too. A failure on a new one is final, so a
        // request that crashes the program does so at most twice.
        *connection = Box::pin(Connection::open(program)).await?;
    };
    if connection.uploading.get() || response.status() == StatusCode::SWITCHING_PROTOCOLS {
        connection.detach();
        return Ok((response, None));
    }
    Ok((response, Some(Lease { port, connection: Some(connection) })))
}

fn copy_head(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn with_pool<T>(port: u16, work: impl FnOnce(&mut Pool) -> T) -> T {
    POOLS.with_borrow_mut(|pools| work(pools.entry(port).or_default()))
}

impl Pool {
    fn take_idle(&mut self, longest_idle: Duration) -> Option<Box<Connection>> {
        std::iter::from_fn(|| self.idle.pop()).find_map(|Idle { mut connection, since }| {
            (since.elapsed() < longest_idle && connection.is_ready()).then_some(connection)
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
                    Ok(connection) => pool.put(port, Box::new(connection)),
                    Err(error) => pool.fail_one(error),
                }
            });
        });
        opened
    }

    fn put(&mut self, port: u16, mut connection: Box<Connection>) {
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

impl Lease {
    pub(super) fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("only dropping takes it")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(mut connection) = self.connection.take_if(|connection| connection.is_ready()) {
            connection.is_reused = true;
            with_pool(self.port, |pool| pool.put(self.port, connection));
        }
    }
}
