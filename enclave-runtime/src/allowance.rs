//! A limit on how often something may happen.

use std::time::Instant;

/// A token bucket that holds one second's worth.
pub(crate) struct Allowance {
    per_second: f64,
    left: f64,
    counted: Instant,
}

impl Allowance {
    pub(crate) fn new(per_second: u32, now: Instant) -> Self {
        Self { per_second: per_second.into(), left: per_second.into(), counted: now }
    }

    pub(crate) fn spend(&mut self, now: Instant) -> bool {
        let passed = now.duration_since(self.counted).as_secs_f64();
        self.counted = self.counted.max(now);
        self.left = self.per_second.min(self.left + passed * self.per_second);
        let is_allowed = self.left >= 1.0;
        self.left -= f64::from(u8::from(is_allowed));
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn signatures_are_limited_and_idle_time_is_not_saved_up() {
        let start = Instant::now();
        let mut allowance = Allowance::new(10, start);
        let mut granted = |milliseconds| {
            let now = start + Duration::from_millis(milliseconds);
            (0..100).filter(|_| allowance.spend(now)).count()
        };
        assert_eq!([0, 0, 250, 60_000].map(&mut granted), [10, 0, 2, 10]);
    }
}
