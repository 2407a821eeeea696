//! The proxy's links to its enclaves.
//!
//! [`Discovery`] says which enclaves to serve. Each worker runs [`maintain`], which keeps links to
//! them open, follows each link's control stream, and lists the link in the worker's [`LinkPool`].

mod control;
mod discovery;
mod pool;
mod reconnect;
mod signer;

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustls::ServerConfig;
use tokio::sync::watch;
use vestibule_transport::protocol::control::{Exit, Offer};

pub(crate) use self::discovery::Discovery;
pub(crate) use self::pool::{LinkPool, PoolEntry};
pub(crate) use self::reconnect::{dial, maintain};
pub(crate) use self::signer::RemoteKey;
use crate::gateway::Workload;
use crate::state::Proxy;

/// Takes the keys that enclaves offer for keyless TLS.
pub(crate) trait OfferHandler: Debug + Send + Sync {
    /// The TLS configuration that serves `key`, if its port wants one.
    fn config(&self, offer: Offer, key: RemoteKey) -> Option<Arc<ServerConfig>>;
}

/// Every worker's links, and what their tasks share.
#[derive(Debug)]
pub(crate) struct Links {
    pub(crate) proxy: Arc<Proxy>,
    /// One for each worker.
    pub(crate) pools: Vec<LinkPool>,
    /// What each enclave is taken for, if there is no gateway.
    pub(crate) default_workload: Arc<Workload>,
    pub(crate) creates_keys: bool,
    /// As they are sent.
    pub(crate) settings: Option<Vec<u8>>,
    /// Enclaves are asked to offer their keys only if this is set.
    pub(crate) offer_handler: Option<Arc<dyn OfferHandler>>,
    /// How a supervised program last ended.
    pub(crate) exit: watch::Sender<Option<Exit>>,
}

impl Links {
    /// The error says why a new client would not be served.
    pub(crate) fn check_ready(&self) -> Result<(), &'static str> {
        if self.proxy.is_draining.load(Relaxed) {
            return Err("draining");
        }
        if self.proxy.uses_links && !self.pools.iter().all(LinkPool::any_ready) {
            return Err("no enclave is ready");
        }
        Ok(())
    }
}
