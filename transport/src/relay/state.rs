//! A relay as a state machine that never waits. A tokio task or the event loop gives it events and
//! the time.

use std::borrow::Borrow;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::end::End;
use super::flow::{self, Fault, Step};
use super::linger::Linger;
use super::{Relay, RelayError, Side, Wait};
use crate::BareSocket;
use crate::link::Stream;

/// How many steps each flow may take before the relay yields to other connections.
const STEPS_PER_TURN: usize = 16;

/// And how much both may pass on. A few steps of bulk would keep small messages waiting.
const BYTES_PER_TURN: usize = 256 * 1024;

type Outcome = Result<(), RelayError>;

/// Both arrays go by [`Side`]. A flow has the side that it reads from.
#[derive(Debug)]
pub(crate) struct RelayState<S, T> {
    pub(crate) ends: [End<S, T>; 2],
    flows: [Flow; 2],
    /// Since the last check for idleness.
    pub(super) has_moved: bool,
    idle: Duration,
    /// What the kernel had yet to deliver at that check, if it was asked.
    undelivered: Option<usize>,
    closing: Option<Box<Closing>>,
}

#[derive(Debug)]
enum Flow {
    Running,
    Finished,
    /// The sink takes no more, which is an error if it left in the middle of something.
    Refused(Option<io::Error>),
}

#[derive(Debug)]
struct Closing {
    outcome: Outcome,
    lingers: [Option<Linger>; 2],
}

impl<S: Borrow<BareSocket>, T: Borrow<Stream>> RelayState<S, T> {
    /// At least one end must be a socket.
    pub(crate) fn new(client: End<S, T>, target: End<S, T>) -> Result<Self, RelayError> {
        let ends = [client, target];
        for side in Side::BOTH {
            if let Some(end) = ends[side as usize].as_socket() {
                end.socket().reset_unless_finished().map_err(|cause| side.failed(cause))?;
            }
        }
        Ok(Self {
            ends,
            flows: [Flow::Running, Flow::Running],
            has_moved: true,
            idle: Duration::ZERO,
            undelivered: None,
            closing: None,
        })
    }

    /// Does a turn's worth of what the ends' readiness allows. After a `Break`, drop the ends.
    pub(crate) fn advance(
        &mut self,
        limits: &Relay<'_>,
        waker: &Waker,
        now: impl Fn() -> Instant,
    ) -> ControlFlow<Outcome, Wait> {
        if self.closing.is_none() {
            let outcome = match self.run_flows(limits, waker) {
                Continue(wait) => return Continue(wait),
                Break(outcome) => outcome,
            };
            if self.flows.iter().all(|flow| matches!(flow, Flow::Finished)) {
                return Break(outcome);
            }
            self.close(outcome, limits.half_closed_timeout, now());
        }
        self.linger(now())
    }

    fn run_flows(&mut self, limits: &Relay<'_>, waker: &Waker) -> ControlFlow<Outcome, Wait> {
        let mut moved = 0;
        // A flow that has nothing to do gets an event when it has, so it is not asked twice.
        let mut is_busy = [true; 2];
        for _ in 0..STEPS_PER_TURN {
            for side in Side::BOTH {
                let is_busy = &mut is_busy[side as usize];
                *is_busy = *is_busy && self.step(side, limits, waker, &mut moved)?;
            }
            if is_busy == [false; 2] || moved >= BYTES_PER_TURN {
                break;
            }
        }
        if !Side::BOTH.iter().any(|&side| self.is_running(side)) {
            return Break(self.result(Side::Client).and(self.result(Side::Target)));
        }
        if self.watches_client()
            && let Some(cause) =
                self.ends[Side::Client as usize].as_tcp().and_then(|it| it.failure())
        {
            return Break(Err(Side::Client.failed(cause)));
        }
        Continue(if is_busy == [false; 2] { Wait::Event } else { Wait::Turn })
    }

