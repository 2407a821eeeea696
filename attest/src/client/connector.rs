use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use http::Uri;
use rustls::ClientConfig;
use tokio::time::{Instant, sleep, timeout};

use super::destination::Destination;
#[cfg(feature = "websocket")]
use super::websocket;
use super::{AttestedStream, Challenger, Error, Identity, Mode, carrier, danger, tls};
use crate::session::config::{ANONYMOUS, Presenting};
use crate::session::{Attempt, Backoff, Client};
use crate::stream::{self, Attested, Intent, Path};
use crate::{Nonce, Sha256, Verifier};

/// Opens attested connections, over TLS 1.3.
///
/// The policy alone decides who is trusted. Certificate authorities and host names play no part.
/// Clones share one [`Verifier`].
#[derive(Clone, Debug)]
pub struct Connector {
    pub(super) client: Client,
    mode: Mode,
    timeout: Duration,
    is_http2: bool,
    #[cfg(feature = "websocket")]
    websocket: Option<websocket::Address>,
}

/// One connection that a caller wants.
#[derive(Clone, Copy)]
pub(super) struct Dial<'a> {
    pub(super) destination: &'a Destination,
    pub(super) intent: Intent,
    /// The caller's own, in place of a random one.
    pub(super) nonce: Option<&'a Nonce>,
    /// Which failures to wait out.
    pub(super) is_transient: fn(&Error) -> bool,
}

impl Connector {
    /// Makes a connector for the enclaves that a [`Policy`](crate::Policy) or a [`Verifier`] accepts.
    pub fn new(accepted: impl Into<Verifier>) -> Self {
        Self {
            client: Client::new(accepted),
            mode: Mode::Batched,
            timeout: Duration::from_secs(10),
            is_http2: false,
            #[cfg(feature = "websocket")]
            websocket: None,
        }
    }

    /// How to ask for documents. The default is [`Mode::Batched`]. The others ask over HTTP/1.1,
    /// so their connections can carry nothing else.
    #[must_use]
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// How long connecting and attesting may take together, waits for a busy enclave included.
    /// The default is ten seconds.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Accepts only the ingress with this `listen_port`. An enclave with several attested ports
    /// needs it, unless clients dial that very port, or a name that only that ingress has.
    #[must_use]
    pub fn with_ingress(self, port: u16) -> Self {
        Self { client: self.client.with_ingress(port), ..self }
    }

    /// Has hyper's client speak HTTP/2. tonic does so unasked.
    #[must_use]
    pub fn with_http2(self) -> Self {
        Self { is_http2: true, ..self }
    }

    /// Presents a client certificate, but only to a TLS key that this connector has attested. The
    /// first connection to each key is therefore preceded by one without the certificate.
    #[must_use]
    pub fn with_identity(self, identity: Identity) -> Self {
        Self { client: self.client.with_identity(identity), ..self }
    }

    /// Runs each session inside a WebSocket to the same host and port, so that it can cross a load
    /// balancer that ends TLS. The ingress must list `browser_origins`.
    ///
    /// The WebSocket's own TLS is not trusted, and its certificate is not checked.
    #[cfg(feature = "websocket")]
    #[must_use]
    pub fn with_websocket(self) -> Self {
        Self { websocket: Some(websocket::Address::Same), ..self }
    }

    /// As [`with_websocket`](Self::with_websocket), at a `wss://` or `ws://` URL of its own. Without
    /// a path, that is `/attestation/stream`.
    #[cfg(feature = "websocket")]
    #[must_use]
    pub fn with_websocket_at(self, url: Uri) -> Self {
        Self { websocket: Some(websocket::Address::Other(url)), ..self }
    }

    /// Opens an attested connection for HTTP, to the host and port of an `https` URI.
    pub async fn connect(&self, uri: &Uri) -> Result<AttestedStream, Error> {
        let intent = if self.is_http2 { Intent::Http2 } else { Intent::Http1 };
        self.open(Dial::new(&Destination::of(uri)?, intent)).await
    }

    /// Opens an attested stream to `HOST:PORT`, for any protocol.
    ///
    /// ```no_run
    /// use tokio::io::{AsyncReadExt, AsyncWriteExt};
    ///
    /// # async fn run(connector: vestibule_attest::client::Connector) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut stream = connector.open_stream("cache.example.com:6379").await?;
    /// stream.write_all(b"PING\r\n").await?;
    /// stream.shutdown().await?;
    /// stream.read_to_end(&mut Vec::new()).await?;
    /// # Ok(()) }
    /// ```
    pub async fn open_stream(&self, address: &str) -> Result<AttestedStream, Error> {
        self.open(Dial::new(&Destination::parse(address)?, Intent::Bytes)).await
    }

