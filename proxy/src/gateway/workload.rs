//! What an enclave may do, once the proxy has agreed to serve it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::sync::watch;
use vestibule_manifest::{Destination, Egress, Manifest};
use vestibule_transport::Family;

/// The workload at the other end of one link. It is `None` while that is unknown or unlisted, and
/// it changes when the gateway file does.
pub(crate) type Authorization = watch::Receiver<Option<Arc<Workload>>>;

/// Resolves with the reason when a reload unlists the link's workload, or `check` then refuses it.
pub(crate) async fn revoked(
    authorization: &mut Authorization,
    check: impl Fn(&Workload) -> Result<(), String>,
) -> String {
    while authorization.changed().await.is_ok() {
        let workload = authorization.borrow_and_update().clone();
        if let Err(reason) = workload.map_or(Err(NOT_LISTED.to_owned()), |now| check(&now)) {
            return reason;
        }
    }
    // The link has ended, and its relays still deliver what did arrive.
    std::future::pending().await
}

pub(crate) const NOT_LISTED: &str = "denied: the gateway does not list this enclave";

#[derive(Debug)]
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) egress: Egress,
    pub(crate) source_address: Option<IpAddr>,
    /// The ports whose clients it gets, if not all.
    pub(crate) ingress: Option<Vec<u16>>,
}

impl Workload {
    /// Without a gateway, every enclave is taken for the manifest's.
    pub(crate) fn of(manifest: &Manifest) -> Self {
        let name = manifest.name().to_owned();
        let egress = manifest.egress().clone();
        Self { name, egress, source_address: None, ingress: None }
    }

    pub(crate) fn serves_port(&self, port: u16) -> bool {
        self.ingress.as_ref().is_none_or(|ports| ports.contains(&port))
    }

    /// Checks that the workload may dial `address` for `destination`.
    pub(crate) fn check(
        &self,
        destination: &Destination,
        address: SocketAddr,
    ) -> Result<(), String> {
        let decision = self.egress.decide_address(destination, address.ip());
        match self.source_address {
            _ if !decision.is_allowed() => Err(decision.to_string()),
            // From any other address, a firewall would take it for another workload.
            Some(source) if Family::of(source) != Family::of(address.ip()) => {
                Err(format!("denied: {address} cannot be reached from {source}"))
            }
            _ => Ok(()),
        }
    }
}
