//! Keeps connections within their limits.
//!
//! Each connection counts what it does in a [`Tracker`]. Twice a second its worker looks at them
//! all and applies the time-outs, so a request sets no timer and reads no clock. When memory runs
//! low, the same counts say which connections to cut.

mod memory;
mod metered;
mod timeouts;
mod tracker;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

pub(crate) use self::memory::{Memory, guard};
pub(crate) use self::metered::{Metered, Wire};
use self::timeouts::Timeouts;
pub(crate) use self::tracker::{Order, Tracker};
use crate::state::{State, lock};

const SWEEP_PERIOD: Duration = Duration::from_millis(500);

/// One worker's connections.
#[derive(Debug, Default)]
pub(crate) struct Connections(Mutex<Vec<Entry>>);

#[derive(Debug)]
struct Entry {
    tracker: Weak<Tracker>,
    timeouts: Timeouts,
}

impl Connections {
    /// Takes a new connection, if there is room. `closing` is set when it should wind down.
    pub(crate) fn admit(&self, state: &State, closing: &Arc<AtomicBool>) -> Option<Arc<Tracker>> {
        let slot = state.open.clone().try_acquire_owned().ok();
        if state.is_full() {
            state.filled.send_if_modified(|filled| !std::mem::replace(filled, true));
        }
        let Some(slot) = slot.filter(|_| !state.memory.is_short()) else {
            state.refused.fetch_add(1, Relaxed);
            return None;
        };
        let tracker = Arc::new(Tracker::new(slot, closing.clone()));
        lock(&self.0)
            .push(Entry { tracker: Arc::downgrade(&tracker), timeouts: Timeouts::default() });
        Some(tracker)
    }

    /// Applies the time-outs, for ever. It counts sweeps, so a pause of ours times nobody out.
    pub(crate) async fn sweep(&self, state: &State) {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            lock(&self.0).retain_mut(|Entry { tracker, timeouts }| {
                let Some(tracker) = tracker.upgrade() else { return false };
                if let Some(order) =
                    timeouts.observe(tracker.activity(), SWEEP_PERIOD, &state.limits)
                    && tracker.give(order)
                    && order == Order::Cut
                {
                    state.timed_out.fetch_add(1, Relaxed);
                }
                true
            });
        }
    }

    /// Each connection, with whether it moved nothing between the last two sweeps.
    fn list(&self) -> Vec<(Arc<Tracker>, bool)> {
        let entries = lock(&self.0);
        entries
            .iter()
            .filter_map(|entry| Some((entry.tracker.upgrade()?, entry.timeouts.is_stalled())))
            .collect()
    }
}
