//! A limit on how often something may happen.

use std::time::Instant;

/// A token bucket that holds one second's worth. It reads no clock.
///
/// ```
/// let now = std::time::Instant::now();
/// let mut limiter = vestibule_transport::RateLimiter::new(100, now);
/// assert!(limiter.try_acquire(80, now));
/// assert!(!limiter.try_acquire(80, now));
/// ```
#[derive(Debug)]
pub struct RateLimiter {
    per_second: f64,
    tokens: f64,
    refilled: Instant,
}

impl RateLimiter {
    /// A full bucket.
    pub fn new(per_second: u32, now: Instant) -> Self {
        Self { per_second: per_second.into(), tokens: per_second.into(), refilled: now }
    }

    /// Takes `tokens` if there are that many, and otherwise none.
    pub fn try_acquire(&mut self, tokens: u32, now: Instant) -> bool {
        let passed = now.duration_since(self.refilled).as_secs_f64();
        self.refilled = self.refilled.max(now);
        self.tokens = self.per_second.min(self.tokens + passed * self.per_second);
        let is_allowed = self.tokens >= tokens.into();
        if is_allowed {
            self.tokens -= f64::from(tokens);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_rate_holds_and_idle_time_is_not_saved_up() {
        let start = Instant::now();
        let mut limiter = RateLimiter::new(10, start);
        let mut granted = |milliseconds| {
            let now = start + Duration::from_millis(milliseconds);
            (0..100).filter(|_| limiter.try_acquire(1, now)).count()
        };
        assert_eq!([0, 0, 250, 60_000].map(&mut granted), [10, 0, 2, 10]);
    }
}
