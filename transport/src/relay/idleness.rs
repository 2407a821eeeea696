//! Notices that a relay has stopped moving, without reading the clock for each message.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// The timer looks this often within the limit, so it may be late by that share of it.
const LOOKS: u32 = 4;

#[derive(Debug)]
pub(super) struct Idleness {
    limit: Duration,
    timer: Pin<Box<Sleep>>,
    moved: bool,
    quiet_looks: u32,
    undelivered: usize,
}

impl Idleness {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            timer: Box::pin(sleep(limit / LOOKS)),
            moved: false,
            quiet_looks: 0,
            undelivered: 0,
        }
    }

    pub(super) fn shorten(&mut self, limit: Duration) {
        if limit < self.limit {
            self.limit = limit;
            self.wind();
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.quiet_looks >= LOOKS
    }

    /// Ready once nothing has moved for the limit. A change in what the kernel has yet to deliver
    /// counts as moving: a slow reader can take longer than that to make room for our next write.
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
            self.quiet_looks = if is_quiet { self.quiet_looks + 1 } else { 0 };
            if self.has_expired() {
                let message = format!("nothing moved for {:?}", self.limit);
                return Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            self.wind();
        }
        Poll::Pending
    }

    fn wind(&mut self) {
        self.timer.as_mut().reset(Instant::now() + self.limit / LOOKS);
    }
}
