//! What the proxy's tasks share: within one worker, and across them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ipnet::IpNet;
use tokio::sync::{Semaphore, watch};
use vestibule_manifest::Manifest;
use vestibule_transport::Network;
use vestibule_transport::link::control::Exit;
use vestibule_transport::relay::Relay;

use crate::cli::{Limits, Serve};
use crate::counts::Counts;
use crate::decisions::Decisions;
use crate::error::Error;
use crate::gateway::{Gateway, Source};
use crate::links::Links;
use crate::outside::{Certificates, Terminator};
use crate::program::Program;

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
    /// As many again for enclaves' connections out, so that neither kind starves the other.
    pub(crate) egress_room: Semaphore,
    pub(crate) has_egress: bool,
    pub(crate) gateway: Option<Gateway>,
    /// What each enclave is taken for, if there is no gateway.
    pub(crate) program: Arc<Program>,
    pub(crate) decisions: Decisions,
    pub(crate) terminators: BTreeMap<u16, Arc<Terminator>>,
    pub(crate) certificates: Certificates,
    pub(crate) creates_keys: bool,
    /// How a supervised program last ended.
    pub(crate) exit: watch::Sender<Option<Exit>>,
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
        manifest: &Manifest,
        workers: usize,
    ) -> Result<Arc<Self>, Error> {
        let gateway = args.gateway.clone().map(|path| {
            Gateway::load(Source {
                path,
                simulation: args.simulate.clone(),
                allow_simulated: args.allow_simulated,
                ports: manifest.public_ports(),
            })
        });
        let mut terminators = BTreeMap::new();
        for (port, outside) in manifest
            .ingress()
            .iter()
            .filter_map(|entry| Some((entry.listen_port, entry.keyless()?)))
        {
            terminators.insert(port, Arc::new(Terminator::new(port, outside, args.send_proxy)?));
        }
        let uses_links = args.forward.is_empty();
        let has_egress = gateway.is_some() || !manifest.egress().is_closed();
        let each = 1 + u64::from(!uses_links || !terminators.is_empty()) + u64::from(has_egress);
        let descriptors = vestibule_transport::raise_descriptor_limit();
        let for_clients = descriptors - SPARE_DESCRIPTORS.min(descriptors / 4);
        let possible = u32::try_from(for_clients / each).unwrap_or(u32::MAX);
        if possible < args.limits.max_connections {
            tracing::info!("the limit of {descriptors} descriptors allows {possible} connections");
        }
        let max_connections = possible.min(args.limits.max_connections) as usize;
        let network = args.simulate.as_ref().map_or_else(Network::real, Network::simulated);
        Ok(Arc::new(Self {
            workers: std::iter::repeat_with(Worker::default).take(workers).collect(),
            network: network.with_write_cap(args.write_cap).with_family(args.family),
            limits: args.limits,
            load_balancers: args.accept_proxy_from.clone(),
            is_draining: false.into(),
            room: Semaphore::new(max_connections),
            egress_room: Semaphore::new(max_connections),
            has_egress,
            decisions: Decisions::new(gateway.is_some()),
            gateway: gateway.transpose()?,
            program: Arc::new(Program::of(manifest)),
            terminators,
            certificates: Certificates::new(args.certificates.clone())?,
            creates_keys: args.create_keys,
            exit: watch::Sender::new(None),
            max_connections,
            uses_links,
        }))
    }

    pub(crate) fn open_egress(&self) -> usize {
        self.max_connections - self.egress_room.available_permits()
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
