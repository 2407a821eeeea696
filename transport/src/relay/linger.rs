//! Closing a relay's TCP socket without taking back what was already written to it.
//!
//! Closing with unread input, or with zero linger, sends a reset and throws away all that the
//! peer has not acknowledged. So before either, we wait for that acknowledgement.

use std::borrow::Borrow;
use std::time::{Duration, Instant};

use super::Wait;
use super::end::SocketEnd;
use crate::BareSocket;

/// No event says that the peer has acknowledged everything, so the socket is polled, with back-off.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A peer that was sent a clean end usually closes, which needs no polling. It gets this long to.
const CLOSING_TIME: Duration = Duration::from_millis(50);

/// Some systems drop unread data on a reset. A client that was still sending gets this long to
/// read the reply that told it to stop.
const READING_TIME: Duration = Duration::from_millis(500);

/// The wait until a socket can be closed, or its peer has taken nothing for `stall_timeout`.
#[derive(Debug)]
pub(super) struct Linger {
    /// Its output was ended cleanly.
    is_finished: bool,
    stall_timeout: Duration,
    interval: Duration,
    next_poll: Instant,
    undelivered: usize,
    last_progress: Instant,
    is_reading_time: bool,
}

impl Linger {
    pub(super) fn new(is_finished: bool, stall_timeout: Duration, now: Instant) -> Self {
        let interval = if is_finished { CLOSING_TIME } else { MIN_POLL_INTERVAL };
        Self {
            is_finished,
            stall_timeout,
            interval,
            next_poll: now + interval,
            undelivered: usize::MAX,
            last_progress: now,
            is_reading_time: false,
        }
    }

    /// `None` means that the socket can be closed.
    pub(super) fn advance<S: Borrow<BareSocket>>(
        &mut self,
        end: &mut SocketEnd<S>,
        now: Instant,
    ) -> Option<Wait> {
        let has_input = !self.is_reading_time && end.discard();
        if end.input_ended && self.is_finished {
            // Nothing more can come in to provoke a reset, so the kernel will deliver.
            return None;
        }
        if now >= self.next_poll {
            if self.is_reading_time {
                let _ = end.socket().reset_unless_finished();
                return None;
            }
            if self.is_delivering(end.socket().undelivered(), now) {
                self.interval = MAX_POLL_INTERVAL.min(self.interval * 2);
            } else if end.lost_input && !end.input_ended {
                self.is_reading_time = true;
                self.interval = READING_TIME;
            } else {
                return None;
            }
            self.next_poll = now + self.interval;
        }
        Some(if has_input { Wait::Turn } else { Wait::EventOr(self.next_poll) })
    }

    fn is_delivering(&mut self, undelivered: usize, now: Instant) -> bool {
        if undelivered < self.undelivered {
            self.undelivered = undelivered;
            self.last_progress = now;
            return undelivered > 0;
        }
        now.duration_since(self.last_progress) < self.stall_timeout
    }
}
