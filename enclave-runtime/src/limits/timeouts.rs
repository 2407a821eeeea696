//! The time-outs of one connection, as a function of what it has been seen to do.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Limits;

/// In a drain, a busy HTTP/1 client is told by `Connection: close`. One that says nothing for
/// this long is closed, which could cross a request only if it spoke at that very moment.
const CLOSING_KEEP_ALIVE: Duration = Duration::from_secs(2);

/// A sweep that finds this much moved adds two to a connection's score, and any other takes one away.
/// So a transfer is steady after two sweeps, and stays so through a pause, which may be our own.
const STEADY_BYTES: u64 = 16 * 1024;
const STEADY_SCORES: RangeInclusive<u8> = 3..=8;

/// Longer than the runtime itself holds a connection back.
const STALL_TIME: Duration = Duration::from_secs(2);

/// How a connection is told to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shutdown {
    /// Finish the requests that have begun, and end cleanly.
    Graceful = 1,
    /// Stop now.
    Abort = 2,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Activity {
    pub(super) read: u64,
    pub(super) written: u64,
    /// A request is in flight, or its response is still going out.
    pub(super) is_busy: bool,
    pub(super) is_closing: bool,
    pub(super) protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Protocol {
    /// Also any connection that has yet to say.
    #[default]
    Http1,
    Http2,
    Upgraded,
}

/// What a connection moved between the last sweeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Stalled,
    /// A little, or it has only begun.
    Unknown,
    Steady,
}

#[derive(Debug, Default)]
pub(super) struct Timeouts {
    last: Activity,
    score: u8,
    /// Since a byte last moved.
    idle: Duration,
    /// Since the connection was last busy.
    waiting: Duration,
    /// Since the first byte that arrived while waiting.
    in_head: Option<Duration>,
}

impl Timeouts {
    pub(super) fn progress(&self) -> Progress {
        if self.idle >= STALL_TIME {
            Progress::Stalled
        } else if STEADY_SCORES.contains(&self.score) {
            Progress::Steady
        } else {
            Progress::Unknown
        }
    }

    /// Takes what the connection has done by now, `period` after the last call.
    pub(super) fn observe(
        &mut self,
        now: Activity,
        period: Duration,
        limits: &Limits,
    ) -> Option<Shutdown> {
        let last = std::mem::replace(&mut self.last, now);
        let has_read = now.read != last.read;
        let has_written = now.written != last.written;
        self.idle = if has_read || has_written { Duration::ZERO } else { self.idle + period };
        let is_steady = (now.read - last.read) + (now.written - last.written) >= STEADY_BYTES;
        self.score = match is_steady {
            true => (self.score + 2).min(*STEADY_SCORES.end()),
            false => self.score.saturating_sub(1),
        };
        if now.is_busy || has_written {
            self.waiting = Duration::ZERO;
            self.in_head = None;
        } else {
            self.waiting += period;
            self.in_head =
                self.in_head.map(|time| time + period).or(has_read.then_some(Duration::ZERO));
        }

        let keep_alive = if now.is_closing {
            limits.keep_alive_timeout.min(CLOSING_KEEP_ALIVE)
        } else {
            limits.keep_alive_timeout
        };
        match (now.protocol, self.in_head) {
            _ if self.idle > limits.idle_timeout => Some(Shutdown::Abort),
            (Protocol::Upgraded, _) => None,
            // The abort comes late, since the end of a reply may wait for the client's window.
            (Protocol::Http2, _) if self.waiting > limits.keep_alive_timeout.saturating_mul(4) => {
                Some(Shutdown::Abort)
            }
            (Protocol::Http2, _) => {
                (now.is_closing || self.waiting > keep_alive).then_some(Shutdown::Graceful)
            }
            (Protocol::Http1, Some(time)) => {
                (time >= limits.header_timeout).then_some(Shutdown::Abort)
            }
            // hyper does not close while it holds part of a first request.
            (Protocol::Http1, None)
                if self.waiting > keep_alive.saturating_add(limits.header_timeout) =>
            {
                Some(Shutdown::Abort)
            }
            (Protocol::Http1, None) => (self.waiting > keep_alive).then_some(Shutdown::Graceful),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENT: Activity = Activity {
        read: 0,
        written: 0,
        is_busy: false,
        is_closing: false,
        protocol: Protocol::Http1,
    };
    const BUSY: Activity = Activity { is_busy: true, ..SILENT };
    const CLOSING: Activity = Activity { is_closing: true, ..SILENT };

    /// Each shutdown, and its second, for a connection whose activity at each second is given.
    fn shutdowns(activity: impl Fn(u64) -> Activity) -> impl Iterator<Item = (Shutdown, u64)> {
        let mut timeouts = Timeouts::default();
        (1..10_000).filter_map(move |second| {
            let how =
                timeouts.observe(activity(second), Duration::from_secs(1), &Limits::default());
            Some((how?, second))
        })
    }

    #[test]
    fn a_head_that_trickles_is_cut_and_a_quiet_connection_is_closed() {
        let trickle = |second| Activity { read: second, ..SILENT };
        assert_eq!(shutdowns(trickle).next(), Some((Shutdown::Abort, 31)));
        assert_eq!(shutdowns(|_| SILENT).next(), Some((Shutdown::Graceful, 76)));
    }

    #[test]
    fn long_polls_and_websockets_last_until_the_idle_limit() {
        let poll = Activity { read: 1, ..BUSY };
        assert_eq!(shutdowns(|_| poll).next(), Some((Shutdown::Abort, 3602)));
        let websocket = Activity { read: 1, protocol: Protocol::Upgraded, ..CLOSING };
        assert_eq!(shutdowns(|_| websocket).next(), Some((Shutdown::Abort, 3602)));
    }

    #[test]
    fn an_http2_client_that_ignores_goaway_is_cut_however_it_trickles() {
        let trickle = |second| Activity { read: second, protocol: Protocol::Http2, ..SILENT };
        let abort = shutdowns(trickle).find(|&(how, _)| how == Shutdown::Abort);
        assert_eq!(abort, Some((Shutdown::Abort, 301)));
    }

    #[test]
    fn a_transfer_is_steady_after_two_sweeps_and_stalled_only_after_a_long_pause() {
        use Progress::{Stalled, Steady, Unknown};
        let mut timeouts = Timeouts::default();
        let progress = [1, 2, 3, 3, 3, 3, 3].map(|sweeps| {
            let activity = Activity { read: sweeps * STEADY_BYTES, ..BUSY };
            timeouts.observe(activity, Duration::from_millis(500), &Limits::default());
            timeouts.progress()
        });
        assert_eq!(progress, [Unknown, Steady, Steady, Steady, Steady, Steady, Stalled]);
    }

    #[test]
    fn slow_transfers_are_never_cut() {
        assert_eq!(shutdowns(|second| Activity { written: second / 600, ..BUSY }).next(), None);
        assert_eq!(shutdowns(|second| Activity { read: second / 600, ..BUSY }).next(), None);
    }

    #[test]
    fn a_drain_tells_http2_at_once_and_waits_for_http1_to_go_quiet() {
        let http2 = Activity { protocol: Protocol::Http2, is_busy: true, ..CLOSING };
        assert_eq!(shutdowns(|_| http2).next(), Some((Shutdown::Graceful, 1)));
        let http1 = |second: u64| Activity { written: second.min(10), ..CLOSING };
        assert_eq!(shutdowns(http1).next(), Some((Shutdown::Graceful, 13)));
    }
}
