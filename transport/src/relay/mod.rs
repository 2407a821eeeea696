//! Joins two connections, and ends each the way that the other ended.
//!
//! A relay is two independent flows. A clean end of one is passed on as a half-close, and the
//! other goes on. If a source aborts, its sink gets what did arrive and then a reset. If a sink
//! leaves, whatever it had sent is still delivered.
//!
//! A flow starts on its thread's shared buffer and moves to `splice` once its reads come back
//! full. It holds a buffer or a pipe only while its sink is behind.

pub(crate) mod bridge;
mod end;
mod flow;
mod linger;
mod reader;
mod small;
mod state;
mod task;

use std::time::{Duration, Instant};
use std::{fmt, io};

#[cfg(feature = "event-loop")]
pub(crate) use self::end::End;
pub(crate) use self::state::RelayState;
use crate::Counters;

/// Idleness is checked this often within the shorter limit, so a time-out may be late by that share of it.
const CHECKS: u32 = 4;

/// What relays share: their limits, and where they count.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Relay<'a> {
    /// How long both directions may move nothing. An hour by default.
    pub idle_timeout: Duration,
    /// Once one direction has ended, how long the other may move nothing. Five minutes by default.
    pub half_closed_timeout: Duration,
    pub(crate) counters: &'a Counters,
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

    pub(crate) fn check_period(&self) -> Duration {
        self.idle_timeout.min(self.half_closed_timeout) / CHECKS
    }
}

/// When a relay has to be advanced again. The soonest is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// As soon as the others have had their turn.
    Turn,
    /// At an event, or else at this time.
    EventOr(Instant),
    /// When a socket's readiness or the stream changes.
    Event,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Client, Self::Target];

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Client => Self::Target,
            Self::Target => Self::Client,
        }
    }

    /// This side's of a pair, and the other's.
    fn split<T>(self, [client, target]: &mut [T; 2]) -> (&mut T, &mut T) {
        match self {
            Self::Client => (client, target),
            Self::Target => (target, client),
        }
    }

    pub(crate) fn failed(self, cause: io::Error) -> RelayError {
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
