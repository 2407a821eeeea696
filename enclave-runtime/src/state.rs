//! What all of a runtime's workers share. No request writes to it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use vestibule_attest::server::Endpoint;
use vestibule_transport::Counters;
use vestibule_transport::link::Link;
use vestibule_transport::protocol::control::{Metric, Status};
use vestibule_transport::relay::Relay;

use crate::keys::KeySlot;
use crate::parts::Parts;
use crate::ports::{Port, Service};
use crate::watch::{Connections, Memory};
use crate::{Builder, Egress, Limits, Readiness, logs};

pub(crate) struct State {
    pub(crate) limits: Limits,
    pub(crate) is_supervisor: bool,
    pub(crate) ports: BTreeMap<u16, Port>,
    pub(crate) endpoint: Endpoint,
    pub(crate) egress: Egress,
    pub(crate) parts: Parts,
    pub(crate) readiness: Readiness,
    /// Touched when a key or a part has changed, to tell the parent at once.
    pub(crate) news: watch::Sender<()>,
    pub(crate) phase: watch::Sender<Phase>,
    /// Set when raw and direct connections should wind down. Each link has a flag of its own.
    pub(crate) closing: Arc<AtomicBool>,
    /// One permit for each connection that may still be opened.
    pub(crate) open: Arc<Semaphore>,
    /// Set when the runtime fills, to send a status at once. A status with room clears it.
    pub(crate) filled: watch::Sender<bool>,
    pub(crate) links: Mutex<Vec<OpenLink>>,
    /// Each control stream holds a receiver until the parent has seen its end.
    pub(crate) controls: watch::Sender<()>,
    pub(crate) workers: Vec<WorkerState>,
    pub(crate) memory: Memory,
    pub(crate) refused: AtomicU64,
    pub(crate) timed_out: AtomicU64,
    pub(crate) shed: AtomicU64,
    /// The connections that were open when a drain's time ran out.
    pub(crate) undrained: AtomicU64,
}

#[derive(Debug, Default)]
#[repr(align(128))] // No two workers write to one cache line.
pub(crate) struct WorkerState {
    pub(crate) connections: Connections,
    pub(crate) requests: AtomicU64,
    pub(crate) transport: Arc<Counters>,
}

#[derive(Debug)]
pub(crate) struct OpenLink {
    pub(crate) link: Link,
    pub(crate) task: AbortHandle,
    pub(crate) takes_clients: bool,
}

/// A runtime goes through these in order, and may skip some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Starting,
    Serving,
    Draining,
    Stopped,
}

impl State {
    pub(crate) fn new(
        settings: &Builder,
        ports: BTreeMap<u16, Port>,
        endpoint: Endpoint,
        egress: Egress,
        parts: Parts,
        workers: usize,
    ) -> Self {
        let mut limits = settings.limits;
        limits.connections = limits.connections.min(Semaphore::MAX_PERMITS);
        Self {
            limits,
            is_supervisor: settings.supervised.is_some(),
            ports,
            endpoint,
            egress,
            parts,
            readiness: settings.readiness.clone(),
            news: watch::Sender::new(()),
            phase: watch::Sender::new(Phase::Starting),
            closing: Arc::default(),
            open: Arc::new(Semaphore::new(limits.connections)),
            filled: watch::Sender::new(false),
            links: Mutex::default(),
            controls: watch::Sender::new(()),
            workers: std::iter::repeat_with(WorkerState::default).take(workers).collect(),
            memory: Memory::default(),
            refused: 0.into(),
            timed_out: 0.into(),
            shed: 0.into(),
            undrained: 0.into(),
        }
    }

    pub(crate) fn advance(&self, next: Phase) {
        self.phase.send_modify(|phase| *phase = next.max(*phase));
    }

    pub(crate) async fn reached(&self, wanted: Phase) {
        let _ = self.phase.subscribe().wait_for(|&phase| phase >= wanted).await;
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.limits.connections - self.open.available_permits()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.open.available_permits() == 0 || self.memory.is_short()
    }

    /// Whether no link can bring another client.
    pub(crate) fn links_have_retired(&self) -> bool {
        lock(&self.links).iter().all(|open| !open.takes_clients || open.link.has_retired())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Arc<KeySlot>> {
        self.ports.values().filter_map(Port::key)
    }

    pub(crate) fn is_relayed(&self, port: u16) -> bool {
        self.ports.get(&port).is_some_and(|port| matches!(port.service, Service::Passthrough(_)))
    }

    pub(crate) fn relay<'a>(&self, counters: &'a Counters) -> Relay<'a> {
        let mut relay = Relay::new(counters);
        relay.idle_timeout = self.limits.idle_timeout;
        relay
    }

    fn lacks_keys(&self) -> bool {
        self.parts.awaits_state() || !self.keys().all(|slot| slot.is_filled())
    }

    pub(crate) fn is_ready(&self) -> bool {
        *self.phase.borrow() == Phase::Serving
            && self.readiness.get()
            && !self.lacks_keys()
            && !self.parts.awaits_app()
    }

    pub(crate) fn status(&self) -> Status {
        self.status_with(self.open_connections() as u64)
    }

    /// The last status tells whoever asked for a drain how many clients it did not wait for. Those
    /// of a supervised program have ended by then, with the program.
    pub(crate) fn last_status(&self) -> Status {
        self.status_with(self.undrained.load(Relaxed).max(self.open_connections() as u64))
    }

    fn status_with(&self, connections: u64) -> Status {
        let sum = |read: fn(&WorkerState) -> u64| self.workers.iter().map(read).sum::<u64>();
        let mut status = Status::new(self.is_ready(), |figure| match figure {
            Metric::Requests => sum(|worker| worker.requests.load(Relaxed)),
            Metric::Connections => connections,
            Metric::Refused => {
                self.refused.load(Relaxed) + sum(|worker| worker.transport.refused_streams())
            }
            Metric::TimedOut => self.timed_out.load(Relaxed),
            Metric::Shed => self.shed.load(Relaxed),
            Metric::NsmQueue => self.endpoint.queued() as u64,
            Metric::MemoryUsed => self.memory.used.load(Relaxed),
            Metric::MemoryAvailable => self.memory.available.load(Relaxed),
            Metric::LogsDropped => logs::dropped(),
        });
        (status.full, status.lacks_keys) = (self.is_full(), self.lacks_keys());
        // Nobody is woken for this: the periodic status is soon enough to say that there is room.
        self.filled.send_if_modified(|filled| {
            *filled &= status.full;
            false
        });
        status
    }
}

/// None of our locks guards anything that a panic could leave half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
