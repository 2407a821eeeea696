//! What all of the proxy's tasks share.

use std::sync::atomic::AtomicBool;

use ipnet::IpNet;
use tokio::sync::Semaphore;
use vestibule_manifest::Manifest;
use vestibule_transport::Network;
use vestibule_transport::relay::Relay;

use crate::error::Error;
use crate::gateway::{Audit, Gateway, Source};
use crate::options::{Limits, Options};
use crate::stats::Stats;

/// Descriptors that clients may not use up: for pipes, links, listeners and the admin port.
const SPARE_DESCRIPTORS: u64 = 1024;

#[derive(Debug)]
pub(crate) struct Proxy {
    /// One for each worker.
    pub(crate) stats: Vec<Stats>,
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) load_balancers: Vec<IpNet>,
    pub(crate) is_draining: AtomicBool,
    /// One permit for each client that may still connect.
    pub(crate) client_permits: Semaphore,
    /// As many again for enclaves' connections out, so that neither kind starves the other.
    pub(crate) egress_permits: Semaphore,
    pub(crate) has_egress: bool,
    /// False with `--forward`.
    pub(crate) uses_links: bool,
    pub(crate) gateway: Option<Gateway>,
    pub(crate) audit: Audit,
    max_connections: usize,
}

impl Proxy {
    pub(crate) fn new(args: &Options, manifest: &Manifest, workers: usize) -> Result<Self, Error> {
        let gateway = args.gateway.clone().map(|path| {
            Gateway::load(Source {
                path,
                simulation: args.simulate.clone(),
                allow_simulated: args.allow_simulated,
                ports: manifest.public_ports(),
            })
        });
        let uses_links = args.forward.is_empty();
        let has_egress = gateway.is_some() || !manifest.egress().is_closed();
        let has_keyless = manifest.ingress().iter().any(|ingress| ingress.keyless().is_some());
        let descriptors_each = 1 + u64::from(!uses_links || has_keyless) + u64::from(has_egress);
        let max_connections = max_connections(args.limits.max_connections, descriptors_each);
        let network = args.simulate.as_ref().map_or_else(Network::real, Network::simulated);
        Ok(Self {
            stats: std::iter::repeat_with(Stats::default).take(workers).collect(),
            network: network.with_write_cap(args.write_cap).with_family(args.family),
            limits: args.limits,
            load_balancers: args.accept_proxy_from.clone(),
            is_draining: false.into(),
            client_permits: Semaphore::new(max_connections),
            egress_permits: Semaphore::new(max_connections),
            has_egress,
            uses_links,
            audit: Audit::new(gateway.is_some()),
            gateway: gateway.transpose()?,
            max_connections,
        })
    }

    pub(crate) fn open_egress(&self) -> usize {
        self.max_connections - self.egress_permits.available_permits()
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.max_connections - self.client_permits.available_permits()
    }

    pub(crate) fn relay<'a>(&self, stats: &'a Stats) -> Relay<'a> {
        let mut relay = Relay::new(&stats.transport);
        relay.idle_timeout = self.limits.idle_timeout;
        relay.half_closed_timeout = self.limits.half_closed_timeout;
        relay
    }
}

/// Raises the descriptor limit, and returns as much of `wanted` as that allows.
fn max_connections(wanted: u32, descriptors_each: u64) -> usize {
    let descriptors = vestibule_transport::raise_descriptor_limit();
    let for_clients = descriptors - SPARE_DESCRIPTORS.min(descriptors / 4);
    let possible = u32::try_from(for_clients / descriptors_each).unwrap_or(u32::MAX);
    if possible < wanted {
        tracing::info!("the limit of {descriptors} descriptors allows {possible} connections");
    }
    possible.min(wanted) as usize
}
