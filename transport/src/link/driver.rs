//! Reading a link's socket and writing what its streams left, and the tokio task that does so.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep};

use super::shared::{Core, Shared};
use super::yamux::Session;
use super::{Config, LinkError, REVIEW_PERIOD, Stream};
use crate::BareSocket;
use crate::buffer::{recycle_block, take_block};
use crate::net::readiness::Readiness;
use crate::net::sys;
use crate::net::write_readiness::WriteReadiness;
use crate::workers::wake_after_others;

/// Does a link's work. Nothing moves unless it runs, and dropping it ends the link.
#[derive(Debug)]
pub struct Driver {
    pub(crate) shared: Shared,
    pub(crate) input: Input,
}

/// The reading half of a driver.
#[derive(Debug)]
pub(crate) struct Input {
    pub(crate) socket: Arc<BareSocket>,
    pub(crate) readiness: Readiness,
    has_ended: bool,
    /// The block of the latest read, while streams borrow from it.
    lent: Option<Bytes>,
    /// Dropped when the link stops taking streams, which tells every [`Link`](super::Link).
    open_for_streams: Option<watch::Sender<()>>,
}

/// What a driver's task waits with.
struct Task {
    /// Only for reading, or the socket would wake us each time that the peer reads.
    registration: AsyncFd<Arc<BareSocket>>,
    write_readiness: WriteReadiness,
    /// Runs only while a window has grown, so that an idle link never wakes.
    review_timer: Option<Pin<Box<Sleep>>>,
    /// How many bytes the latest read took, until the throttle has been told.
    received: usize,
    opened: Vec<u32>,
}

impl Driver {
    pub(super) fn new(
        socket: BareSocket,
        session: Session,
        config: &Config,
        open_for_streams: watch::Sender<()>,
    ) -> Self {
        let socket = Arc::new(socket);
        Self {
            shared: Shared::new(session, socket.clone(), config.counters.clone()),
            input: Input {
                socket,
                readiness: Readiness::UNKNOWN,
                has_ended: false,
                lent: None,
                open_for_streams: Some(open_for_streams),
            },
        }
    }

    /// Runs the link until it has retired or fails, and gives `accept` each stream that the peer
    /// opens. To refuse a stream, drop it. The link has no limit on streams, so `accept` needs one.
    pub async fn run(self, accept: impl FnMut(Stream)) -> Result<(), LinkError> {
        self.run_throttled(accept, |_, _| Poll::Ready(())).await
    }

    /// As [`run`](Self::run), but the link is read only while `throttle` is ready. That is told how
    /// many bytes have arrived since its last call. Writing goes on.
    pub async fn run_throttled(
        mut self,
        mut accept: impl FnMut(Stream),
        mut throttle: impl FnMut(&mut Context<'_>, usize) -> Poll<()>,
    ) -> Result<(), LinkError> {
        let socket = &self.input.socket;
        let mut task = Task {
            registration: sys::register(socket.clone(), Interest::READABLE)?,
            write_readiness: WriteReadiness::new(socket.duplicate()?),
            review_timer: None,
            received: 0,
            opened: Vec::new(),
        };
        poll_fn(|cx| {
            let may_read = throttle(cx, std::mem::take(&mut task.received)).is_ready();
            let outcome = task.poll(&mut self, may_read, cx);
            for id in task.opened.drain(..) {
                accept(Stream { shared: self.shared.clone(), id });
            }
            outcome
        })
        .await
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.lock().end();
    }
}

impl Input {
    /// Reads once, so that streams take their data while it is still in the cache.
    ///
    /// Reading goes on while writing is blocked, or two full queues would wait for each other. It
    /// also goes on after a write has failed: what the peer sent before it left may hold whole replies.
    pub(crate) fn read(
        &mut self,
        core: &mut Core,
        now: std::time::Instant,
    ) -> Result<usize, LinkError> {
        if !self.readiness.readable {
            return Ok(0);
        }
        let mut block = take_block();
        let count = match self.readiness.read(|| self.socket.try_receive(&mut block)) {
            Poll::Ready(Ok(count @ 1..)) => count,
            // A reset is a peer that closes with our ping unread.
            Poll::Ready(Err(error)) if error.kind() != io::ErrorKind::ConnectionReset => {
                return Err(error.into());
            }
            nothing => {
                self.has_ended = nothing.is_ready();
                recycle_block(block);
                return Ok(0);
            }
        };
        self.readiness.observe_read(count, block.len());
        let block = block.freeze();
        core.session.receive(&block.slice(..count), now)?;
        self.lent = recycle_unless_lent(block);
        Ok(count)
    }

