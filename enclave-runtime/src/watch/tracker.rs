//! What one connection has done, and what it has been told to do.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use tokio::sync::OwnedSemaphorePermit;

use super::timeouts::{Activity, Protocol};

const KIB: u64 = 1024;

/// Shared by a connection's task, its socket and its requests. It holds the connection's place
/// under the limit until the last of them is gone.
#[derive(Debug)]
pub(crate) struct Tracker {
    _slot: OwnedSemaphorePermit,
    closing: Arc<AtomicBool>,
    pub(super) read: AtomicU64,
    pub(super) written: AtomicU64,
    /// How much of what was read has surely been dealt with.
    settled: AtomicU64,
    pub(super) write_blocked: AtomicBool,
    requests: AtomicU64,
    http2: AtomicBool,
    upgraded: AtomicBool,
    order: AtomicU8,
    /// The task that reads, which is the connection's own until an upgrade.
    pub(super) reader: AtomicWaker,
    pub(super) writer: AtomicWaker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Finish the requests that have begun, and end cleanly.
    Close = 1,
    /// Stop now.
    Cut = 2,
}

/// A request, from its head until the last of its response has been produced.
#[derive(Debug)]
pub(crate) struct InFlight(Arc<Tracker>);

impl Tracker {
    /// What a connection holds while it does nothing.
    pub(super) const BASE_WEIGHT: u64 = 32 * KIB;

    pub(super) fn new(slot: OwnedSemaphorePermit, closing: Arc<AtomicBool>) -> Self {
        Self {
            _slot: slot,
            closing,
            read: 0.into(),
            written: 0.into(),
            settled: 0.into(),
            write_blocked: false.into(),
            requests: 0.into(),
            http2: false.into(),
            upgraded: false.into(),
            order: 0.into(),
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

    /// Gives an order, and says whether it is news.
    pub(super) fn give(&self, order: Order) -> bool {
        let is_news = self.order.fetch_max(order as u8, Release) < order as u8;
        if is_news {
            self.reader.wake();
            self.writer.wake();
        }
        is_news
    }

    pub(super) fn order(&self) -> Option<Order> {
        let order = self.order.load(Acquire);
        [Order::Close, Order::Cut].into_iter().find(|&known| known as u8 == order)
    }

    /// The standing order. `waker` is woken for the next.
    pub(crate) fn watch_order(&self, waker: &Waker) -> Option<Order> {
        self.reader.register(waker);
        self.order()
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
