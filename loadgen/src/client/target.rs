//! Where requests go, and how a connection to there is made and trusted.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use vestibule_attest::{Policy, VerifiedDocument, Verifier};
use vestibule_transport::{Address, Network, Socket};

use super::answer::{Answer, Kind};
use super::connection::Connection;
use super::{Url, tls};
use crate::error::Error;
use crate::load::{self, Failure};

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) url: Url,
    pub(crate) network: Network,
    /// What to connect to. It need not be the URL's host.
    pub(crate) address: Address,
    pub(crate) security: Security,
}

#[derive(Clone, Debug)]
pub(crate) enum Security {
    Plain,
    /// TLS to whoever answers.
    Unverified,
    /// TLS, and no request until a fresh document has vouched for the connection.
    Attested(Arc<Verifier>),
}

/// A verifier for the policy in `file`.
pub(crate) fn verifier(file: &Path) -> Result<Arc<Verifier>, Error> {
    Ok(Arc::new(Verifier::new(Policy::from_file(file).map_err(Error::unusable)?)))
}

impl Target {
    /// Attests one connection, outside any run.
    pub(crate) fn attest(
        &self,
        verifier: &Verifier,
        limit: Duration,
    ) -> Result<VerifiedDocument, Error> {
        let attest = async { self.challenge(&mut self.handshake().await?, verifier).await };
        load::event_loop()?
            .block_on(async { tokio::time::timeout(limit, attest).await })
            .unwrap_or_else(|_| Err(self.failure("attestation", Failure::TimedOut)))
            .map_err(|failure| Error::Failed(failure.to_string()))
    }

    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        match &self.security {
            Security::Plain => Ok(Connection::new(self.dial().await?, None)),
            Security::Unverified => self.handshake().await,
            Security::Attested(verifier) => {
                let mut connection = self.handshake().await?;
                self.challenge(&mut connection, verifier).await?;
                Ok(connection)
            }
        }
    }

    async fn dial(&self) -> Result<Socket, Failure> {
        let socket = self.network.connect(&self.address).await;
        socket.map_err(|cause| Failure::Connect(cause.to_string()))
    }

    async fn handshake(&self) -> Result<Connection, Failure> {
        let connection = tls::handshake(self.dial().await?, &self.url.host).await;
        connection.map_err(|cause| self.failure("the TLS handshake", cause))
    }

    async fn challenge(
        &self,
        connection: &mut Connection,
        verifier: &Verifier,
    ) -> Result<VerifiedDocument, Failure> {
        Answer::fetch(connection, &self.url, Kind::Batched, |document| document.into())
            .await
            .map_err(|failure| self.failure("attestation", failure))?
            .verify(verifier)
            .map_err(|refusal| self.failure("attestation", refusal))
    }

    fn failure(&self, step: &str, cause: impl Display) -> Failure {
        Failure::Connect(format!("{step} with {} failed: {cause}", self.address))
    }
}