    /// Has the streams copy what they have left of the latest read. Call it before the next.
    pub(crate) fn recall_loans(&mut self, core: &mut Core) {
        if let Some(block) = self.lent.take() {
            core.session.recall_loans();
            recycle_unless_lent(block);
        }
    }

    /// How the link has ended, if it has.
    pub(crate) fn outcome(&mut self, core: &mut Core) -> Option<Result<(), LinkError>> {
        self.open_for_streams.take_if(|_| !core.session.takes_streams());
        if core.session.is_drained() || (self.has_ended && core.session.is_retiring()) {
            return Some(Ok(()));
        }
        if self.has_ended {
            return Some(Err(LinkError::Closed));
        }
        // Readiness can lag behind the socket, so only the kernel can say that it is empty.
        Some(Err(core.write_error.take_if(|_| !self.socket.has_input())?.into()))
    }
}

fn recycle_unless_lent(block: Bytes) -> Option<Bytes> {
    block.try_into_mut().map(recycle_block).err()
}

impl Task {
    fn poll(
        &mut self,
        Driver { shared, input }: &mut Driver,
        may_read: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), LinkError>> {
        let mut core = shared.lock();
        input.recall_loans(&mut core);
        self.review_windows_if_due(&mut core.session, cx);
        let is_blocked = self.write(&mut core, cx)?;
        core.session.schedule_writers();
        if may_read && self.is_readable(&mut input.readiness, cx)? {
            self.received = input.read(&mut core, Instant::now().into_std())?;
        }
        self.opened.append(&mut core.session.incoming);
        if let Some(outcome) = input.outcome(&mut core) {
            return Poll::Ready(outcome);
        }

        let has_input = may_read && self.is_readable(&mut input.readiness, cx)?;
        let has_output = !is_blocked && !core.session.outbox.is_empty();
        if has_input || input.lent.is_some() {
            // Bulk is arriving. Its streams take it, and small messages get in between.
            wake_after_others(cx);
        } else if has_output || core.session.can_schedule_writers() {
            // The streams that were just woken run first, and may add to the batch.
            cx.waker().wake_by_ref();
        } else {
            core.driver = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// If the socket is not, it will wake us.
    fn is_readable(&self, readiness: &mut Readiness, cx: &mut Context<'_>) -> io::Result<bool> {
        if !readiness.readable
            && let Poll::Ready(mut event) = self.registration.poll_read_ready(cx)?
        {
            readiness.readable = true;
            event.clear_ready();
        }
        Ok(readiness.readable)
    }

    /// Writes what waits. Returns true if the socket has failed, or is full and will wake us.
    fn write(&mut self, core: &mut Core, cx: &mut Context<'_>) -> io::Result<bool> {
        core.flush();
        // Twice at most: a new wait is never ready at once.
        while core.is_full && self.write_readiness.poll(cx)?.is_ready() {
            core.is_full = false;
            core.flush();
        }
        Ok(core.is_full || core.write_error.is_some())
    }

    fn review_windows_if_due(&mut self, session: &mut Session, cx: &mut Context<'_>) {
        while session.needs_review {
            let timer = self.review_timer.get_or_insert_with(|| Box::pin(sleep(REVIEW_PERIOD)));
            if timer.as_mut().poll(cx).is_pending() {
                return;
            }
            self.review_timer = None;
            session.review_windows();
        }
    }
}
