//! What all of a server's workers share, and the status that the parent is sent of it.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use vestibule_attest::server::{self as attestation, Endpoint};
use vestibule_transport::protocol::control::{Metric, Status};
use vestibule_transport::{Socket, Workers};

use super::health::Health;
use super::hooks::Hooks;
use super::open_links::OpenLinks;
use super::ports::Ports;
use super::services::Services;
use super::worker_metrics::WorkerMetrics;
use crate::config::{Config, ProgramMetrics};
use crate::limits::{Limiter, guard};
use crate::{Egress, logs};

/// Descriptors that clients may not use up: for links, which bring control streams, and for the app.
const SPARE_DESCRIPTORS: u64 = 1024;

pub(crate) struct State {
    pub(super) ports: Ports,
    pub(super) endpoint: Endpoint,
    pub(super) egress: Egress,
    pub(super) health: Arc<Health>,
    pub(super) hooks: Arc<Hooks>,
    /// Set with the app.
    pub(super) services: OnceLock<Services>,
    pub(super) forwards_metrics: bool,
    /// Held while the app's metrics are sent, so that a parent can make us hold only one page.
    pub(super) scrape: tokio::sync::Mutex<()>,
    /// As the parent sent them at the start.
    pub(crate) settings: Vec<u8>,
    pub(super) limiter: Arc<Limiter>,
    pub(super) links: Arc<OpenLinks>,
    pub(super) workers: Vec<Arc<WorkerMetrics>>,
    pub(super) is_supervisor: bool,
    program: Arc<ProgramMetrics>,
    /// Clients' sockets have lower numbers than this.
    client_descriptors: u64,
    /// Set when raw and direct connections should drain. Each link has a flag of its own.
    pub(super) closing: Arc<AtomicBool>,
    /// The connections that were open when a drain's time ran out, or when the server stopped.
    pub(super) undrained: AtomicU64,
}

impl State {
    pub(crate) fn new(
        config: &Config,
        ports: Ports,
        endpoint: Endpoint,
        egress: Egress,
        health: Arc<Health>,
        mut hooks: Hooks,
        workers: usize,
    ) -> Self {
        let descriptors = vestibule_transport::raise_descriptor_limit();
        let for_route = endpoint.clone();
        hooks.routes.push((
            attestation::PATH,
            Box::new(move |head, session| {
                let endpoint = for_route.clone();
                Box::pin(async move { endpoint.respond(&head.method, &head.uri, &session).await })
            }),
        ));
        Self {
            ports,
            endpoint,
            egress,
            health,
            hooks: Arc::new(hooks),
            services: OnceLock::new(),
            forwards_metrics: config.manifest.metrics().is_some(),
            scrape: tokio::sync::Mutex::default(),
            settings: Vec::new(),
            limiter: Arc::new(Limiter::new(config.limits, workers)),
            links: Arc::default(),
            workers: std::iter::repeat_with(Arc::default).take(workers).collect(),
            is_supervisor: config.supervised.is_some(),
            program: config.supervised.as_ref().map(|it| it.metrics.clone()).unwrap_or_default(),
            client_descriptors: descriptors - SPARE_DESCRIPTORS.min(descriptors / 4),
            closing: Arc::default(),
            undrained: 0.into(),
        }
    }

    /// Starts each worker's sweep of time-outs, and the memory guard.
    pub(super) fn enforce_limits(&self, threads: &Workers) -> io::Result<()> {
        for (index, thread) in threads.handles().iter().enumerate() {
            thread.spawn(self.limiter.clone().sweep(index));
        }
        let limiter = Arc::downgrade(&self.limiter);
        let links = self.links.clone();
        let guard = move || guard::run(&limiter, || links.full());
        thread::Builder::new().name("memory".into()).spawn(guard).map(drop)
    }

    /// Whether a new client leaves the spare descriptors free. Its own was the lowest that was.
    pub(super) fn has_descriptors_after(&self, client: &Socket) -> bool {
        let number = client.as_fd().as_raw_fd().unsigned_abs();
        let has_spare = u64::from(number) < self.client_descriptors;
        if !has_spare {
            self.limiter.metrics.refused.fetch_add(1, Relaxed);
        }
        has_spare
    }

    pub(super) fn status(&self) -> Status {
        self.status_with(self.limiter.open_connections() as u64)
    }

    /// The last status tells whoever asked for a drain how many clients it did not wait for. They
    /// have been cut by then.
    pub(super) fn last_status(&self) -> Status {
        self.status_with(self.undrained.load(Relaxed))
    }

    fn status_with(&self, connections: u64) -> Status {
        let limits = &self.limiter.metrics;
        let mut status = Status::new(self.health.is_ready(), |metric| match metric {
            Metric::Requests => self.workers.iter().map(|it| it.requests.load(Relaxed)).sum(),
            Metric::Connections => connections,
            Metric::Refused => limits.refused.load(Relaxed),
            Metric::TimedOut => limits.timed_out.load(Relaxed),
            Metric::Shed => limits.shed.load(Relaxed),
            Metric::NsmQueue => self.endpoint.queued() as u64,
            Metric::MemoryUsed => {
                limits.memory_used.load(Relaxed) + self.program.memory.load(Relaxed)
            }
            Metric::MemoryAvailable => limits.memory_available.load(Relaxed),
            Metric::LogsDropped => logs::dropped(),
            Metric::BadGateways => self.program.bad_gateways.load(Relaxed),
        });
        status.full = self.limiter.report_full();
        status.lacks_keys = self.health.lacks_keys();
        status
    }
}
