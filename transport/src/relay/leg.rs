//! Closing a relay's TCP leg without taking back what was already written to it.
//!
//! Closing with unread input, or with zero linger, sends a reset and throws away all that the
//! peer has not acknowledged. So before either, we wait for that acknowledgement.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::buffer::with_scratch;
use crate::{Kind, Socket};

/// No event says that the peer has acknowledged everything, so the socket is polled, with back-off.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A peer that was sent a clean end usually closes, which needs no polling. It gets this long to.
const CLOSING_TIME: Duration = Duration::from_millis(50);

/// Some systems drop unread data on a reset. A client that was still sending gets this long to
/// read the reply that told it to stop.
const READING_TIME: Duration = Duration::from_millis(500);

/// One end of a relay. Only TCP needs this care: the other kinds deliver what they accepted.
pub(super) struct Leg<'a> {
    tcp: Option<&'a Socket>,
    input_ended: bool,
    lost_input: bool,
    /// Made when first needed, since most connections are always being read.
    failure: Option<Pin<Box<dyn Future<Output = io::Error> + Send + 'a>>>,
}

impl<'a> Leg<'a> {
    pub(super) fn new(socket: Option<&'a Socket>) -> Self {
        let tcp = socket.filter(|socket| socket.kind() == Kind::Tcp);
        Self { tcp, input_ended: false, lost_input: false, failure: None }
    }

    pub(super) fn undelivered(&self) -> usize {
        self.tcp.map_or(0, Socket::undelivered)
    }

    pub(super) fn mark_input_ended(&mut self) {
        self.input_ended = true;
    }

    /// Notices a reset while the socket is not being read. Input that its sender did finish is
    /// still wanted, so a reset behind that counts only once it has all been taken.
    pub(super) fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        let Some(socket) = self.tcp else { return Poll::Pending };
        let failure = self.failure.get_or_insert_with(|| Box::pin(socket.failure()));
        let error = std::task::ready!(failure.as_mut().poll(cx));
        self.failure = None;
        let is_final = self.input_ended || error.kind() != io::ErrorKind::BrokenPipe;
        if is_final { Poll::Ready(error) } else { Poll::Pending }
    }

    /// Throws away input that has nowhere to go, since its sender may read nothing until it has
    /// sent it all. Ready when the input has ended. The task's tokio budget bounds the loop.
    pub(super) fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let (Some(socket), false) = (self.tcp, self.input_ended) {
            match std::task::ready!(with_scratch(|scratch| socket.poll_receive(cx, scratch))) {
                Ok(1..) => self.lost_input = true,
                Ok(0) | Err(_) => self.input_ended = true,
            }
        }
        Poll::Ready(())
    }

    /// Waits until the socket can be closed, or its peer has taken nothing for `stall_timeout`.
    ///
    /// `finished` says that its output was ended cleanly.
    pub(super) async fn linger(&mut self, finished: bool, stall_timeout: Duration) {
        let Some(socket) = self.tcp else { return };
        let mut interval = if finished { CLOSING_TIME } else { MIN_POLL_INTERVAL };
        let mut last = usize::MAX;
        let mut last_progress = Instant::now();
        loop {
            if self.input_ended {
                if finished {
                    // Nothing more can come in to provoke a reset, so the kernel will deliver.
                    return;
                }
                sleep(interval).await;
            } else if timeout(interval, poll_fn(|cx| self.poll_discard(cx))).await.is_ok() {
                continue;
            }
            match socket.undelivered() {
                0 => break,
                left if left < last => {
                    last = left;
                    last_progress = Instant::now();
                }
                _ if last_progress.elapsed() >= stall_timeout => break,
                _ => {}
            }
            interval = MAX_POLL_INTERVAL.min(interval * 2);
        }
        if self.lost_input && !self.input_ended {
            sleep(READING_TIME).await;
            let _ = socket.reset_unless_finished();
        }
    }
}