    /// Takes one step, adds what it passed on to `moved`, and says whether anything changed. It
    /// breaks only if the source aborts.
    fn step(
        &mut self,
        side: Side,
        limits: &Relay<'_>,
        waker: &Waker,
        moved: &mut usize,
    ) -> ControlFlow<Outcome, bool> {
        let flow = &mut self.flows[side as usize];
        let (source, sink) = side.split(&mut self.ends);
        match flow {
            Flow::Running => {}
            Flow::Finished => return Continue(false),
            Flow::Refused(_) => return Continue(source.as_tcp().is_some_and(|it| it.discard())),
        }
        let Poll::Ready(step) = flow::step(source, sink, limits.counters, waker) else {
            return Continue(false);
        };
        self.has_moved = true;
        match step {
            Ok(Step::Moved(count)) => *moved += count,
            Ok(Step::Finished) => {
                source.as_socket_mut().into_iter().for_each(|end| end.input_ended = true);
                *flow = Flow::Finished;
            }
            Ok(Step::SinkClosed) => *flow = Flow::Refused(None),
            Err(Fault::Sink(cause)) => *flow = Flow::Refused(Some(cause)),
            Err(Fault::Source(cause)) => return Break(Err(side.failed(cause))),
        }
        Continue(true)
    }

    pub(super) fn is_running(&self, side: Side) -> bool {
        matches!(self.flows[side as usize], Flow::Running) && self.closing.is_none()
    }

    /// Whether the client goes unread, so that only a hang-up can show that it has gone. It must not
    /// keep its request alive then. A target that has gone is different: what it sent may be a whole reply.
    pub(super) fn watches_client(&self) -> bool {
        let client = self.ends[Side::Client as usize].as_socket();
        let is_blocked = self.is_running(Side::Client) && client.is_some_and(|end| end.is_blocked);
        is_blocked || matches!(self.flows[Side::Client as usize], Flow::Finished)
    }

    fn result(&mut self, side: Side) -> Outcome {
        match &mut self.flows[side as usize] {
            Flow::Refused(cause) => cause.take().map_or(Ok(()), |it| Err(side.other().failed(it))),
            Flow::Running | Flow::Finished => Ok(()),
        }
    }

    /// Call it every [`Relay::check_period`]. If it says that the relay has timed out, advance it.
    pub(crate) fn check_idle(&mut self, limits: &Relay<'_>, now: Instant) -> bool {
        if self.closing.is_some() {
            return false;
        }
        self.idle =
            if self.is_quiet() { self.idle + limits.check_period() } else { Duration::ZERO };
        let limit = match Side::BOTH.map(|side| self.is_running(side)) {
            [true, true] => limits.idle_timeout,
            _ => limits.idle_timeout.min(limits.half_closed_timeout),
        };
        if self.idle >= limit {
            let side = if self.is_running(Side::Client) { Side::Client } else { Side::Target };
            let cause =
                io::Error::new(io::ErrorKind::TimedOut, format!("nothing moved for {limit:?}"));
            self.close(Err(side.failed(cause)), Duration::ZERO, now);
        }
        self.closing.is_some()
    }

    /// A change in what the kernel has yet to deliver counts as moving: a slow reader can take longer
    /// than the limit to make the socket writable again.
    fn is_quiet(&mut self) -> bool {
        if std::mem::take(&mut self.has_moved) {
            self.undelivered = None;
            return false;
        }
        if self.undelivered == Some(0) {
            return true;
        }
        let sockets = self.ends.iter().filter_map(End::as_socket);
        let undelivered = sockets.map(|end| end.socket().undelivered()).sum();
        self.undelivered.replace(undelivered).unwrap_or(0) == undelivered
    }

    fn close(&mut self, outcome: Outcome, stall_timeout: Duration, now: Instant) {
        let failed = outcome.as_ref().err().map(|error| error.side);
        let lingers = Side::BOTH.map(|side| {
            let is_finished = matches!(self.flows[side.other() as usize], Flow::Finished);
            (failed != Some(side)).then(|| Linger::new(is_finished, stall_timeout, now))
        });
        self.closing = Some(Box::new(Closing { outcome, lingers }));
    }

    fn linger(&mut self, now: Instant) -> ControlFlow<Outcome, Wait> {
        let closing = self.closing.as_mut().expect("only a closing relay lingers");
        let waits = closing.lingers.iter_mut().zip(&mut self.ends).filter_map(|(linger, end)| {
            let wait = linger.as_mut().zip(end.as_tcp()).and_then(|(it, end)| it.advance(end, now));
            linger.take_if(|_| wait.is_none());
            wait
        });
        match waits.min() {
            Some(wait) => Continue(wait),
            None => Break(std::mem::replace(&mut closing.outcome, Ok(()))),
        }
    }
}
