//! What one connection has done, and whether it has been told to end.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use vestibule_transport::link::StreamWatch;

use super::budget::{Account, Pressure};
use super::shedding::Holdings;
use super::timeouts::{Activity, Protocol, Shutdown};

const KIB: u64 = 1024;

/// What hyper keeps for a request, and for each of its headers.
const REQUEST_WEIGHT: u64 = 8 * KIB;
const HEADER_WEIGHT: u64 = 128;

/// What TLS keeps for a socket that takes no more.
const BLOCKED_WEIGHT: u64 = 64 * KIB;

/// An app is assumed to keep no more than this of what its connection has read.
const MOST_UNSETTLED: u64 = 2048 * KIB;

/// An HTTP/1 request of this size grows hyper's read buffer to about as much, for good.
const GROWN_BUFFER: u64 = 96 * KIB;

/// Up to this many requests at once, none waits behind another's reply.
const FEW_REQUESTS: u64 = 8;

/// Under high pressure, a connection makes no more output while this much waits to be sent.
const OUTPUT_LIMIT: u64 = 64 * KIB;

/// Shared by a connection's task, its socket and its requests. It holds the connection's permit
/// until the last of them is gone.
#[derive(Debug)]
pub(crate) struct Tracker {
    /// A session inside a WebSocket has none: the connection around it has.
    _permit: Option<OwnedSemaphorePermit>,
    pub(super) closing: Arc<AtomicBool>,
    pub(super) account: Arc<Account>,
    /// Its stream, if it came on a link.
    stream: Option<StreamWatch>,
    pub(super) read: AtomicU64,
    pub(super) written: AtomicU64,
    /// How much of what was read has surely been dealt with.
    settled: AtomicU64,
    /// The replies' bytes that hyper holds.
    unsent: AtomicU64,
    /// How much of that the client has left for a whole sweep.
    stuck: AtomicU64,
    /// Some of it has been sent since the last sweep.
    has_sent: AtomicBool,
    output_drained: Notify,
    has_grown_buffer: AtomicBool,
    pub(super) write_blocked: AtomicBool,
    requests: AtomicU64,
    http2: AtomicBool,
    upgraded: AtomicBool,
    /// The connection's task is to look whether its client is still there.
    client_check_due: AtomicBool,
    shutdown: AtomicU8,
    /// The task that reads, which is the connection's own until an upgrade.
    pub(super) reader: AtomicWaker,
    pub(super) writer: AtomicWaker,
}

impl Tracker {
    pub(super) fn new(
        permit: Option<OwnedSemaphorePermit>,
        closing: Arc<AtomicBool>,
        account: Arc<Account>,
        stream: Option<StreamWatch>,
    ) -> Self {
        Self {
            _permit: permit,
            closing,
            account,
            stream,
            unsent: 0.into(),
            stuck: 0.into(),
            has_sent: false.into(),
            output_drained: Notify::new(),
            has_grown_buffer: false.into(),
            read: 0.into(),
            written: 0.into(),
            settled: 0.into(),
            write_blocked: false.into(),
            requests: 0.into(),
            http2: false.into(),
            upgraded: false.into(),
            client_check_due: false.into(),
            shutdown: 0.into(),
            reader: AtomicWaker::new(),
            writer: AtomicWaker::new(),
        }
    }

    pub(super) fn begin_request(&self, version: http::Version, headers: usize) {
        self.http2.store(version == http::Version::HTTP_2, Relaxed);
        self.requests.fetch_add(1, Relaxed);
        self.account.charge(REQUEST_WEIGHT + headers as u64 * HEADER_WEIGHT);
    }

