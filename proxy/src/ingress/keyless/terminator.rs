//! One keyless port's TLS: the handshake, and then the relay to its backend.
//!
//! rustls asks for a signature in the middle of a call, and waits for it. So the steps of a
//! handshake that may sign run on threads that can wait, and the workers go on meanwhile.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::HandshakeKind::{Full, Resumed};
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::{ResolvesServerCertUsingSni, ServerSessionMemoryCache};
use rustls::{ServerConfig, ServerConnection};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use vestibule_manifest::Keyless;
use vestibule_transport::relay::{Relay, Side};
use vestibule_transport::{Socket, Truncation, bridge};

use super::hello::{self, Opening};
use crate::error::Error;
use crate::ingress::raw::RawRoute;
use crate::link::LinkPool;
use crate::state::Proxy;
use crate::stats::Fault;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For TLS 1.2 clients that take no ticket.
const CACHED_SESSIONS: usize = 16 * 1024;

/// The most handshakes that wait for a signature at once. Each holds a thread.
static SIGNING_THREADS: Semaphore = Semaphore::const_new(128);

/// Ends TLS for one ingress.
#[derive(Debug)]
pub(crate) struct Terminator {
    pub(crate) port: u16,
    /// All but the key. Its copies share their tickets and sessions, whichever enclave signed.
    pub(super) base: Arc<ServerConfig>,
    backend: RawRoute,
}

/// A client whose handshake needs nothing more of the enclave.
pub(crate) enum Handshake {
    Signed(Box<ServerConnection>),
    /// A CA, whose challenge the enclave answers. It has sent these bytes.
    Challenge(Vec<u8>),
}

impl Terminator {
    pub(super) fn new(port: u16, keyless: &Keyless, send_proxy: bool) -> Result<Self, Error> {
        let mut base = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        base.alpn_protocols = keyless.alpn.iter().map(|name| name.clone().into_bytes()).collect();
        base.ticketer = Ticketer::new()?;
        base.session_storage = ServerSessionMemoryCache::new(CACHED_SESSIONS);
        let backend = keyless.backend.parse().expect("the manifest has checked it");
        Ok(Self { port, base: Arc::new(base), backend: RawRoute::new(backend, send_proxy) })
    }

    /// Takes a handshake past its signature.
    pub(crate) async fn accept(
        &self,
        pool: &LinkPool,
        client: &mut Socket,
    ) -> Result<Handshake, Fault> {
        let accept = async {
            let hello = match hello::read(client).await.map_err(failed)? {
                Opening::Challenge(bytes) => return Ok(Handshake::Challenge(bytes)),
                Opening::Hello(hello) => hello,
            };
            let config = self.config(pool).await.ok_or(Fault::Unreachable)?;
            let mut tls = match off_worker(|| hello.into_connection(config).map(Box::new)).await? {
                Ok(tls) => tls,
                Err(refusal) => return Err(failed(hello::refuse(client, refusal).await)),
            };
            // A client that was asked to retry has yet to send the hello that is signed.
            while tls.is_handshaking() && !matches!(tls.handshake_kind(), Some(Full | Resumed)) {
                exchange(client, &mut tls).await.map_err(failed)?;
                let step = move || tls.process_new_packets().map(drop).map(|()| tls);
                tls = off_worker(step).await?.map_err(failed)?;
            }
            Ok(Handshake::Signed(tls))
        };
        timeout(HANDSHAKE_TIMEOUT, accept).await.map_err(failed)?
    }

    /// An enclave's keys come just after its first status that says ready.
    async fn config(&self, pool: &LinkPool) -> Option<Arc<ServerConfig>> {
        for _ in 0..20 {
            match pool.tls_config(self.port) {
                None if pool.any_ready() => sleep(Duration::from_millis(10)).await,
                config => return config,
            }
        }
        None
    }

    /// Ends the handshake, and carries the session to the backend.
    pub(crate) async fn relay(
        &self,
        proxy: &Proxy,
        relay: Relay<'_>,
        client: &mut Socket,
        signed: Box<(ServerConnection, SocketAddr)>,
    ) -> Result<(), Fault> {
        let (tls, address) = *signed;
        let acceptor = TlsAcceptor::from(self.base.clone());
        let handshake = acceptor.accept_with(&mut *client, |new| *new = tls);
        let session =
            timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(failed)?.map_err(failed)?;
        let mut backend = self.backend.connect(proxy, address, session.get_ref().0).await?;
        let _ = backend.reset_unless_finished();
        let bridged = bridge(session, &mut backend, Truncation::CleanEnd, &relay).await;
        let Err(error) = bridged else { return Ok(()) };
        relay.linger(&error, if error.side == Side::Client { &backend } else { client }).await;
        Err(Fault::from(&error).caused_by(error))
    }
}

async fn off_worker<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fault> {
    let permit = SIGNING_THREADS.acquire().await.map_err(failed)?;
    tokio::task::spawn_blocking(move || (step(), permit).0).await.map_err(failed)
}

/// Sends what waits, and takes in the client's next bytes without acting on them.
async fn exchange(client: &mut Socket, tls: &mut ServerConnection) -> io::Result<()> {
    let mut bytes = Vec::new();
    while tls.wants_write() {
        tls.write_tls(&mut bytes)?;
    }
    client.write_all(&bytes).await?;
    hello::feed(client, |bytes| tls.read_tls(bytes)).await.map(drop)
}

fn failed(error: impl std::fmt::Display) -> Fault {
    Fault::Handshake.caused_by(error)
}
