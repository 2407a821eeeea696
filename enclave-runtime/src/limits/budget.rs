//! Keeps clients from taking memory faster than we notice.
//!
//! The worst case of every buffer, times the connection limit, is far more than an enclave has, and
//! the app's own buffers are hidden from us. So the budget is what the kernel says is left. Workers
//! charge an estimate for each thing that they take, and one that has used up its allowance reads
//! the true figure before it takes more. Nothing is credited back: the next reading shows it.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::thread::Thread;

use tokio::sync::Notify;

use super::meminfo::{MemInfo, Reading};
use crate::boxed::BoxFuture;

/// The allowances together are this share of what is left above the reserve, since charges are
/// only estimates.
const ALLOWANCE_SHARE: u64 = 4;

/// With less, the readings would cost more than the work between them.
const SMALLEST_ALLOWANCE: u64 = 512 * 1024;

/// A shortage that nothing can relieve is critical again once it has grown by this share of the reserve.
const TOLERANCE_SHARE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pressure {
    Normal,
    /// Less than twice the reserve is left. Each connection sends its output before it makes more.
    High,
    /// Less than the reserve is left. Input and output wait until the guard has freed some.
    Critical,
}

#[derive(Debug)]
pub(crate) struct MemoryBudget {
    meminfo: Option<MemInfo>,
    workers: u64,
    /// What a worker may charge between two of its readings.
    allowance: AtomicU64,
    /// Any reading can raise it. Only the guard lowers it.
    pressure: AtomicU8,
    /// How far below the reserve the guard has found nothing to cut.
    tolerated: AtomicU64,
    relieved: Notify,
    pub(super) guard: OnceLock<Thread>,
}

/// What one worker has taken.
#[derive(Debug)]
#[repr(align(128))] // No two workers write to one cache line.
pub(crate) struct Account {
    pub(super) budget: Arc<MemoryBudget>,
    pub(super) charged: AtomicU64,
    /// What had been charged at the worker's last reading.
    checked: AtomicU64,
}

/// Holds one task back. It allocates only while it waits.
#[derive(Default)]
pub(crate) struct Gate(Option<BoxFuture<()>>);

impl MemoryBudget {
    pub(super) fn new(limit: Option<u64>, workers: usize) -> Self {
        let meminfo = MemInfo::open(limit).inspect_err(|error| {
            tracing::warn!(%error, "cannot open /proc, so nothing guards against running out of memory");
        });
        Self {
            meminfo: meminfo.ok(),
            workers: workers as u64,
            allowance: SMALLEST_ALLOWANCE.into(),
            pressure: 0.into(),
            tolerated: 0.into(),
            relieved: Notify::new(),
            guard: OnceLock::new(),
        }
    }

    /// The memory of the process or the machine, if it is known.
    pub(crate) fn total(&self) -> Option<u64> {
        Some(self.read()?.total)
    }

    /// Takes a reading, and sets the allowance by it.
    pub(super) fn read(&self) -> Option<Reading> {
        let reading = self.meminfo.as_ref()?.read()?;
        let spare = reading.available.saturating_sub(reading.reserve());
        let allowance = spare / ALLOWANCE_SHARE / self.workers;
        self.allowance.store(allowance.max(SMALLEST_ALLOWANCE), Relaxed);
        Some(reading)
    }

    pub(super) fn pressure_at(&self, reading: &Reading) -> Pressure {
        match reading.reserve() {
            reserve if reading.available + self.tolerated.load(Relaxed) < reserve => {
                Pressure::Critical
            }
            reserve if reading.available < 2 * reserve => Pressure::High,
            _ => Pressure::Normal,
        }
    }

    pub(super) fn is_at(&self, pressure: Pressure) -> bool {
        self.pressure.load(Relaxed) >= pressure as u8
    }

