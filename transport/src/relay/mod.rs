//! Joins two connections, and ends each the way that the other ended.
//!
//! A relay is two independent flows. A clean end of one is passed on as a half-close, and the
//! other goes on. If a source aborts, its sink gets what did arrive and then a reset. If a sink
//! leaves, whatever it had sent is still delivered.
//!
//! A flow starts on its thread's shared buffer and moves to `splice` once its reads come back
//! full. It holds a buffer or a pipe only while its sink is behind.

pub(crate) mod bridge;
mod flow;
mod idle_timer;
mod leg;
mod reader;

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use self::flow::{Fault, Flow, Forward, IntoLink, OutOfLink, Step};
use self::idle_timer::IdleTimer;
use self::leg::Leg;
use crate::link::Stream;
use crate::workers::wake_after_others;
use crate::{Counters, Socket};

/// How many steps each flow may take before the relay yields to other connections.
const STEPS_PER_POLL: usize = 16;

/// And how much both may pass on. A few steps of bulk would keep small messages waiting.
const BYTES_PER_POLL: usize = 256 * 1024;

/// What relays share: their limits, and where they count.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Relay<'a> {
    /// How long both directions may move nothing. An hour by default.
    pub idle_timeout: Duration,
    /// Once one direction has ended, how long the other may move nothing. Five minutes by default.
    pub half_closed_timeout: Duration,
    counters: &'a Counters,
}

/// One end of a relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The end that connected to us.
    Client,
    /// The end that we connected to.
    Target,
}

/// A relay that did not end cleanly both ways.
#[derive(Debug, thiserror::Error)]
#[error("{side}: {cause}")]
#[non_exhaustive]
pub struct RelayError {
    /// The end that failed.
    pub side: Side,
    /// How it failed.
    pub cause: io::Error,
}

impl<'a> Relay<'a> {
    /// The default limits.
    pub fn new(counters: &'a Counters) -> Self {
        Self {
            idle_timeout: Duration::from_secs(3600),
            half_closed_timeout: Duration::from_secs(300),
            counters,
        }
    }

    /// Relays between two sockets until both directions have ended. Drop them afterwards.
    ///
    /// VSOCK and Unix sockets cannot signal a reset, so their peers see an abort as a clean end.
    pub async fn sockets(self, client: &Socket, target: &Socket) -> Result<(), RelayError> {
        client.reset_unless_finished().map_err(|cause| Side::Client.failed(cause))?;
        target.reset_unless_finished().map_err(|cause| Side::Target.failed(cause))?;
        let up = Half::new(Side::Client, Forward::new(client, target, self.counters), Some(client));
        let down =
            Half::new(Side::Target, Forward::new(target, client, self.counters), Some(target));
        Halves::new(up, down, &self).run().await
    }

    /// Relays between a socket and a stream until both directions have ended. Drop them afterwards.
    pub async fn over_link(self, client: &Socket, target: &Stream) -> Result<(), RelayError> {
        client.reset_unless_finished().map_err(|cause| Side::Client.failed(cause))?;
        let up = Half::new(Side::Client, IntoLink::new(client, target), Some(client));
        let down = OutOfLink { source: target, sink: client, counters: self.counters };
        Halves::new(up, Half::new(Side::Target, down, None), &self).run().await
    }

    /// As [`over_link`](Self::over_link), at the link's other end: the stream is the client.
    pub async fn from_link(self, client: &Stream, target: &Socket) -> Result<(), RelayError> {
        target.reset_unless_finished().map_err(|cause| Side::Target.failed(cause))?;
        let up = OutOfLink { source: client, sink: target, counters: self.counters };
        let down = Half::new(Side::Target, IntoLink::new(target, client), Some(target));
        Halves::new(Half::new(Side::Client, up, None), down, &self).run().await
    }

    /// After a [`bridge`](crate::bridge()) has failed, waits until its other end has taken what was
    /// written to it. Dropping the socket is then a reset that takes nothing back.
    pub async fn linger(self, error: &RelayError, socket: &Socket) {
        let _ = socket.reset_unless_finished();
        if error.cause.kind() != io::ErrorKind::TimedOut {
            Leg::new(Some(socket)).linger(false, self.half_closed_timeout).await;
        }
    }
}

/// One direction, with the end that it reads from.
struct Half<'a, F> {
    side: Side,
    flow: F,
    source: Leg<'a>,
    state: State,
}

enum State {
    Running,
    Finished,
    /// The sink takes no more, which is an error if it left in the middle of something.
    Refused(Option<io::Error>),
}

