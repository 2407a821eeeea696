//! The memory guard: the thread that frees memory when the [budget](super::budget) is spent.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use tokio::task::AbortHandle;

use super::Limiter;
use super::budget::Pressure;
use super::meminfo::Reading;
use super::shedding::{self, FullLink};
use super::trim::{TrimSchedule, trim};

/// The app takes memory that nobody charges. The next reading comes before this rate could use up
/// what is left.
const BYTES_PER_MILLISECOND: u64 = 2 << 20;
const MIN_PERIOD: Duration = Duration::from_millis(5);
const MAX_PERIOD: Duration = Duration::from_millis(250);

/// How long the workers get to drop what was cut.
const SETTLING_TIME: Duration = Duration::from_millis(200);
const SETTLING_POLL_PERIOD: Duration = Duration::from_millis(1);

const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// Runs until the runtime is gone.
pub(crate) fn run(limiter: &Weak<Limiter>, full_links: impl Fn() -> Vec<FullLink<AbortHandle>>) {
    let mut guard =
        Guard { full_links, trims: TrimSchedule::new(Instant::now()), last_warning: None };
    while let Some(limiter) = limiter.upgrade() {
        limiter.budget.guard.get_or_init(thread::current);
        let period = guard.check(&limiter).unwrap_or_else(|| {
            limiter.budget.set_pressure(Pressure::Normal);
            limiter.set_short_of_memory(false);
            MAX_PERIOD
        });
        drop(limiter);
        thread::park_timeout(period);
    }
}

struct Guard<F> {
    full_links: F,
    trims: TrimSchedule,
    last_warning: Option<Instant>,
}

impl<F: Fn() -> Vec<FullLink<AbortHandle>>> Guard<F> {
    /// Deals with any shortage, and returns the time until the next check. `None` is a failed reading.
    fn check(&mut self, limiter: &Limiter) -> Option<Duration> {
        let budget = &limiter.budget;
        let mut reading = budget.read()?;
        budget.recover(&reading);
        // Each round cuts some of a finite set, since nothing is read meanwhile.
        while budget.pressure_at(&reading) == Pressure::Critical {
            budget.set_pressure(Pressure::Critical);
            trim();
            reading = budget.read()?;
            if budget.pressure_at(&reading) == Pressure::Critical && !self.shed(limiter, &reading) {
                budget.tolerate(&reading);
            }
        }
        budget.set_pressure(budget.pressure_at(&reading));
        let is_short = reading.available < reading.reserve();
        limiter.set_short_of_memory(is_short && shedding::are_many(limiter.open_connections()));
        limiter.metrics.memory_used.store(reading.used, Relaxed);
        limiter.metrics.memory_available.store(reading.available, Relaxed);
        if self.trims.is_due(Instant::now(), limiter.charged(), &reading) {
            trim();
        }
        let spare = reading.available.saturating_sub(reading.reserve());
        Some(Duration::from_millis(spare / BYTES_PER_MILLISECOND).clamp(MIN_PERIOD, MAX_PERIOD))
    }

    /// Cuts heavy connections, or else stalled links, or else light connections. Says whether it did.
    fn shed(&mut self, limiter: &Limiter, reading: &Reading) -> bool {
        let candidates = limiter.candidates();
        let mut connections = shedding::heavy_connections(candidates.clone(), reading);
        let mut links = Vec::new();
        if connections.is_empty() {
            links = shedding::stalled_links((self.full_links)(), reading);
        }
        if connections.is_empty() && links.is_empty() {
            connections = shedding::light_connections(candidates, reading);
        }
        if connections.is_empty() && links.is_empty() {
            return false;
        }
        if self.last_warning.is_none_or(|time| time.elapsed() >= WARNING_PERIOD) {
            self.last_warning = Some(Instant::now());
            tracing::warn!(reading.available, "memory is short: cutting the heaviest connections");
        }
        links.iter().for_each(AbortHandle::abort);
        for (tracker, how) in &connections {
            let is_new = tracker.upgrade().is_some_and(|tracker| tracker.shut_down(*how));
            limiter.metrics.shed.fetch_add(is_new.into(), Relaxed);
        }
        let start = Instant::now();
        while (connections.iter().any(|(tracker, _)| tracker.strong_count() > 0)
            || !links.iter().all(AbortHandle::is_finished))
            && start.elapsed() < SETTLING_TIME
        {
            thread::sleep(SETTLING_POLL_PERIOD);
        }
        true
    }
}
