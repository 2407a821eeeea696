//! The task that reads a link's socket, writes what its streams left, and watches the peer.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep};

use super::busy_poll::BusyPoll;
use super::keepalive::Keepalive;
use super::shared::{Core, Shared};
use super::yamux::{REVIEW_PERIOD, Session};
use super::{Config, LinkError, Role, Stream};
use crate::Socket;
use crate::buffer::{recycle_block, take_block};
use crate::net::write_readiness::WriteReadiness;
use crate::workers::wake_after_others;

/// Does a link's work. Nothing moves unless it runs, and dropping it ends the link.
#[derive(Debug)]
pub struct Driver {
    pub(super) shared: Shared,
    socket: Arc<Socket>,
    write_readiness: WriteReadiness,
    /// The block of the latest read, while streams borrow from it.
    lent: Option<Bytes>,
    /// How many bytes the latest read took, until the throttle has been told.
    received: usize,
    keepalive: Option<Keepalive>,
    /// Runs only while a window has grown, so that an idle link never wakes.
    review_timer: Option<Pin<Box<Sleep>>>,
    /// Only the proxy busy-polls: the enclave cannot predict its next message.
    busy_poll: Option<BusyPoll>,
    /// Dropped when the link stops taking streams, which tells every [`Link`](super::Link).
    open_for_streams: Option<watch::Sender<()>>,
}

impl Driver {
    pub(super) fn new(
        socket: Socket,
        session: Session,
        role: Role,
        config: &Config,
        open_for_streams: watch::Sender<()>,
    ) -> io::Result<Self> {
        let (socket, write_readiness) = socket.split_write_readiness()?;
        let socket = Arc::new(socket);
        Ok(Self {
            shared: Shared::new(session, socket.clone(), config.counters.clone()),
            socket,
            write_readiness,
            lent: None,
            received: 0,
            review_timer: None,
            keepalive: config.keepalive_timeout.map(Keepalive::new),
            busy_poll: (role == Role::Parent).then(BusyPoll::default),
            open_for_streams: Some(open_for_streams),
        })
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
        let mut opened = Vec::new();
        poll_fn(|cx| {
            let may_read = throttle(cx, std::mem::take(&mut self.received)).is_ready();
            let outcome = self.poll_once(cx, may_read, &mut opened);
            for id in opened.drain(..) {
                accept(Stream { shared: self.shared.clone(), id });
            }
            outcome
        })
        .await
    }

    fn poll_once(
        &mut self,
        cx: &mut Context<'_>,
        may_read: bool,
        opened: &mut Vec<u32>,
    ) -> Poll<Result<(), LinkError>> {
        let mut core = self.shared.lock();
        if let Some(block) = self.lent.take() {
            core.session.recall_loans();
            recycle_unless_lent(block);
        }
        if let Some(keepalive) = &mut self.keepalive
            && keepalive.should_ping(cx)?
        {
            core.session.ping(Instant::now().into_std());
        }
        review_windows_if_due(&mut core.session, &mut self.review_timer, cx);

        // Reading goes on while writing is blocked, or two full queues would wait for each other.
        // It also goes on after a write has failed: what the peer sent before it left may hold
        // whole replies.
        let is_blocked = write(&mut core, &mut self.write_readiness, cx)?;
        core.session.schedule_writers();
        let read = match may_read {
            true => read(&mut core, &self.socket, cx, &mut self.lent, &mut self.received)?,
            false => Read::Nothing,
        };
        opened.append(&mut core.session.incoming);
        self.open_for_streams.take_if(|_| !core.session.takes_streams());

        if core.session.is_drained() || (read == Read::End && core.session.is_retiring()) {
            return Poll::Ready(Ok(()));
        }
        match (read, &mut self.keepalive) {
            (Read::End, _) => return Poll::Ready(Err(LinkError::Closed)),
            // Readiness can lag behind the socket, so only the kernel can say that it is empty.
            (Read::Nothing, _)
                if let Some(error) = core.write_error.take_if(|_| !self.socket.has_input()) =>
            {
                return Poll::Ready(Err(error.into()));
            }
            (Read::All | Read::Part, Some(keepalive)) => keepalive.reset(),
            _ => {}
        }

        let has_work = !is_blocked && !core.session.outbox.is_empty();
        let frames_sent = std::mem::take(&mut core.frames_sent);
        if let Some(busy_poll) = &mut self.busy_poll {
            poll_again_if_due(busy_poll, frames_sent, read, cx);
        }
        if read == Read::Part || self.lent.is_some() {
            // Bulk is arriving. Its streams take it, and small messages get in between.
            wake_after_others(cx);
        } else if has_work || core.session.can_schedule_writers() {
            // The streams that were just woken run first, and may add to the batch.
            cx.waker().wake_by_ref();
        } else {
            core.driver = Some(cx.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.lock().end();
    }
}

fn review_windows_if_due(
    session: &mut Session,
    timer: &mut Option<Pin<Box<Sleep>>>,
    cx: &mut Context<'_>,
) {
    while session.needs_review {
        let running = timer.get_or_insert_with(|| Box::pin(sleep(REVIEW_PERIOD)));
        if running.as_mut().poll(cx).is_pending() {
            return;
        }
        *timer = None;
        session.review_windows();
    }
}

/// Writes what waits. Returns true if the socket has failed, or is full and will wake us.
fn write(
    core: &mut Core,
    write_readiness: &mut WriteReadiness,
    cx: &mut Context<'_>,
) -> io::Result<bool> {
    core.flush();
    // Twice at most: a new wait is never ready at once.
    while core.is_full && write_readiness.poll(cx)?.is_ready() {
        core.is_full = false;
        core.flush();
    }
    Ok(core.is_full || core.write_error.is_some())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Read {
    /// The socket was empty, or the throttle is not ready. Either will wake us.
    Nothing,
    /// We emptied the socket, and it will wake us.
    All,
    /// There may be more.
    Part,
    End,
}

/// Reads once, so that streams take their data while it is still in the cache.
fn read(
    core: &mut Core,
    socket: &Socket,
    cx: &mut Context<'_>,
    lent: &mut Option<Bytes>,
    received: &mut usize,
) -> Result<Read, LinkError> {
    let mut block = take_block();
    let count = match socket.poll_receive(cx, &mut block) {
        Poll::Ready(Ok(count @ 1..)) => count,
        nothing => {
            recycle_block(block);
            return match nothing {
                Poll::Pending => Ok(Read::Nothing),
                // A reset is a peer that closes with our ping unread.
                Poll::Ready(Err(error)) if error.kind() != io::ErrorKind::ConnectionReset => {
                    Err(error.into())
                }
                Poll::Ready(_) => Ok(Read::End),
            };
        }
    };
    let block = block.freeze();
    core.session.receive(&block.slice(..count), Instant::now().into_std())?;
    *lent = recycle_unless_lent(block);
    *received = count;
    Ok(if socket.poll_readable(cx).is_pending() { Read::All } else { Read::Part })
}

fn recycle_unless_lent(block: Bytes) -> Option<Bytes> {
    block.try_into_mut().map(recycle_block).err()
}

fn poll_again_if_due(
    busy_poll: &mut BusyPoll,
    frames_sent: usize,
    read: Read,
    cx: &mut Context<'_>,
) {
    let now = std::time::Instant::now();
    if read != Read::Nothing {
        busy_poll.received(now);
    }
    if frames_sent > 0 {
        busy_poll.sent(frames_sent, now);
    }
    if busy_poll.should_poll(now) {
        wake_after_others(cx);
    }
}