    pub(super) fn set_pressure(&self, pressure: Pressure) {
        if self.pressure.swap(pressure as u8, Relaxed) > pressure as u8 {
            self.relieved.notify_waiters();
        }
    }

    /// Lets work go on below the reserve, for as long as the shortage gets no worse.
    pub(super) fn tolerate(&self, reading: &Reading) {
        self.tolerated.store(tolerance(reading), Relaxed);
    }

    /// Tolerates no more than is still needed.
    pub(super) fn recover(&self, reading: &Reading) {
        self.tolerated.fetch_min(tolerance(reading), Relaxed);
    }

    /// Waits until the pressure is not critical.
    pub(super) async fn relieved(self: Arc<Self>) {
        loop {
            let relieved = self.relieved.notified();
            if !self.is_at(Pressure::Critical) {
                return;
            }
            relieved.await;
        }
    }
}

fn tolerance(reading: &Reading) -> u64 {
    let reserve = reading.reserve();
    (reserve + reserve / TOLERANCE_SHARE).saturating_sub(reading.available)
}

impl Account {
    pub(super) fn new(budget: Arc<MemoryBudget>) -> Self {
        Self { budget, charged: 0.into(), checked: 0.into() }
    }

    pub(crate) fn charge(&self, bytes: u64) {
        let charged = self.charged.fetch_add(bytes, Relaxed) + bytes;
        if charged > self.checked.load(Relaxed) + self.budget.allowance.load(Relaxed) {
            self.checked.store(charged, Relaxed);
            self.check();
        }
    }

    #[cold]
    fn check(&self) {
        let budget = &self.budget;
        let Some(reading) = budget.read() else { return };
        let pressure = budget.pressure_at(&reading) as u8;
        if budget.pressure.fetch_max(pressure, Relaxed) < pressure
            && let Some(guard) = budget.guard.get()
        {
            guard.unpark();
        }
    }

    /// Ready unless the pressure is critical.
    pub(crate) fn poll_ready(&self, gate: &mut Gate, cx: &mut Context<'_>) -> Poll<()> {
        let is_open = !self.budget.is_at(Pressure::Critical);
        gate.poll(cx, is_open, || self.budget.clone().relieved())
    }
}

impl Gate {
    /// Ready if it `is_open`, or else when the future from `opened` is.
    pub(super) fn poll<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        cx: &mut Context<'_>,
        is_open: bool,
        opened: impl FnOnce() -> F,
    ) -> Poll<()> {
        if !is_open {
            ready!(self.0.get_or_insert_with(|| Box::pin(opened())).as_mut().poll(cx));
        }
        self.open()
    }

    pub(super) fn open(&mut self) -> Poll<()> {
        self.0 = None;
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::Pressure::{Critical, High, Normal};
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn a_worker_stops_itself_with_no_help_from_the_guard() {
        // This process alone is over such a limit.
        let budget = Arc::new(MemoryBudget::new(Some(MIB), 1));
        let account = Account::new(budget.clone());
        let mut gate = Gate::default();
        let mut is_ready =
            || account.poll_ready(&mut gate, &mut Context::from_waker(Waker::noop())).is_ready();
        account.charge(SMALLEST_ALLOWANCE);
        assert!(is_ready());
        account.charge(1);
        assert!(!is_ready());
        budget.set_pressure(High);
        assert!(is_ready());
    }

    #[test]
    fn a_tolerated_shortage_is_critical_again_when_it_grows_or_comes_back() {
        let budget = MemoryBudget::new(None, 1);
        let left = |mebibytes| Reading { total: 128 * MIB, used: 0, available: mebibytes * MIB };
        let pressures = || [64, 31, 20, 17].map(|mebibytes| budget.pressure_at(&left(mebibytes)));
        budget.tolerate(&left(20));
        assert_eq!(pressures(), [Normal, High, High, Critical]);
        budget.recover(&left(40));
        assert_eq!(pressures(), [Normal, Critical, Critical, Critical]);
    }
}
