//! Decides when each request goes, and when the run is over.
//!
//! Without a rate the loop is closed: a client sends as soon as its last reply is in. With one it
//! is open: request `i` is due `i / rate` after the start whatever the server does, and its latency
//! runs from then. A stalled server is thus charged for the requests that it held up.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{Distribution, Failure, Limit, Plan, Tally};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// At high rates, requests are released this far apart in small groups. A wake-up for each one
/// would take a core from the measurement. The wait is counted as lag.
const MIN_SLEEP: Duration = Duration::from_micros(40);

pub(super) struct Schedule {
    pub(super) start: Instant,
    /// How many requests there are, if that is known.
    count: Option<u64>,
    /// When the last request may go, if there is such a time.
    end: Option<Instant>,
    rate: Option<u32>,
    clients: usize,
    taken: AtomicU64,
    abandoned: AtomicBool,
    /// At a fixed rate, one permit for each request that is due and not yet taken.
    due: Semaphore,
}

impl Schedule {
    pub(super) fn starting_now(plan: &Plan) -> Self {
        let (count, time) = match (plan.limit, plan.rate) {
            (Limit::Requests(count), _) => (Some(count), None),
            (Limit::Time(time) | Limit::Window(time), None) => (None, Some(time)),
            (Limit::Time(time), Some(rate)) => (Some(requests_due_within(time, rate)), None),
            // A request that falls due at the very end still gets its chance.
            (Limit::Window(time), Some(rate)) => {
                (Some(requests_due_within(time, rate)), Some(time + time / 10))
            }
        };
        let start = Instant::now();
        Self {
            start,
            count,
            end: time.map(|time| start + time),
            rate: plan.rate,
            clients: plan.clients * plan.streams,
            taken: AtomicU64::new(0),
            abandoned: AtomicBool::new(false),
            due: Semaphore::new(0),
        }
    }

    /// Waits for a client's next request, and returns the time that its latency runs from.
    pub(super) async fn next(&self) -> Option<Instant> {
        if self.rate.is_some() {
            self.due.acquire().await.ok()?.forget();
        }
        let now = Instant::now();
        // The first request always goes, even if the machine has stalled for the whole run.
        let is_over = self.end.is_some_and(|end| now >= end) && self.taken() > 0;
        if is_over || self.abandoned.load(Relaxed) {
            return None;
        }
        let index = self.taken.fetch_add(1, Relaxed);
        let due = self.rate.map_or(now, |rate| self.start + offset(index, rate));
        self.count.is_none_or(|count| index < count).then_some(due)
    }

    /// Releases requests as they fall due. After the last, it returns how late each one was.
    ///
    /// This runs on a thread: tokio's timer would add up to a millisecond to every latency.
    pub(super) fn pace(&self) -> Distribution {
        let mut lateness = Distribution::default();
        let (Some(rate), Some(count)) = (self.rate, self.count) else {
            return lateness;
        };
        // The kernel's default slack is 50 µs. If it stays, the reported lag shows it.
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
        let mut now = self.start.elapsed();
        for index in (0..count).take_while(|_| !self.abandoned.load(Relaxed)) {
            let due = offset(index, rate);
            if due > now {
                thread::sleep(due.saturating_sub(self.start.elapsed()).max(MIN_SLEEP));
                now = self.start.elapsed();
            }
            self.release(1);
            lateness.record(now.saturating_sub(due));
        }
        // One more each lets the clients find that nothing is left.
        self.release(self.clients);
        lateness
    }

    pub(super) fn release(&self, requests: usize) {
        self.due.add_permits(requests);
    }

    /// At a fixed rate, the time over which the requests fall due.
    pub(super) fn offered_time(&self) -> Option<Duration> {
        Some(offset(self.count?, self.rate?))
    }

    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
        self.due.close();
    }

    /// How many requests the clients have taken, give or take one each at the end.
    pub(super) fn taken(&self) -> u64 {
        self.taken.load(Relaxed)
    }

    /// Accounts for the pacer's `lateness`, the requests that no client took, and the time after
    /// the last was due.
    pub(super) fn finish(&self, tally: &mut Tally, lateness: Distribution) {
        // A client sees only the lag of requests that found it free. If the whole generator
        // stalls, that is a few, and the pacer has seen the rest.
        if lateness.quantile(0.99) > tally.lag.quantile(0.99) {
            tally.lag = lateness;
        }
        let Some(count) = self.count else {
            return;
        };
        let untaken = count.saturating_sub(self.taken());
        if self.abandoned.load(Relaxed) {
            return tally.fail(&Failure::Abandoned, untaken);
        }
        tally.unsent = untaken;
        // Otherwise the rate would come out higher than the one that was offered.
        tally.elapsed = tally.elapsed.max(self.offered_time().unwrap_or_default());
    }
}

/// Computed from the start each time, so that rounding does not add up.
fn offset(index: u64, rate: u32) -> Duration {
    Duration::from_secs(index) / rate
}

fn requests_due_within(time: Duration, rate: u32) -> u64 {
    let count = (time.as_nanos() * u128::from(rate)).div_ceil(NANOS_PER_SECOND);
    u64::try_from(count).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_of_the_generator_is_reported_as_its_own_lag() {
        let stall = Duration::from_secs(1);
        let mut schedule = Schedule::starting_now(&Plan::of(1, Limit::Requests(100), Some(100)));
        schedule.start -= stall;
        let mut tally = Tally::default();
        tally.latency.record(stall);
        schedule.finish(&mut tally, schedule.pace());
        assert!(tally.generator_limit().unwrap().contains("its own lag"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_timed_run_has_one_request_however_late_it_starts() {
        let time = Duration::from_secs(1);
        let schedule = Schedule::starting_now(&Plan::of(1, Limit::Time(time), None));
        tokio::time::sleep(2 * time).await;
        assert!(schedule.next().await.is_some());
        assert!(schedule.next().await.is_none());
    }

    #[test]
    fn due_times_do_not_drift() {
        assert_eq!(offset(1, 3), Duration::from_nanos(333_333_333));
        assert_eq!(offset(3_000_000, 3), Duration::from_secs(1_000_000));
    }

    #[test]
    fn a_timed_run_holds_the_requests_due_before_its_end() {
        assert_eq!(requests_due_within(Duration::from_secs(2), 500), 1000);
        assert_eq!(requests_due_within(Duration::from_millis(1500), 1), 2);
        assert_eq!(requests_due_within(Duration::from_millis(1), 1), 1);
    }
}
