//! The task that reads a link's socket, writes what its streams left, and watches the peer.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::shared::{Core, Shared};
use super::{LinkError, Stream};
use crate::Socket;
use crate::buffer::with_scratch;

/// How many pings go unanswered within the silence limit.
const PINGS_PER_LIMIT: u32 = 8;

/// Does a link's work. Nothing moves unless it runs, and dropping it ends the link.
#[derive(Debug)]
pub struct Driver {
    shared: Shared,
    socket: Arc<Socket>,
    pulse: Option<Pulse>,
    /// Dropped when the link stops taking streams, which tells every [`Link`](super::Link).
    open_for_streams: Option<watch::Sender<()>>,
}

impl Driver {
    pub(super) fn new(
        shared: Shared,
        socket: Arc<Socket>,
        silence_limit: Option<Duration>,
        open_for_streams: watch::Sender<()>,
    ) -> Self {
        Self {
            shared,
            socket,
            pulse: silence_limit.map(Pulse::new),
            open_for_streams: Some(open_for_streams),
        }
    }

    /// Runs the link until it has retired or fails, and gives `accept` each stream that the peer
    /// opens. To refuse a stream, drop it.
    pub async fn run(mut self, mut accept: impl FnMut(Stream)) -> Result<(), LinkError> {
        let mut opened = Vec::new();
        poll_fn(|cx| {
            let outcome = self.poll_turn(cx, &mut opened);
            for id in opened.drain(..) {
                accept(Stream::new(self.shared.clone(), id));
            }
            outcome
        })
        .await
    }

    fn poll_turn(
        &mut self,
        cx: &mut Context<'_>,
        opened: &mut Vec<u32>,
    ) -> Poll<Result<(), LinkError>> {
        let mut core = self.shared.lock();
        if let Some(pulse) = &mut self.pulse
            && pulse.should_ping(cx)?
        {
            core.session.ping(Instant::now().into_std());
        }

        // Reading goes on while writing is blocked, or two full queues would wait for each other.
        // It also goes on after a write has failed: what the peer sent before it left may hold
        // whole replies.
        let is_blocked = write(&mut core, &self.socket, cx);
        core.session.call_turns();
        let read = with_scratch(|scratch| read(&mut core, &self.socket, cx, scratch))?;
        opened.append(&mut core.session.incoming);
        self.open_for_streams.take_if(|_| !core.session.takes_streams());

        if core.session.is_drained() || (read == Read::End && core.session.is_retiring()) {
            return Poll::Ready(Ok(()));
        }
        match (read, &mut self.pulse) {
            (Read::End, _) => return Poll::Ready(Err(LinkError::Closed)),
            // Readiness can lag behind the socket, so only the kernel can say that it is empty.
            (Read::Nothing, _)
                if let Some(error) = core.write_error.take_if(|_| !self.socket.has_input()) =>
            {
                return Poll::Ready(Err(error.into()));
            }
            (Read::All | Read::Part, Some(pulse)) => pulse.unanswered = 0,
            _ => {}
        }

        let has_work = !is_blocked && !core.session.outbox.is_empty();
        if read == Read::Part || has_work || core.session.has_turns_to_call() {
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

/// Writes what waits. Returns true if the socket has failed, or is full and will wake us.
fn write(core: &mut Core, socket: &Socket, cx: &mut Context<'_>) -> bool {
    core.flush();
    core.write_error.is_some()
        || (!core.session.outbox.is_empty() && socket.poll_writable(cx).is_pending())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Read {
    /// The socket was empty, and will wake us.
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
    scratch: &mut [u8],
) -> Result<Read, LinkError> {
    match socket.poll_receive(cx, scratch) {
        Poll::Pending => Ok(Read::Nothing),
        Poll::Ready(Ok(0)) => Ok(Read::End),
        // A peer that closes with our ping unread.
        Poll::Ready(Err(error)) if error.kind() == std::io::ErrorKind::ConnectionReset => {
            Ok(Read::End)
        }
        Poll::Ready(Err(error)) => Err(error.into()),
        Poll::Ready(Ok(count)) => {
            core.session.receive(&scratch[..count], Instant::now().into_std())?;
            if let refused @ 1.. = std::mem::take(&mut core.session.refused) {
                core.counters.add_refused_streams(refused);
            }
            Ok(if socket.poll_readable(cx).is_pending() { Read::All } else { Read::Part })
        }
    }
}

/// Pings the peer, and notices when it stops sending anything.
///
/// It counts pings and not time, so a pause of our own is never blamed on the peer.
#[derive(Debug)]
struct Pulse {
    limit: Duration,
    ticks: Interval,
    unanswered: u32,
}

impl Pulse {
    fn new(limit: Duration) -> Self {
        let period = (limit / PINGS_PER_LIMIT).max(Duration::from_millis(1));
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { limit, ticks, unanswered: 0 }
    }

    fn should_ping(&mut self, cx: &mut Context<'_>) -> Result<bool, LinkError> {
        let mut ticked = false;
        while self.ticks.poll_tick(cx).is_ready() {
            ticked = true;
        }
        self.unanswered += u32::from(ticked);
        if self.unanswered > PINGS_PER_LIMIT {
            return Err(LinkError::Silent(self.limit));
        }
        Ok(ticked)
    }
}
