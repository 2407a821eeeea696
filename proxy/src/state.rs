//! What all of the proxy's tasks share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ipnet::IpNet;
use tokio::sync::Semaphore;
use vestibule_manifest::{Destination, Kms, Manifest};
use vestibule_transport::Network;

use crate::descriptors::Shares;
use crate::error::Error;
use crate::gateway::{Audit, Gateway, Source};
use crate::options::{Limits, Options};
use crate::stats::Stats;
use crate::worker::Worker;

#[derive(Debug)]
pub(crate) struct Proxy {
    /// One for each worker.
    pub(crate) stats: Vec<Stats>,
    pub(crate) workers: Vec<Worker>,
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) load_balancers: Vec<IpNet>,
    pub(crate) is_draining: AtomicBool,
    /// One permit for each client that may still connect.
    pub(crate) client_permits: Arc<Semaphore>,
    /// As many again for enclaves' connections out, so that neither kind starves the other.
    pub(crate) egress_permits: Semaphore,
    pub(crate) has_egress: bool,
    /// A workload that may reach it may have the proxy's own credentials.
    pub(crate) metadata_endpoint: Destination,
    /// False with `--forward`.
    pub(crate) uses_links: bool,
    pub(crate) gateway: Option<Gateway>,
    pub(crate) audit: Audit,
    pub(crate) shares: Shares,
}

impl Proxy {
    pub(crate) fn new(
        args: &Options,
        manifest: &Manifest,
        workers: Vec<Worker>,
        shares: Shares,
    ) -> Result<Self, Error> {
        let gateway = args.gateway.clone().map(|path| {
            Gateway::load(Source {
                path,
                simulation: args.simulate.clone(),
                allow_simulated: args.allow_simulated,
                ports: manifest.public_ports(),
            })
        });
        let network = args.simulate.as_ref().map_or_else(Network::real, Network::simulated);
        Ok(Self {
            stats: workers.iter().map(|it| Stats::new(it.config.counters.clone())).collect(),
            workers,
            network: network.with_write_cap(args.write_cap).with_family(args.family),
            limits: args.limits,
            load_balancers: args.accept_proxy_from.clone(),
            is_draining: false.into(),
            client_permits: Arc::new(Semaphore::new(shares.connections)),
            egress_permits: Semaphore::new(shares.connections),
            has_egress: args.has_egress(manifest),
            metadata_endpoint: manifest
                .kms()
                .map_or_else(Kms::ec2_metadata, |kms| kms.metadata_endpoint.clone()),
            uses_links: args.forward.is_empty(),
            audit: Audit::new(gateway.is_some()),
            gateway: gateway.transpose()?,
            shares,
        })
    }

    pub(crate) fn open_egress(&self) -> usize {
        self.shares.connections - self.egress_permits.available_permits()
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.shares.connections - self.client_permits.available_permits()
    }
}