    pub(super) fn end_request(&self) {
        if self.requests.fetch_sub(1, Relaxed) == 1 {
            self.settle();
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// Its first bytes say so, before any request does.
    pub(crate) fn mark_http2(&self) {
        self.http2.store(true, Relaxed);
    }

    pub(super) fn is_http2(&self) -> bool {
        self.http2.load(Relaxed)
    }

    /// HTTP is over, or the port has none. If the socket lives on, the app has it.
    pub(crate) fn mark_upgraded(&self) {
        self.upgraded.store(true, Relaxed);
    }

    pub(crate) fn is_upgraded(&self) -> bool {
        self.upgraded.load(Relaxed)
    }

    /// Whether an HTTP/1 request is being served and no write waits. Nothing reads its socket then.
    pub(super) fn waits_for_app(&self) -> bool {
        self.requests.load(Relaxed) > 0
            && !(self.write_blocked.load(Relaxed) || self.is_http2() || self.is_upgraded())
    }

    /// Wakes the connection's task for that check, unless its link can tell that there is no need.
    pub(super) fn schedule_client_check(&self) {
        if self.waits_for_app() && self.stream.as_ref().is_none_or(StreamWatch::has_peer_finished) {
            self.client_check_due.store(true, Relaxed);
            self.reader.wake();
        }
    }

    pub(super) fn take_client_check(&self) -> bool {
        self.client_check_due.load(Relaxed) && self.client_check_due.swap(false, Relaxed)
    }

    /// Tells the connection to end, and says whether it had yet to be told so.
    pub(crate) fn shut_down(&self, how: Shutdown) -> bool {
        let is_new = self.shutdown.fetch_max(how as u8, Release) < how as u8;
        if is_new {
            self.reader.wake();
            self.writer.wake();
        }
        is_new
    }

    pub(crate) fn shutdown(&self) -> Option<Shutdown> {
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
            is_closing: self.is_closing(),
            protocol: match (self.is_upgraded(), self.is_http2()) {
                (true, _) => Protocol::Upgraded,
                (false, true) => Protocol::Http2,
                (false, false) => Protocol::Http1,
            },
        }
    }

    /// An estimate of what the connection holds beyond what any does.
    pub(super) fn holdings(&self) -> Holdings {
        let requests = self.requests.load(Relaxed);
        let unread = self.stream.as_ref().map_or(0, StreamWatch::unread) as u64;
        let blocked = if self.write_blocked.load(Relaxed) { BLOCKED_WEIGHT } else { 0 };
        let streams = requests.saturating_sub(1) * REQUEST_WEIGHT;
        let known = unread + self.unsent.load(Relaxed) + blocked + streams;
        let unsettled = self.unsettled().min(MOST_UNSETTLED);
        if requests > 0 || self.is_upgraded() {
            Holdings::InUse { known, given_to_app: unsettled }
        } else if known + unsettled == 0 && self.has_grown_buffer.load(Relaxed) {
            Holdings::Spare(GROWN_BUFFER)
        } else {
            Holdings::InUse { known: known + unsettled, given_to_app: 0 }
        }
    }

    fn unsettled(&self) -> u64 {
        self.read.load(Relaxed).saturating_sub(self.settled.load(Relaxed))
    }

    pub(super) fn settle(&self) {
        if self.unsettled() >= GROWN_BUFFER && !self.is_http2() {
            self.has_grown_buffer.store(true, Relaxed);
        }
        self.settled.store(self.read.load(Relaxed), Relaxed);
    }

    pub(super) fn add_unsent(&self, weight: u64) {
        self.unsent.fetch_add(weight, Relaxed);
        self.account.charge(weight);
    }

    pub(super) fn remove_unsent(&self, weight: u64) {
        let was_over = self.is_over_output_limit();
        self.unsent.fetch_sub(weight, Relaxed);
        self.has_sent.store(true, Relaxed);
        if was_over && !self.is_over_output_limit() {
            self.output_drained.notify_waiters();
        }
    }

    fn is_over_output_limit(&self) -> bool {
        self.unsent.load(Relaxed) >= self.stuck.load(Relaxed) + OUTPUT_LIMIT
    }

    /// Output that went nowhere for a whole sweep stops counting toward the limit: an HTTP/2 client
    /// may leave one reply unread until it has another.
    pub(super) fn review_output(&self) {
        let has_sent = self.has_sent.swap(false, Relaxed);
        let unsent = self.unsent.load(Relaxed);
        let stuck = if has_sent { unsent.min(self.stuck.load(Relaxed)) } else { unsent };
        self.stuck.store(stuck, Relaxed);
        if unsent > 0 {
            self.output_drained.notify_waiters();
        }
    }

    pub(super) fn has_few_requests(&self) -> bool {
        self.requests.load(Relaxed) <= FEW_REQUESTS
    }

    pub(super) fn may_produce(&self) -> bool {
        let budget = &self.account.budget;
        !budget.is_at(Pressure::High)
            || !(budget.is_at(Pressure::Critical) || self.is_over_output_limit())
    }

    pub(super) async fn until_may_produce(self: Arc<Self>) {
        loop {
            self.account.budget.clone().relieved().await;
            let drained = self.output_drained.notified();
            if self.may_produce() {
                return;
            }
            if self.is_over_output_limit() {
                drained.await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::Context;

    use super::*;
    use crate::limits::{Limiter, Limits};

    #[test]
    fn under_pressure_output_waits_for_earlier_output_unless_that_is_stuck() {
        let limiter = Limiter::new(Limits::default(), 1);
        let tracker = limiter.admit(0, &Arc::default(), None).unwrap();
        let cx = &mut Context::from_waker(Waker::noop());
        tracker.add_unsent(OUTPUT_LIMIT);
        assert!(tracker.may_produce());
        limiter.budget.set_pressure(Pressure::High);

        let mut waiting = pin!(tracker.clone().until_may_produce());
        assert!(waiting.as_mut().poll(cx).is_pending());
        tracker.remove_unsent(1);
        assert!(waiting.poll(cx).is_ready());

        tracker.add_unsent(OUTPUT_LIMIT);
        let mut waiting = pin!(tracker.clone().until_may_produce());
        tracker.review_output();
        assert!(waiting.as_mut().poll(cx).is_pending());
        tracker.review_output();
        assert!(waiting.poll(cx).is_ready());
    }
}
