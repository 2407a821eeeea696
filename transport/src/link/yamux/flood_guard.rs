//! Tells a flood from a busy peer.
//!
//! Each bound is one that our own side cannot reach, however its clients behave. Otherwise a
//! stranger's flood of connections could end a link that carries other people's streams.

use std::time::{Duration, Instant};

use super::error::Violation;

/// A side has at most this many opens that the other has not acknowledged.
pub(super) const MAX_UNACKED_OPENS: usize = 4096;

/// A stream is reset once. This allows for peers that also answer stray frames with a reset.
const SPARE_RESETS: u64 = 1024;

const PINGS_PER_SECOND: u32 = 1024;

#[derive(Debug, Default)]
pub(super) struct FloodGuard {
    streams: u64,
    resets: u64,
    pings: u32,
    pings_since: Option<Instant>,
}

impl FloodGuard {
    pub(super) fn count_stream(&mut self) {
        self.streams += 1;
    }

    pub(super) fn count_reset(&mut self) -> Result<(), Violation> {
        self.resets += 1;
        (self.resets <= self.streams + SPARE_RESETS)
            .then_some(())
            .ok_or(Violation::Flood { of: "resets" })
    }

    pub(super) fn count_ping(&mut self, now: Instant) -> Result<(), Violation> {
        if self.pings_since.is_none_or(|since| now.duration_since(since) >= Duration::from_secs(1))
        {
            self.pings = 0;
            self.pings_since = Some(now);
        }
        self.pings += 1;
        (self.pings <= PINGS_PER_SECOND).then_some(()).ok_or(Violation::Flood { of: "pings" })
    }
}
