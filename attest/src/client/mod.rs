//! Connections that are attested before they are used.
//!
//! [`Connector`] plugs into hyper's client. It hands over a connection only after a fresh document,
//! fetched on that connection, has matched the policy and the connection's TLS key.
//!
//! ```no_run
//! use http_body_util::Empty;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use vestibule_attest::{Policy, VerifiedDocument, client::Connector};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let connector = Connector::new(Policy::from_file("policy.yaml")?);
//! let client = Client::builder(TokioExecutor::new()).build::<_, Empty<&[u8]>>(connector);
//! let response = client.get("https://enclave.example.com/hello-world".parse()?).await?;
//! let enclave = response.extensions().get::<VerifiedDocument>();
//! # Ok(()) }
//! ```
//!
//! [`Challenger`] is the layer below, for tools that want documents rather than a connection.
//! [`danger`] attests any stream, for clients that bring their own transport or HTTP.

mod challenge;
mod challenger;
pub mod danger;
mod stream;
mod tls;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{StatusCode, Uri};

pub use challenge::{Challenge, Mode, Peer, Reply};
pub use challenger::Challenger;
pub use stream::AttestedStream;

use crate::{Nonce, Policy, Refusal, Verifier};

/// Opens attested connections: TLS 1.3, carrying HTTP/1.1.
///
/// The policy alone decides who is trusted. Certificate authorities and host names play no part,
/// and there is nothing to fall back to. Clones share one [`Verifier`].
#[derive(Clone, Debug)]
pub struct Connector {
    verifier: Arc<Verifier>,
    mode: Mode,
    timeout: Duration,
}

impl Connector {
    /// Makes a connector for the enclaves that `policy` accepts.
    pub fn new(policy: Policy) -> Self {
        Self {
            verifier: Arc::new(Verifier::new(policy)),
            mode: Mode::Batched,
            timeout: Duration::from_secs(10),
        }
    }

    /// How to ask for documents. The default is [`Mode::Batched`].
    #[must_use]
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// How long connecting and attesting may take together. The default is ten seconds.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connects to the host and port of an `https` URI, and attests the connection.
    pub async fn connect(&self, uri: &Uri) -> Result<AttestedStream, Error> {
        let attested = async {
            let mut challenger = Challenger::connect(uri).await?;
            let reply = challenger.fetch(self.mode, Nonce::random()).await?;
            let document = reply.verify(&self.verifier)?;
            Ok(AttestedStream { io: challenger.into_stream().await?, document })
        };
        let outcome = tokio::time::timeout(self.timeout, attested).await;
        outcome.map_err(|_| Error::Timeout(self.timeout))?
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = AttestedStream;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<AttestedStream, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move { connector.connect(&uri).await })
    }
}

/// Why there is no attested connection.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URI cannot name an attested connection.
    #[error("cannot attest {uri}: {problem}")]
    Uri {
        /// The URI.
        uri: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The server cannot be reached.
    #[error("cannot connect to {address}: {error}")]
    Connect {
        /// Its host and port.
        address: String,
        /// The cause.
        error: io::Error,
    },
    /// The TLS handshake failed.
    #[error("the TLS 1.3 handshake failed: {0}{hint}", hint = hint_for(.0))]
    Tls(io::Error),
    /// The request for a document failed, for this reason.
    #[error("the request for a document failed: {0}")]
    Exchange(String),
    /// The server answered without a document. After a 503, try again in a second.
    #[error("the server answered the request for a document with {status}: {message:?}")]
    Status {
        /// The reply's status.
        status: StatusCode,
        /// The start of its body, which nothing vouches for.
        message: String,
    },
    /// Connecting and attesting took longer than this.
    #[error("no document arrived within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    /// The server's document was refused.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Error {
    fn exchange(cause: impl std::fmt::Display) -> Self {
        Self::Exchange(cause.to_string())
    }
}

/// An enclave sends this alert when the manifest gives the client's server name to another port.
fn hint_for(error: &io::Error) -> &'static str {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::UnrecognisedName)) => {
            ": this port does not serve that host name. Dial the port that does, or add the name to \
             this port's `tls` block in the enclave's manifest"
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_server_name_names_the_edit() {
        let alert = rustls::Error::AlertReceived(rustls::AlertDescription::UnrecognisedName);
        let message = Error::Tls(io::Error::other(alert)).to_string();
        assert!(message.contains("add the name to this port's `tls` block"), "{message}");
    }
}
