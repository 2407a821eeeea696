//! Notices that a relay has stopped moving, without reading the clock for each message.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// The timer checks this often within the limit, so it may be late by that share of it.
const CHECKS: u32 = 4;

#[derive(Debug)]
pub(super) struct IdleTimer {
    limit: Duration,
    timer: Pin<Box<Sleep>>,
    moved: bool,
    idle_checks: u32,
    undelivered: usize,
}

impl IdleTimer {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            timer: Box::pin(sleep(limit / CHECKS)),
            moved: false,
            idle_checks: 0,
            undelivered: 0,
        }
    }

    pub(super) fn shorten(&mut self, limit: Duration) {
        if limit < self.limit {
            self.limit = limit;
            self.rearm();
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.idle_checks >= CHECKS
    }

    /// Ready once nothing has moved for the limit. A change in what the kernel has yet to deliver
    /// counts as moving: a slow reader can take longer than that to make the socket writable again.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        moved: bool,
        undelivered: impl Fn() -> usize,
    ) -> Poll<io::Error> {
        self.moved |= moved;
        while self.timer.as_mut().poll(cx).is_ready() {
            let before = std::mem::replace(&mut self.undelivered, undelivered());
            let is_quiet = !std::mem::take(&mut self.moved) && before == self.undelivered;
            self.idle_checks = if is_quiet { self.idle_checks + 1 } else { 0 };
            if self.has_expired() {
                let message = format!("nothing moved for {:?}", self.limit);
                return Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            self.rearm();
        }
        Poll::Pending
    }

    fn rearm(&mut self) {
        self.timer.as_mut().reset(Instant::now() + self.limit / CHECKS);
    }
}
