//! What an enclave may do, once the proxy has agreed to serve it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::sync::watch;
use vestibule_manifest::{Destination, Egress, Manifest};
use vestibule_transport::Family;

/// The program at the other end of one link. It is `None` while that is unknown or unlisted, and
/// it changes when the gateway file does.
pub(crate) type Standing = watch::Sender<Option<Arc<Program>>>;

/// Follows a [`Standing`].
pub(crate) type Pass = watch::Receiver<Option<Arc<Program>>>;

/// Waits until `objection` has one to the link's program of the moment, and returns it.
pub(crate) async fn revoked(
    pass: &mut Pass,
    objection: impl Fn(&Program) -> Option<String>,
) -> String {
    loop {
        if pass.changed().await.is_err() {
            // The link has ended, and its relays still deliver what did arrive.
            std::future::pending::<()>().await;
        }
        let program = pass.borrow_and_update().clone();
        if let Some(reason) = program.map_or(Some(NOT_LISTED.to_owned()), |now| objection(&now)) {
            return reason;
        }
    }
}

pub(crate) const NOT_LISTED: &str = "denied: the gateway does not list this enclave";

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) name: String,
    pub(crate) egress: Egress,
    pub(crate) source_address: Option<IpAddr>,
    /// The ports whose clients it gets, if not all.
    pub(crate) ingress: Option<Vec<u16>>,
}

impl Program {
    /// Without a gateway, every enclave is taken for the manifest's.
    pub(crate) fn of(manifest: &Manifest) -> Self {
        let (name, egress) = (manifest.name().to_owned(), manifest.egress().clone());
        Self { name, egress, source_address: None, ingress: None }
    }

    pub(crate) fn takes_clients_of(&self, port: u16) -> bool {
        self.ingress.as_ref().is_none_or(|ports| ports.contains(&port))
    }

    /// Says why it may not dial `address` for `destination`, if it may not.
    pub(crate) fn check(
        &self,
        destination: &Destination,
        address: SocketAddr,
    ) -> Result<(), String> {
        let decision = self.egress.decide_address(destination, address.ip());
        match self.source_address {
            _ if !decision.is_allowed() => Err(decision.to_string()),
            // From any other address, a firewall would take it for another program.
            Some(source) if Family::of(source) != Family::of(address.ip()) => {
                Err(format!("denied: {address} cannot be reached from {source}"))
            }
            _ => Ok(()),
        }
    }
}
