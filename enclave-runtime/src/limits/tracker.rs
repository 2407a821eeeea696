//! What one connection has done, and whether it has been told to end.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use tokio::sync::OwnedSemaphorePermit;

use super::timeouts::{Activity, Protocol, Shutdown};

const KIB: u64 = 1024;

/// Shared by a connection's task, its socket and its requests. It holds the connection's permit
/// until the last of them is gone.
#[derive(Debug)]
pub(crate) struct Tracker {
    _permit: OwnedSemaphorePermit,
    closing: Arc<AtomicBool>,
    pub(super) read: AtomicU64,
    pub(super) written: AtomicU64,
    /// How much of what was read has surely been dealt with.
    settled: AtomicU64,
    pub(super) write_blocked: AtomicBool,
    requests: AtomicU64,
    http2: AtomicBool,
    upgraded: AtomicBool,
    shutdown: AtomicU8,
    /// The task that reads, which is the connection's own until an upgrade.
    pub(super) reader: AtomicWaker,
    pub(super) writer: AtomicWaker,
}

/// A request, from its head until the last of its response has been produced.
#[derive(Debug)]
pub(crate) struct InFlight(Arc<Tracker>);

impl Tracker {
    /// What a connection holds while it does nothing.
    pub(super) const BASE_WEIGHT: u64 = 32 * KIB;

    pub(super) fn new(permit: OwnedSemaphorePermit, closing: Arc<AtomicBool>) -> Self {
        Self {
            _permit: permit,
            closing,
            read: 0.into(),
            written: 0.into(),
            settled: 0.into(),
            write_blocked: false.into(),
            requests: 0.into(),
            http2: false.into(),
            upgraded: false.into(),
            shutdown: 0.into(),
            reader: AtomicWaker::new(),
            writer: AtomicWaker::new(),
        }
    }

    pub(crate) fn begin_request(self: &Arc<Self>, version: http::Version) -> InFlight {
        self.http2.store(version == http::Version::HTTP_2, Relaxed);
        self.requests.fetch_add(1, Relaxed);
        InFlight(self.clone())
    }

    /// Its ALPN or its first bytes say so, before any request does.
    pub(crate) fn mark_http2(&self) {
        self.http2.store(true, Relaxed);
    }

    pub(super) fn is_http2(&self) -> bool {
        self.http2.load(Relaxed)
    }

    /// HTTP is over. If the socket lives on, the app has it.
    pub(crate) fn mark_upgraded(&self) {
        self.upgraded.store(true, Relaxed);
    }

    pub(super) fn is_upgraded(&self) -> bool {
        self.upgraded.load(Relaxed)
    }

    /// Tells the connection to end, and says whether it had yet to be told so.
    pub(super) fn shut_down(&self, how: Shutdown) -> bool {
        let is_new = self.shutdown.fetch_max(how as u8, Release) < how as u8;
        if is_new {
            self.reader.wake();
            self.writer.wake();
        }
        is_new
    }

    pub(super) fn shutdown(&self) -> Option<Shutdown> {
        let shutdown = self.shutdown.load(Acquire);
        [Shutdown::Graceful, Shutdown::Abort].into_iter().find(|&known| known as u8 == shutdown)
    }

    /// How the connection has been told to end, if at all. `waker` is woken when that changes.
    pub(crate) fn watch_shutdown(&self, waker: &Waker) -> Option<Shutdown> {
        self.reader.register(waker);
        self.shutdown()
    }

    pub(super) fn activity(&self) -> Activity {
        Activity {
            read: self.read.load(Relaxed),
            written: self.written.load(Relaxed),
            is_busy: self.requests.load(Relaxed) > 0 || self.write_blocked.load(Relaxed),
            is_closing: self.closing.load(Relaxed),
            protocol: match (self.is_upgraded(), self.is_http2()) {
                (true, _) => Protocol::Upgraded,
                (false, true) => Protocol::Http2,
                (false, false) => Protocol::Http1,
            },
        }
    }

    /// A guess at the memory that the connection holds: what it has read for requests that are
    /// not over, and what it has yet to write.
    pub(super) fn weight(&self) -> u64 {
        let unsettled = self.read.load(Relaxed).saturating_sub(self.settled.load(Relaxed));
        let unsent = if self.write_blocked.load(Relaxed) { 128 * KIB } else { 0 };
        let each_request = if self.is_http2() { 32 * KIB } else { 4 * KIB };
        let requests = self.requests.load(Relaxed) * each_request;
        Self::BASE_WEIGHT + unsettled.min(2048 * KIB) + unsent + requests
    }

    pub(super) fn settle(&self) {
        self.settled.store(self.read.load(Relaxed), Relaxed);
    }
}

impl InFlight {
    /// Whether the client should be told to go elsewhere after this request.
    pub(crate) fn is_last(&self) -> bool {
        self.0.closing.load(Relaxed)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.0.requests.fetch_sub(1, Relaxed) == 1 {
            self.0.settle();
        }
    }
}
