//! The pauses between restarts.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// What has run for this long was not failing to start.
const SETTLED: Duration = Duration::from_secs(60);

pub(crate) struct Backoff {
    pause: Duration,
    started: Instant,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { pause: FIRST_PAUSE, started: Instant::now() }
    }
}

impl Backoff {
    /// How long to wait, now that the last start has ended.
    pub(crate) fn next_pause(&mut self) -> Duration {
        let pause = if self.started.elapsed() >= SETTLED { FIRST_PAUSE } else { self.pause };
        *self = Self { pause: LONGEST_PAUSE.min(2 * pause), started: Instant::now() + pause };
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_start_over_after_a_long_run() {
        let mut backoff = Backoff::default();
        let pauses = [(); 9].map(|()| backoff.next_pause().as_millis());
        assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
        backoff.started = Instant::now() - SETTLED;
        assert_eq!(backoff.next_pause(), FIRST_PAUSE);
    }
}
