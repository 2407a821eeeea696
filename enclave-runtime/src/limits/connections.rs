//! Admits connections up to the limit, and applies their time-outs.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use vestibule_transport::link::StreamWatch;
use vestibule_transport::lock;

use super::budget::{Account, MemoryBudget};
use super::shedding::{BASE_WEIGHT, Candidate, Holdings};
use super::timeouts::{Progress, Timeouts};
use super::{Limits, Shutdown, Tracker};

const SWEEP_PERIOD: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Limiter {
    pub(crate) limits: Limits,
    /// One permit for each connection that may still be opened.
    pub(crate) permits: Arc<Semaphore>,
    /// Set when the runtime fills, to send a status at once. A status that is not full clears it.
    filled: watch::Sender<bool>,
    workers: Vec<Connections>,
    pub(crate) budget: Arc<MemoryBudget>,
    /// One for each worker.
    pub(crate) accounts: Vec<Arc<Account>>,
    /// Set while memory is short and no connection holds much, so that new ones are refused.
    is_short_of_memory: AtomicBool,
    pub(crate) metrics: Metrics,
}

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    pub(crate) refused: AtomicU64,
    pub(crate) timed_out: AtomicU64,
    pub(crate) shed: AtomicU64,
    pub(crate) memory_used: AtomicU64,
    pub(crate) memory_available: AtomicU64,
}

/// One worker's connections.
#[derive(Debug, Default)]
#[repr(align(128))] // No two workers write to one cache line.
struct Connections(Mutex<Vec<(Weak<Tracker>, Timeouts)>>);

impl Limiter {
    pub(crate) fn new(mut limits: Limits, workers: usize) -> Self {
        limits.connections = limits.connections.min(Semaphore::MAX_PERMITS);
        let budget = Arc::new(MemoryBudget::new(limits.memory, workers));
        Self {
            limits,
            accounts: (0..workers).map(|_| Arc::new(Account::new(budget.clone()))).collect(),
            budget,
            permits: Arc::new(Semaphore::new(limits.connections)),
            filled: watch::Sender::new(false),
            workers: std::iter::repeat_with(Connections::default).take(workers).collect(),
            is_short_of_memory: false.into(),
            metrics: Metrics::default(),
        }
    }

    /// Takes a new connection, unless that is one too many. `closing` is set when it should drain.
    pub(crate) fn admit(
        &self,
        worker: usize,
        closing: &Arc<AtomicBool>,
        stream: Option<StreamWatch>,
    ) -> Option<Arc<Tracker>> {
        let permit = self.permits.clone().try_acquire_owned().ok();
        self.report_if_full();
        let Some(permit) = permit.filter(|_| !self.is_short_of_memory.load(Relaxed)) else {
            self.metrics.refused.fetch_add(1, Relaxed);
            return None;
        };
        Some(self.track(worker, Some(permit), closing, stream))
    }

    /// Tracks a session inside the connection of `outer`, with time-outs of its own.
    pub(crate) fn admit_within(&self, worker: usize, outer: &Tracker) -> Arc<Tracker> {
        self.track(worker, None, &outer.closing, None)
    }

    fn track(
        &self,
        worker: usize,
        permit: Option<OwnedSemaphorePermit>,
        closing: &Arc<AtomicBool>,
        stream: Option<StreamWatch>,
    ) -> Arc<Tracker> {
        let account = self.accounts[worker].clone();
        account.charge(BASE_WEIGHT);
        let tracker = Arc::new(Tracker::new(permit, closing.clone(), account, stream));
        lock(&self.workers[worker].0).push((Arc::downgrade(&tracker), Timeouts::default()));
        tracker
    }

    /// Aborts every connection, and refuses all that come.
    pub(crate) fn close(&self) {
        self.permits.close();
        self.list().iter().for_each(|(tracker, _)| _ = tracker.shut_down(Shutdown::Abort));
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.limits.connections - self.permits.available_permits()
    }

