//! Decides when each request goes, and when the run is over.
//!
//! Without a rate the loop is closed: a client sends as soon as its last reply is in. With one it
//! is open: request `i` is due `i / rate` after the start whatever the server does, and its latency
//! runs from then. A stalled server is thus charged for the requests that it held up.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::{Limit, Plan};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

pub(super) struct Schedule {
    start: Instant,
    limit: Limit,
    rate: Option<u32>,
    clients: usize,
    taken: AtomicU64,
    abandoned: AtomicBool,
    /// At a fixed rate, one permit for each request that is due and not yet taken.
    due: Semaphore,
}

impl Schedule {
    pub(super) fn starting_now(plan: &Plan) -> Self {
        let limit = match (plan.limit, plan.rate) {
            (Limit::Time(time), Some(rate)) => Limit::Requests(requests_due_within(time, rate)),
            (limit, _) => limit,
        };
        Self {
            start: Instant::now(),
            limit,
            rate: plan.rate,
            clients: plan.clients,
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
        if self.abandoned.load(Relaxed) {
            return None;
        }
        let index = self.taken.fetch_add(1, Relaxed);
        let due = self.rate.map_or_else(Instant::now, |rate| self.start + offset(index, rate));
        match self.limit {
            Limit::Requests(count) => index < count,
            Limit::Time(time) => due - self.start < time,
        }
        .then_some(due)
    }

    /// Releases requests as they fall due, and returns after the last.
    ///
    /// It takes a thread, because tokio's timer would add up to a millisecond to every latency.
    pub(super) fn pace(&self) {
        let (Some(rate), Limit::Requests(count)) = (self.rate, self.limit) else {
            return;
        };
        // The kernel's default slack is 50 µs. If it stays, the reported lag shows it.
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
        for index in (0..count).take_while(|_| !self.abandoned.load(Relaxed)) {
            thread::sleep(offset(index, rate).saturating_sub(self.start.elapsed()));
            self.due.add_permits(1);
        }
        // One more each lets the clients find that nothing is left.
        self.due.add_permits(self.clients);
    }

    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
        self.due.close();
    }

    pub(super) fn start(&self) -> Instant {
        self.start
    }

    /// How many requests the clients have taken, give or take one each at the end.
    pub(super) fn taken(&self) -> u64 {
        self.taken.load(Relaxed)
    }

    /// How many of a fixed number of requests no client took.
    pub(super) fn untaken(&self) -> u64 {
        match self.limit {
            Limit::Requests(count) => count.saturating_sub(self.taken()),
            Limit::Time(_) => 0,
        }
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
