//! Whether the runtime is ready for clients, and how far it is in its life.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::watch;

use crate::Readiness;
use crate::keys::KeySlot;

pub(crate) struct Health {
    /// The key of each TLS port. The runtime is not ready until all are filled.
    pub(crate) keys: Vec<Arc<KeySlot>>,
    pub(super) readiness: Readiness,
    phase: watch::Sender<Phase>,
    /// How many [`Hold`]s there are for each [`Reason`].
    holds: [AtomicUsize; 2],
    changed: watch::Sender<()>,
}

/// A runtime goes through these in order, and may skip some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Starting,
    Serving,
    Draining,
    Stopped,
}

/// Keeps the runtime from being ready until it is dropped.
pub(crate) struct Hold(Arc<Health>, Reason);

#[derive(Clone, Copy)]
pub(crate) enum Reason {
    /// The parent is told that the runtime lacks its keys.
    Keys,
    App,
}

impl Health {
    pub(crate) fn new(keys: Vec<Arc<KeySlot>>, readiness: Readiness) -> Arc<Self> {
        Arc::new(Self {
            keys,
            readiness,
            phase: watch::Sender::new(Phase::Starting),
            holds: Default::default(),
            changed: watch::Sender::new(()),
        })
    }

    /// Sends the status and the keys to the parent at once.
    pub(crate) fn notify_changed(&self) {
        self.changed.send_replace(());
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.phase() == Phase::Serving
            && self.readiness.get()
            && !self.lacks_keys()
            && !self.is_held(Reason::App)
    }

    pub(super) fn lacks_keys(&self) -> bool {
        self.is_held(Reason::Keys) || !self.keys.iter().all(|slot| slot.is_filled())
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(super) fn advance(&self, next: Phase) {
        self.phase.send_modify(|phase| *phase = next.max(*phase));
    }

    pub(super) async fn reached(&self, wanted: Phase) {
        let _ = self.watch_phase().wait_for(|&phase| phase >= wanted).await;
    }

    pub(super) fn watch_phase(&self) -> watch::Receiver<Phase> {
        self.phase.subscribe()
    }

    /// Changes with the keys and the holds.
    pub(super) fn watch(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn hold(self: &Arc<Self>, reason: Reason) -> Hold {
        self.holds[reason as usize].fetch_add(1, Relaxed);
        Hold(self.clone(), reason)
    }

    fn is_held(&self, reason: Reason) -> bool {
        self.holds[reason as usize].load(Relaxed) > 0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds[self.1 as usize].fetch_sub(1, Relaxed);
        self.0.notify_changed();
    }
}