impl<'a, F: Flow> Half<'a, F> {
    fn new(side: Side, flow: F, source: Option<&'a Socket>) -> Self {
        Self { side, flow, source: Leg::new(source), state: State::Running }
    }

    /// Takes one step, adds what it passed on to `moved`, and says whether anything changed. It
    /// fails only if the source aborts.
    fn step(&mut self, cx: &mut Context<'_>, moved: &mut usize) -> Result<bool, RelayError> {
        match self.state {
            State::Running => {}
            State::Finished => return Ok(false),
            State::Refused(_) => {
                let _ = self.source.poll_discard(cx);
                return Ok(false);
            }
        }
        let Poll::Ready(step) = self.flow.poll_step(cx) else { return Ok(false) };
        match step {
            Ok(Step::Moved(count)) => *moved += count,
            Ok(Step::Finished) => {
                self.source.mark_input_ended();
                self.state = State::Finished;
            }
            Ok(Step::SinkClosed) => self.state = State::Refused(None),
            Err(Fault::Sink(cause)) => self.state = State::Refused(Some(cause)),
            Err(Fault::Source(cause)) => return Err(self.side.failed(cause)),
        }
        Ok(true)
    }

    fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    fn is_finished(&self) -> bool {
        matches!(self.state, State::Finished)
    }

    fn result(&mut self) -> Result<(), RelayError> {
        match &mut self.state {
            State::Refused(cause) => {
                cause.take().map_or(Ok(()), |cause| Err(self.side.other().failed(cause)))
            }
            State::Running | State::Finished => Ok(()),
        }
    }
}

struct Halves<'a, U, D> {
    up: Half<'a, U>,
    down: Half<'a, D>,
    half_closed_timeout: Duration,
    idle_timer: IdleTimer,
}

impl<'a, U: Flow, D: Flow> Halves<'a, U, D> {
    fn new(up: Half<'a, U>, down: Half<'a, D>, limits: &Relay<'_>) -> Self {
        Self {
            up,
            down,
            half_closed_timeout: limits.half_closed_timeout,
            idle_timer: IdleTimer::new(limits.idle_timeout),
        }
    }

    async fn run(&mut self) -> Result<(), RelayError> {
        let outcome = poll_fn(|cx| self.poll(cx)).await;
        if !(self.up.is_finished() && self.down.is_finished()) {
            let failed = outcome.as_ref().err().map(|error| error.side);
            Box::pin(self.linger(failed)).await;
        }
        outcome
    }

    async fn linger(&mut self, failed: Option<Side>) {
        let stall_timeout =
            if self.idle_timer.has_expired() { Duration::ZERO } else { self.half_closed_timeout };
        if failed != Some(Side::Client) {
            self.up.source.linger(self.down.is_finished(), stall_timeout).await;
        }
        if failed != Some(Side::Target) {
            self.down.source.linger(self.up.is_finished(), stall_timeout).await;
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), RelayError>> {
        let mut steps = 0;
        let mut moved = 0;
        // A flow that has nothing to do is woken when it has, so it is not asked twice.
        let mut up = true;
        let mut down = true;
        loop {
            up = up && self.up.step(cx, &mut moved)?;
            down = down && self.down.step(cx, &mut moved)?;
            if !(up || down) {
                break;
            }
            steps += 1;
            if steps == STEPS_PER_POLL || moved >= BYTES_PER_POLL {
                wake_after_others(cx);
                break;
            }
        }
        let waiting_for = match (self.up.is_running(), self.down.is_running()) {
            (false, false) => return Poll::Ready(self.up.result().and(self.down.result())),
            (true, _) => Side::Client,
            (false, true) => Side::Target,
        };
        // A client that has gone must not keep its request alive. A target that has gone is
        // different: what it sent may be a whole reply.
        let is_unread =
            self.up.is_finished() || (self.up.is_running() && self.up.flow.is_blocked());
        if is_unread && let Poll::Ready(cause) = self.up.source.poll_failure(cx) {
            return Poll::Ready(Err(Side::Client.failed(cause)));
        }
        if !(self.up.is_running() && self.down.is_running()) {
            self.idle_timer.shorten(self.half_closed_timeout);
        }
        let undelivered = || self.up.source.undelivered() + self.down.source.undelivered();
        self.idle_timer.poll(cx, steps > 0, undelivered).map(|cause| Err(waiting_for.failed(cause)))
    }
}

impl Side {
    fn other(self) -> Self {
        match self {
            Self::Client => Self::Target,
            Self::Target => Self::Client,
        }
    }

    fn failed(self, cause: io::Error) -> RelayError {
        RelayError { side: self, cause }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Client => "client",
            Self::Target => "target",
        })
    }
}
