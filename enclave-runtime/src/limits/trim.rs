//! Giving freed memory back to the kernel. glibc keeps it, where the app's other processes and the
//! page cache cannot use it, and where it would count against our own budget.

use std::time::{Duration, Instant};

use super::meminfo::Reading;

const MIB: u64 = 1 << 20;

const PERIOD: Duration = Duration::from_secs(1);

/// A trim holds up every allocation, so it waits for a period in which less than this is charged.
const QUIET: u64 = 4 * MIB;

/// A process that uses less has nothing worth giving back.
const SMALL: u64 = 32 * MIB;

/// Connections go on closing long after the last request, so trims go on too, ever more rarely.
const MOST_PERIODS: u32 = 32;

/// Decides when to trim: once the runtime has gone quiet, and while it seems short of memory.
#[derive(Debug)]
pub(super) struct TrimSchedule {
    period_start: Instant,
    charged: u64,
    quiet_periods: u32,
}

impl TrimSchedule {
    pub(super) fn new(now: Instant) -> Self {
        Self { period_start: now, charged: 0, quiet_periods: 0 }
    }

    /// `charged` is the total since the start.
    pub(super) fn is_due(&mut self, now: Instant, charged: u64, reading: &Reading) -> bool {
        if now.duration_since(self.period_start) < PERIOD {
            return false;
        }
        self.period_start = now;
        let is_quiet = charged - std::mem::replace(&mut self.charged, charged) < QUIET;
        self.quiet_periods = if is_quiet { self.quiet_periods.wrapping_add(1) } else { 0 };
        let is_turn =
            self.quiet_periods.is_power_of_two() || self.quiet_periods.is_multiple_of(MOST_PERIODS);
        (is_quiet && is_turn && reading.used >= SMALL) || reading.available < reading.reserve()
    }
}

#[allow(unsafe_code)]
pub(super) fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trims_begin_when_the_load_ends_and_then_become_rare() {
        let start = Instant::now();
        let mut schedule = TrimSchedule::new(start);
        let ample = Reading { total: 512 * MIB, used: SMALL, available: 400 * MIB };
        let is_due = |&second: &u32| {
            schedule.is_due(start + second * PERIOD, u64::from(second.min(100)) * QUIET, &ample)
        };
        let trims: Vec<_> = (1..200).filter(is_due).collect();
        assert_eq!(trims, [101, 102, 104, 108, 116, 132, 164, 196]);
    }
}
