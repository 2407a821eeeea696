//! The time-outs of one connection, as a function of what it has been seen to do.

use std::time::Duration;

use super::Limits;

/// In a drain, a busy HTTP/1 client is told by `Connection: close`. One that says nothing for
/// this long is closed, which could cross a request only if it spoke at that very moment.
const CLOSING_KEEP_ALIVE: Duration = Duration::from_secs(2);

/// How a connection is told to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Debug, Default)]
pub(super) struct Timeouts {
    last: Activity,
    /// Since a byte last moved.
    idle: Duration,
    /// Since the connection was last busy.
    waiting: Duration,
    /// Since the first byte that arrived while waiting.
    in_head: Option<Duration>,
}

impl Timeouts {
    pub(super) fn is_stalled(&self) -> bool {
        !self.idle.is_zero()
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

    /// The first shutdown, and its second, for a connection whose activity at each second is given.
    fn first_shutdown(activity: impl Fn(u64) -> Activity) -> Option<(Shutdown, u64)> {
        let mut timeouts = Timeouts::default();
        (1..10_000).find_map(|second| {
            Some((
                timeouts.observe(activity(second), Duration::from_secs(1), &Limits::default())?,
                second,
            ))
        })
    }

    #[test]
    fn a_head_that_trickles_is_cut_and_a_quiet_connection_is_closed() {
        assert_eq!(
            first_shutdown(|second| Activity { read: second, ..Activity::default() }),
            Some((Shutdown::Abort, 31))
        );
        assert_eq!(first_shutdown(|_| Activity::default()), Some((Shutdown::Graceful, 76)));
    }

    #[test]
    fn long_polls_and_websockets_last_until_the_idle_limit() {
        let poll = Activity { read: 1, is_busy: true, ..Activity::default() };
        assert_eq!(first_shutdown(|_| poll), Some((Shutdown::Abort, 3602)));
        let websocket = Activity {
            read: 1,
            protocol: Protocol::Upgraded,
            is_closing: true,
            ..Activity::default()
        };
        assert_eq!(first_shutdown(|_| websocket), Some((Shutdown::Abort, 3602)));
    }

    #[test]
    fn an_http2_client_that_ignores_goaway_is_cut_however_it_trickles() {
        let mut timeouts = Timeouts::default();
        let mut observe = |read| {
            let activity = Activity { read, protocol: Protocol::Http2, ..Activity::default() };
            timeouts.observe(activity, Duration::from_secs(1), &Limits::default())
        };
        assert_eq!((1..1000).find(|&second| observe(second) == Some(Shutdown::Abort)), Some(301));
    }

    #[test]
    fn slow_transfers_are_never_cut() {
        assert_eq!(
            first_shutdown(|second| Activity {
                written: second / 600,
                is_busy: true,
                ..Activity::default()
            }),
            None
        );
        assert_eq!(
            first_shutdown(|second| Activity {
                read: second / 600,
                is_busy: true,
                ..Activity::default()
            }),
            None
        );
    }

    #[test]
    fn a_drain_tells_http2_at_once_and_waits_for_http1_to_go_quiet() {
        let closing = Activity { is_closing: true, ..Activity::default() };
        assert_eq!(
            first_shutdown(|_| Activity { protocol: Protocol::Http2, is_busy: true, ..closing }),
            Some((Shutdown::Graceful, 1))
        );
        assert_eq!(
            first_shutdown(|second| Activity { written: second.min(10), ..closing }),
            Some((Shutdown::Graceful, 13))
        );
    }
}
