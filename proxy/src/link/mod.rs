//! The proxy's links to its enclaves.
//!
//! [`Discovery`] says which enclaves to serve. Each worker runs [`maintain`], which keeps links to
//! them open, follows each link's control stream, and lists the link in the worker's [`LinkPool`].

mod control;
mod discovery;
mod pool;
mod reconnect;
mod signer;

use std::sync::Arc;

use rustls::ServerConfig;
use tokio::sync::watch;
use vestibule_transport::link::control::{Exit, Offer};

pub(crate) use self::discovery::Discovery;
pub(crate) use self::pool::{LinkPool, PoolEntry};
pub(crate) use self::reconnect::{dial, maintain};
pub(crate) use self::signer::RemoteKey;
use crate::gateway::Workload;
use crate::state::Proxy;

/// Makes the TLS configuration that serves an offered key, if its port uses keyless TLS.
pub(crate) type OfferHandler =
    Box<dyn Fn(Offer, RemoteKey) -> Option<Arc<ServerConfig>> + Send + Sync>;

/// What the tasks of all links share.
pub(crate) struct Links {
    pub(crate) proxy: Arc<Proxy>,
    /// One for each worker.
    pub(crate) pools: Arc<[LinkPool]>,
    /// What each enclave is taken for, if there is no gateway.
    pub(crate) default_workload: Arc<Workload>,
    pub(crate) creates_keys: bool,
    /// Enclaves are asked to offer their keys only if this is set.
    pub(crate) on_offer: Option<OfferHandler>,
    /// How a supervised program last ended.
    pub(crate) exit: watch::Sender<Option<Exit>>,
}
