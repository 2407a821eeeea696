//! Pings the peer, and notices when it stops sending anything.

use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::error::LinkError;

/// How many pings go unanswered within the time-out.
const PINGS_PER_TIMEOUT: u32 = 8;

/// Counts pings and not time, so a pause of our own is never blamed on the peer.
#[derive(Debug)]
pub(super) struct Keepalive {
    timeout: Duration,
    ticks: Interval,
    unanswered: u32,
}

impl Keepalive {
    pub(super) fn new(timeout: Duration) -> Self {
        let period = (timeout / PINGS_PER_TIMEOUT).max(Duration::from_millis(1));
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { timeout, ticks, unanswered: 0 }
    }

    /// Records that the peer has sent something.
    pub(super) fn reset(&mut self) {
        self.unanswered = 0;
    }

    pub(super) fn should_ping(&mut self, cx: &mut Context<'_>) -> Result<bool, LinkError> {
        let mut ticked = false;
        while self.ticks.poll_tick(cx).is_ready() {
            ticked = true;
        }
        self.unanswered += u32::from(ticked);
        if self.unanswered > PINGS_PER_TIMEOUT {
            return Err(LinkError::Silent(self.timeout));
        }
        Ok(ticked)
    }
}