    fn is_full(&self) -> bool {
        self.permits.available_permits() == 0 || self.is_short_of_memory.load(Relaxed)
    }

    fn report_if_full(&self) {
        if self.is_full() {
            self.filled.send_if_modified(|filled| !std::mem::replace(filled, true));
        }
    }

    pub(super) fn set_short_of_memory(&self, is_short: bool) {
        self.is_short_of_memory.store(is_short, Relaxed);
        self.report_if_full();
    }

    /// All that the workers have ever charged.
    pub(super) fn charged(&self) -> u64 {
        self.accounts.iter().map(|account| account.charged.load(Relaxed)).sum()
    }

    /// Changes when the runtime fills, once for each time that it has been reported not to be full.
    pub(crate) fn watch_full(&self) -> watch::Receiver<bool> {
        self.filled.subscribe()
    }

    /// Whether the runtime is full, for a status that is about to be sent.
    pub(crate) fn report_full(&self) -> bool {
        let is_full = self.is_full();
        // No task is woken: the periodic status says soon enough that the runtime takes clients.
        self.filled.send_if_modified(|filled| {
            *filled &= is_full;
            false
        });
        is_full
    }

    /// Puts the handshake's time limit on `step`.
    pub(crate) async fn handshake<T>(&self, step: impl Future<Output = T>) -> Result<T, String> {
        let limit = self.limits.handshake_timeout;
        tokio::time::timeout(limit, step).await.map_err(|_| {
            self.metrics.timed_out.fetch_add(1, Relaxed);
            format!("the client's handshake timed out after {limit:?}")
        })
    }

    /// Applies the time-outs to one worker's connections, for ever. It counts sweeps and not time,
    /// so a worker that was blocked does not time its clients out.
    pub(crate) async fn sweep(self: Arc<Self>, worker: usize) {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            lock(&self.workers[worker].0).retain_mut(|(tracker, timeouts)| {
                let Some(tracker) = tracker.upgrade() else { return false };
                tracker.review_output();
                tracker.schedule_client_check();
                if let Some(how) = timeouts.observe(tracker.activity(), SWEEP_PERIOD, &self.limits)
                    && tracker.shut_down(how)
                    && how == Shutdown::Abort
                {
                    self.metrics.timed_out.fetch_add(1, Relaxed);
                }
                true
            });
        }
    }

    /// Each connection with how it would be shed, unless it has been told that already.
    pub(super) fn candidates(&self) -> Vec<Candidate<(Weak<Tracker>, Shutdown)>> {
        let describe = |(tracker, progress): (Arc<Tracker>, _)| {
            let holdings = tracker.holdings();
            let how = match holdings {
                Holdings::Spare(_) => Shutdown::Graceful,
                Holdings::InUse { .. } => Shutdown::Abort,
            };
            let connection = (Arc::downgrade(&tracker), how);
            (tracker.shutdown() < Some(how)).then_some(Candidate { connection, holdings, progress })
        };
        self.list().into_iter().filter_map(describe).collect()
    }

    fn list(&self) -> Vec<(Arc<Tracker>, Progress)> {
        let mut all = Vec::new();
        for worker in &self.workers {
            all.extend(
                lock(&worker.0).iter().filter_map(|(tracker, timeouts)| {
                    Some((tracker.upgrade()?, timeouts.progress()))
                }),
            );
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_sweep_closes_a_silent_connection_and_aborts_one_that_then_stays() {
        let limiter = Arc::new(Limiter::new(Limits::default(), 1));
        let tracker = limiter.admit(0, &Arc::default(), None).unwrap();
        tokio::spawn(limiter.clone().sweep(0));
        let start = Instant::now();
        for (how, seconds) in [(Shutdown::Graceful, 75), (Shutdown::Abort, 105)] {
            while tracker.shutdown() != Some(how) {
                sleep(Duration::from_millis(100)).await;
            }
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
        assert_eq!(limiter.metrics.timed_out.load(Relaxed), 1);
    }
}
