//! What the proxy's tasks share: within one worker, and across them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ipnet::IpNet;
use tokio::sync::Semaphore;
use vestibule_transport::Network;
use vestibule_transport::relay::Relay;

use crate::cli::{Limits, Serve};
use crate::counts::Counts;
use crate::links::Links;

/// Descriptors that clients may not use up: for pipes, links, listeners and the admin port.
const SPARE_DESCRIPTORS: u64 = 1024;

#[derive(Debug)]
pub(crate) struct Proxy {
    pub(crate) workers: Vec<Worker>,
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) load_balancers: Vec<IpNet>,
    pub(crate) is_draining: AtomicBool,
    /// One permit for each client that may still connect.
    pub(crate) room: Semaphore,
    max_connections: usize,
    uses_links: bool,
}

/// No other worker touches this, except to read metrics.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Worker {
    pub(crate) links: Links,
    pub(crate) counts: Counts,
}

impl Proxy {
    pub(crate) fn new(
        args: &Serve,
        network: Network,
        workers: usize,
        descriptors: u64,
    ) -> Arc<Self> {
        let uses_links = args.forward.is_empty();
        let for_clients = descriptors - SPARE_DESCRIPTORS.min(descriptors / 4);
        let possible =
            u32::try_from(for_clients / if uses_links { 1 } else { 2 }).unwrap_or(u32::MAX);
        if possible < args.limits.max_connections {
            tracing::info!("the limit of {descriptors} descriptors allows {possible} connections");
        }
        let max_connections = possible.min(args.limits.max_connections) as usize;
        Arc::new(Self {
            workers: std::iter::repeat_with(Worker::default).take(workers).collect(),
            network,
            limits: args.limits,
            load_balancers: args.accept_proxy_from.clone(),
            is_draining: false.into(),
            room: Semaphore::new(max_connections),
            max_connections,
            uses_links,
        })
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.max_connections - self.room.available_permits()
    }

    /// Why a new client would not be served, if it would not.
    pub(crate) fn unreadiness(&self) -> Option<&'static str> {
        if self.is_draining.load(Relaxed) {
            return Some("draining");
        }
        let is_unlinked =
            self.uses_links && !self.workers.iter().all(|worker| worker.links.any_ready());
        is_unlinked.then_some("no enclave is ready")
    }

    pub(crate) fn relay<'a>(&self, worker: &'a Worker) -> Relay<'a> {
        let mut relay = Relay::new(&worker.counts.transport);
        relay.idle_timeout = self.limits.idle_timeout;
        relay.half_closed_timeout = self.limits.half_closed_timeout;
        relay
    }
}