    /// Attests the server of an `https` URI with `nonce`, and closes the connection. The enclave's
    /// app sees nothing of it.
    pub async fn attest(&self, uri: &Uri, nonce: &Nonce) -> Result<Attested, Error> {
        let destination = Destination::of(uri)?;
        let dial = Dial { nonce: Some(nonce), ..Dial::new(&destination, Intent::Attest) };
        Ok(self.open(dial).await?.attested)
    }

    pub(super) async fn open(&self, dial: Dial<'_>) -> Result<AttestedStream, Error> {
        let start = Instant::now();
        let remaining = || self.timeout.saturating_sub(start.elapsed());
        let mut backoff = Backoff::default();
        loop {
            let pause = backoff.next_pause();
            let outcome = timeout(remaining(), self.open_once(dial)).await;
            match outcome.map_err(|_| Error::Timeout(self.timeout))? {
                // With no time for the pause and for a try, this error says more than a time-out.
                Err(error) if (dial.is_transient)(&error) && 2 * pause < remaining() => {}
                outcome => return outcome,
            }
            sleep(pause).await;
        }
    }

    async fn open_once(&self, dial: Dial<'_>) -> Result<AttestedStream, Error> {
        let Some(Presenting { config, keys }) = &self.client.presenting else {
            return Ok(self.open_with(&ANONYMOUS, dial).await?.0);
        };
        for attempt in keys.attempts() {
            match attempt {
                Attempt::Attest => {
                    let attest = Dial { intent: Intent::Attest, nonce: None, ..dial };
                    keys.insert(self.open_with(&ANONYMOUS, attest).await?.1);
                }
                Attempt::Present => match self.open_with(config, dial).await {
                    Err(error) if tls::is_unattested_key(&error) => {}
                    outcome => return Ok(outcome?.0),
                },
            }
        }
        Err(Error::KeyKeepsChanging)
    }

    async fn carrier(&self, destination: &Destination) -> Result<Box<dyn carrier::Carrier>, Error> {
        #[cfg(feature = "websocket")]
        if let Some(address) = &self.websocket {
            return Box::pin(address.open(destination)).await;
        }
        carrier::tcp(destination).await
    }

    /// Returns the connection, and the hash of its key.
    async fn open_with(
        &self,
        config: &Arc<ClientConfig>,
        Dial { destination, intent, nonce, .. }: Dial<'_>,
    ) -> Result<(AttestedStream, Sha256), Error> {
        let offer = self.client.offer(intent, destination.port);
        #[cfg(feature = "websocket")]
        let offer = if self.websocket.is_some() { offer.without_fallback() } else { offer };
        let alpn = match self.mode {
            Mode::Batched => offer.alpn(),
            _ if offer.alpn().contains(&Challenger::ALPN[0]) => Challenger::ALPN,
            _ => {
                return Err(Error::Settings(
                    "HTTP/2, other protocols, a named ingress and a WebSocket need an attested \
                     stream, which uses batches",
                ));
            }
        };
        let (carrier, name) = (self.carrier(destination).await?, destination.name.clone());
        let (mut io, peer) = match tls::handshake(config, carrier, name, alpn).await {
            Err(Error::Stream(stream::Error::NotOffered)) if self.mode != Mode::Batched => {
                return Err(Error::Settings(
                    "the port serves no HTTP/1.1, so it needs an attested stream, which uses batches",
                ));
            }
            connected => connected?,
        };
        let binding = peer.binding();
        let nonce = nonce.cloned().unwrap_or_else(Nonce::random);
        let path = match self.mode {
            Mode::Batched => offer.begin(io.get_ref().1.alpn_protocol(), binding, nonce.clone())?,
            _ => Path::Fallback,
        };
        let attested = match path {
            Path::Stream(handshake) => {
                let answer = danger::exchange(&mut io, handshake).await?;
                answer.verify(&self.client.verifier, SystemTime::now())?
            }
            Path::Fallback => {
                let mut challenger = Challenger::over(io, peer, &destination.authority).await?;
                let document =
                    challenger.fetch(self.mode, nonce).await?.verify(&self.client.verifier)?;
                io = challenger.into_stream().await?;
                Attested { document, ingress: None }
            }
        };
        Ok((AttestedStream::new(io, attested, intent), binding.key()))
    }
}

impl<'a> Dial<'a> {
    pub(super) fn new(destination: &'a Destination, intent: Intent) -> Self {
        Self { destination, intent, nonce: None, is_transient: Error::is_busy }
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
