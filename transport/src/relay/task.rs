//! Running a relay in a tokio task.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep, sleep};

use super::end::{End, SocketEnd};
use super::linger::Linger;
use super::{Relay, RelayError, RelayState, Side, Wait};
use crate::link::Stream;
use crate::workers::wake_after_others;
use crate::{BareSocket, Kind, Socket};

impl Relay<'_> {
    /// Relays between two sockets until both directions have ended. Drop them afterwards.
    ///
    /// VSOCK and Unix sockets cannot signal a reset, so their peers see an abort as a clean end.
    pub async fn sockets(self, client: &Socket, target: &Socket) -> Result<(), RelayError> {
        let state = RelayState::new(End::socket(&**client), End::socket(&**target))?;
        self.run(state, [Some(client), Some(target)]).await
    }

    /// Relays between a socket and a stream until both directions have ended. Drop them afterwards.
    pub async fn over_link(self, client: &Socket, target: &Stream) -> Result<(), RelayError> {
        let state = RelayState::new(End::socket(&**client), End::Stream(target))?;
        self.run(state, [Some(client), None]).await
    }

    /// As [`over_link`](Self::over_link), at the link's other end: the stream is the client.
    pub async fn from_link(self, client: &Stream, target: &Socket) -> Result<(), RelayError> {
        let state = RelayState::new(End::Stream(client), End::socket(&**target))?;
        self.run(state, [None, Some(target)]).await
    }

    /// After a [`bridge`](crate::bridge()) has failed, waits until its other end has taken what was
    /// written to it. Dropping the socket is then a reset that takes nothing back.
    pub async fn linger(self, error: &RelayError, socket: &Socket) {
        let _ = socket.reset_unless_finished();
        if error.cause.kind() == io::ErrorKind::TimedOut || socket.kind() != Kind::Tcp {
            return;
        }
        let mut end = SocketEnd::new(&**socket);
        let mut linger = Linger::new(false, self.half_closed_timeout, now());
        let mut timer = pin!(sleep(self.half_closed_timeout));
        poll_fn(|cx| {
            while let Some(wait) = linger.advance(&mut end, now()) {
                if !socket.take_events(cx, &mut end.readiness, false).unwrap_or(false) {
                    ready!(poll_wait(wait, timer.as_mut(), cx));
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    async fn run(
        self,
        mut state: RelayState<&BareSocket, &Stream>,
        sockets: [Option<&Socket>; 2],
    ) -> Result<(), RelayError> {
        // One timer serves for the checks of idleness, and then for lingering.
        let mut timer = pin!(sleep(self.check_period()));
        poll_fn(|cx| {
            take_events(&mut state, sockets, cx)?;
            loop {
                let wait = match state.advance(&self, cx.waker(), now) {
                    Continue(wait) => wait,
                    Break(outcome) => return Poll::Ready(outcome),
                };
                if wait != Wait::Turn && take_events(&mut state, sockets, cx)? {
                    continue;
                }
                ready!(poll_wait(wait, timer.as_mut(), cx));
                if wait == Wait::Event {
                    state.check_idle(&self, now());
                    timer.as_mut().reset(Instant::now() + self.check_period());
                }
            }
        })
        .await
    }
}

#[inline]
fn take_events(
    state: &mut RelayState<&BareSocket, &Stream>,
    sockets: [Option<&Socket>; 2],
    cx: &mut Context<'_>,
) -> Result<bool, RelayError> {
    let watches_client = state.watches_client();
    let mut has_changed = false;
    for ((side, end), socket) in Side::BOTH.into_iter().zip(&mut state.ends).zip(sockets) {
        if let Some((end, socket)) = end.as_socket_mut().zip(socket) {
            let wants_hang_up =
                watches_client && side == Side::Client && socket.kind() == Kind::Tcp;
            let taken = socket.take_events(cx, &mut end.readiness, wants_hang_up);
            has_changed |= taken.map_err(|cause| side.failed(cause))?;
        }
    }
    Ok(has_changed)
}

/// Ready when `timer` is, after it has been set to any time that `wait` has.
fn poll_wait(wait: Wait, mut timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Poll<()> {
    match wait {
        Wait::Turn => {
            wake_after_others(cx);
            return Poll::Pending;
        }
        Wait::EventOr(time) => timer.as_mut().reset(time.into()),
        Wait::Event => {}
    }
    timer.poll(cx)
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}
