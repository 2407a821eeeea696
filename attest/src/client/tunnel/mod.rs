//! A local socket whose connections each go on over an attested stream of their own.
//!
//! `vestibule-attest tunnel` is this as a program. In a Rust program it serves clients that take no
//! connector, such as reqwest:
//!
//! ```no_run
//! use vestibule_attest::Policy;
//! use vestibule_attest::client::{Connector, tunnel::Tunnel};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let connector = Connector::new(Policy::from_file("policy.yaml")?);
//! let tunnel = Tunnel::new(connector, "api.example.com:443")?.spawn().await?;
//! let attested = tokio::net::UnixStream::connect(tunnel.path()).await?;
//! # Ok(()) }
//! ```

mod listener;
mod relay;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use self::listener::Local;
pub use self::listener::{Address, Listener};
use super::connector::Dial;
use super::destination::Destination;
use super::{AttestedStream, Connector};
use crate::stream::{self, Attested, Intent};
use crate::{Refusal, VerifiedDocument, client};

/// An `accept` that has run out of descriptors fails again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Carries local connections to one enclave address. Clones are the same tunnel.
#[derive(Clone, Debug)]
pub struct Tunnel {
    destination: Arc<Destination>,
    connector: watch::Sender<Connector>,
}

/// A tunnel that runs in this process, on a Unix socket that only this user can reach.
/// Dropping it ends the tunnel and its connections.
#[derive(Debug)]
#[must_use = "dropping a tunnel ends it"]
pub struct Spawned {
    path: PathBuf,
    task: JoinHandle<Infallible>,
    _folder: TempDir,
}

impl Tunnel {
    /// A tunnel to `HOST:PORT`.
    pub fn new(connector: Connector, address: &str) -> Result<Self, client::Error> {
        let destination = Arc::new(Destination::parse(address)?);
        Ok(Self { destination, connector: watch::Sender::new(connector) })
    }

    /// Checks once that the server would be accepted, and would accept this client.
    pub async fn check(&self) -> Result<Attested, client::Error> {
        let connector = self.connector.borrow().clone();
        let attested = connector.open(Dial::new(&self.destination, Intent::Attest)).await?.attested;
        match attested.ingress.filter(|ingress| ingress.needs_certificate) {
            Some(ingress) => Err(stream::Error::NeedsCertificate { port: ingress.port }.into()),
            None => Ok(attested),
        }
    }

    /// Uses `connector` from now on, and resets the open connections that its policies refuse.
    pub fn reload(&self, connector: Connector) {
        self.connector.send_replace(connector);
    }

    /// Serves `listener` for as long as it is polled. Each failure goes to `report`, which must not
    /// block. Dropping the future resets the open connections.
    pub async fn serve(
        &self,
        listener: Listener,
        report: impl Fn(Error) + Clone + Send + 'static,
    ) -> Infallible {
        // The limit on descriptors bounds it.
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok(local) => {
                    let tunnel = self.clone();
                    let report = report.clone();
                    connections.spawn(async move { tunnel.carry(local).await.map_err(report) });
                }
                Err(error) => {
                    report(Error::Accept(error));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
            while connections.try_join_next().is_some() {}
        }
    }

    /// [Checks](Self::check) the server, and serves a new private socket on the current runtime.
    /// Later failures are logged through `tracing`.
    pub async fn spawn(self) -> Result<Spawned, Error> {
        self.check().await?;
        let folder = tempfile::tempdir().map_err(|error| Error::Listen {
            address: Address::Unix(std::env::temp_dir()),
            error,
        })?;
        let path = folder.path().join("tunnel");
        let listener = Listener::bind(&Address::Unix(path.clone()))?;
        let report = |error| tracing::warn!(%error, "a connection through the tunnel failed");
        let task = tokio::spawn(async move { self.serve(listener, report).await });
        Ok(Spawned { path, task, _folder: folder })
    }

    /// Dropping `local` before the relay has ended cleanly resets it.
    async fn carry(self, local: Local) -> Result<(), Error> {
        let mut connectors = self.connector.subscribe();
        let connector = connectors.borrow_and_update().clone();
        let stream = Box::pin(self.open(connector)).await?;
        let document = stream.verified().clone();
        tokio::select! {
            // Policies that changed while it was opening apply before its first byte.
            biased;
            refusal = revoked(connectors, &document) => Err(Error::Revoked(refusal)),
            relayed = relay::run(local, stream) => relayed.map_err(Error::Cut),
        }
    }

    async fn open(&self, connector: Connector) -> Result<AttestedStream, client::Error> {
        // The local client would take a reset for the service's answer, and may not try again.
        let is_transient = |error: &client::Error| error.is_busy() || error.is_turned_away();
        connector.open(Dial { is_transient, ..Dial::new(&self.destination, Intent::Relay) }).await
    }
}

/// Resolves when a reload no longer accepts `document`.
async fn revoked(
    mut connectors: watch::Receiver<Connector>,
    document: &VerifiedDocument,
) -> Refusal {
    loop {
        connectors.changed().await.expect("the connection's own tunnel holds the sender");
        if let Err(refusal) = connectors.borrow_and_update().client.verifier.recheck(document) {
            return refusal;
        }
    }
}

impl Spawned {
    /// The socket. Speak plain HTTP to it, or whatever else the port serves.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Why a tunnel did not start, or reset one of its clients.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The local socket cannot be made.
    #[error("cannot listen on {address}: {error}")]
    Listen {
        /// Where it was to be.
        address: Address,
        /// The cause.
        error: io::Error,
    },
    /// A local client could not be accepted.
    #[error("cannot accept a client: {0}")]
    Accept(io::Error),
    /// No attested stream opened, and no byte was forwarded.
    #[error(transparent)]
    Open(#[from] client::Error),
    /// A reload no longer accepts the connection's enclave.
    #[error("the new policies refuse an open connection: {0}")]
    Revoked(Refusal),
    /// The attested stream failed after it had opened.
    #[error("the connection to the enclave was cut: {0}")]
    Cut(io::Error),
}

impl Error {
    /// The refusal behind it, if there is one.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Open(client::Error::Refused(refusal)) | Self::Revoked(refusal) => Some(refusal),
            _ => None,
        }
    }
}
