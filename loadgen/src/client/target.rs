//! Where requests go, and how a connection to there is made.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use rustls::ClientConfig;
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use vestibule_attest::client::{self as attest, Mode, Peer, danger};
use vestibule_attest::stream::{self, Intent, Offer, Path};
use vestibule_attest::{Nonce, VerifiedDocument, Verifier};
use vestibule_transport::{Address, Network, Socket};

use super::connection::Connection;
use super::{Request, Security, Url, Version};
use crate::error::Error;
use crate::load::{self, Failure};

/// rustls reads 4 KiB at a time, which would take two system calls for every document.
const READ_AHEAD: usize = 32 * 1024;

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) url: Url,
    pub(crate) network: Network,
    /// What to connect to. It need not be the URL's host.
    pub(crate) address: Address,
    pub(crate) security: Security,
    pub(crate) version: Version,
    /// The `listen_port` that must attest, if the user has named one.
    pub(crate) ingress: Option<u16>,
}

/// The name of a step, and when it ended.
pub(crate) type Milestone = (&'static str, Instant);

impl Target {
    /// hello-world's own page at `address`, over HTTP/1.1.
    pub(crate) fn hello_world(network: Network, address: Address, security: Security) -> Self {
        Self {
            url: Url::hello_world(),
            network,
            address,
            security,
            version: Version::Http1,
            ingress: None,
        }
    }

    /// The same server, at a path that this program made.
    pub(crate) fn at(&self, path: impl Into<String>) -> Self {
        Self { url: self.url.at(path.into()), ..self.clone() }
    }

    /// Attests one connection, outside any run, if the target has a policy.
    pub(crate) fn attest(&self, limit: Duration) -> Result<Option<VerifiedDocument>, Error> {
        let Security::Attested(verifier) = &self.security else {
            return Ok(None);
        };
        let attest = async { self.attested(self.dial().await?, verifier, |_| ()).await };
        load::event_loop()?
            .block_on(async { tokio::time::timeout(limit, attest).await })
            .unwrap_or_else(|_| {
                Err(Failure::Connect(self.step_failed("attestation", Failure::TimedOut)))
            })
            .map(|(_, document)| Some(document))
            .map_err(|failure| Error::Failed(failure.to_string()))
    }

    /// Makes one request on a new connection, and says when each step ended.
    pub(crate) async fn trace(&self, request: &Request) -> Result<Vec<Milestone>, Failure> {
        let mut milestones = Vec::new();
        let mut on_step = |step| milestones.push((step, Instant::now()));
        let mut connection = self.connect_in_steps(&mut on_step).await?;
        request.check(connection.exchange(&request.message(&self.url, self.version)).await?)?;
        on_step("first reply");
        Ok(milestones)
    }

    /// A connection that may carry requests.
    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        self.connect_in_steps(|_| ()).await
    }

    /// A connection whose peer is not verified, so it may carry nothing but challenges.
    pub(super) async fn connect_unverified(&self) -> Result<(Connection, Peer), Failure> {
        let (tls, peer) =
            self.handshake_unverified(self.dial().await?, &[self.version.alpn()]).await?;
        Ok((self.over_tls(tls).await?, peer))
    }

    async fn connect_in_steps(
        &self,
        mut on_step: impl FnMut(&'static str),
    ) -> Result<Connection, Failure> {
        let socket = self.dial().await?;
        on_step("connection");
        match &self.security {
            Security::Plain => Connection::over(socket, self.version).await,
            Security::Tls(config) => self.over_tls(self.handshake(socket, config).await?).await,
            Security::Attested(verifier) => Ok(self.attested(socket, verifier, on_step).await?.0),
        }
    }

    pub(super) async fn dial(&self) -> Result<Socket, Failure> {
        let socket = self.network.connect(&self.address).await;
        socket.map_err(|cause| Failure::Connect(cause.to_string()))
    }

    pub(super) async fn handshake(
        &self,
        socket: Socket,
        config: &Arc<ClientConfig>,
    ) -> Result<TlsStream<BufReader<Socket>>, Failure> {
        let handshake = TlsConnector::from(Arc::clone(config))
            .with_alpn(vec![self.version.alpn().into()])
            .connect(self.url.server_name()?, BufReader::with_capacity(READ_AHEAD, socket));
        handshake
            .await
            .map_err(|cause| Failure::Connect(self.step_failed("the TLS handshake", cause)))
    }

    async fn attested(
        &self,
        socket: Socket,
        verifier: &Verifier,
        mut on_step: impl FnMut(&'static str),
    ) -> Result<(Connection, VerifiedDocument), Failure> {
        let failed = |cause: &dyn Display| Failure::Connect(self.step_failed("attestation", cause));
        let refused =
            |cause: &dyn Display| Failure::Refused(self.step_failed("attestation", cause));
        let intent = if self.version == Version::Http1 { Intent::Http1 } else { Intent::Http2 };
        let offer = Offer::new(intent, self.url.port);
        let offer = self.ingress.into_iter().fold(offer, Offer::with_ingress);
        let (mut tls, peer) = self.handshake_unverified(socket, offer.alpn()).await?;
        on_step("TLS handshake");
        let path = offer.begin(tls.get_ref().1.alpn_protocol(), peer.binding(), Nonce::random());
        let attested = match path.map_err(|cause| failed(&cause))? {
            Path::Stream(handshake) => {
                let answer = danger::exchange(&mut tls, handshake).await;
                let answer = answer.map_err(|cause| match cause {
                    attest::Error::Refused(_) => refused(&cause),
                    _ => failed(&cause),
                })?;
                on_step("document");
                let attested = answer.verify(verifier, SystemTime::now());
                let attested = attested.map_err(|cause| match cause {
                    stream::Error::Refused(_) => refused(&cause),
                    _ => failed(&cause),
                })?;
                (Connection::over(tls, self.version).await?, attested.document)
            }
            Path::Fallback => {
                let mut connection = self.over_tls(tls).await?;
                let reply =
                    connection.challenge(&peer, &self.url, Mode::Batched, Bytes::copy_from_slice);
                let reply = reply.await.map_err(|cause| failed(&cause))?;
                on_step("document");
                (connection, reply.verify(verifier).map_err(|cause| refused(&cause))?)
            }
        };
        on_step("verification");
        Ok(attested)
    }

    async fn handshake_unverified(
        &self,
        socket: Socket,
        alpn: &[&[u8]],
    ) -> Result<(TlsStream<BufReader<Socket>>, Peer), Failure> {
        let socket = BufReader::with_capacity(READ_AHEAD, socket);
        let handshake = danger::handshake_offering(socket, self.url.server_name()?, alpn);
        handshake.await.map_err(|cause| Failure::Connect(self.step_failed("attestation", cause)))
    }

    async fn over_tls(&self, stream: TlsStream<BufReader<Socket>>) -> Result<Connection, Failure> {
        let agreed = stream.get_ref().1.alpn_protocol().unwrap_or(Version::Http1.alpn());
        if agreed != self.version.alpn() {
            return Err(Failure::Connect(format!("{} does not offer HTTP/2", self.address)));
        }
        Connection::over(stream, self.version).await
    }

    fn step_failed(&self, step: &str, cause: impl Display) -> String {
        format!("{step} with {} failed: {cause}", self.address)
    }
}
