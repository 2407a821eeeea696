//! TLS that ends here, under a key that stays in the enclave.
//!
//! rustls asks for a signature in the middle of a call, and waits for it. So the steps of a
//! handshake that may sign run on threads that can wait, and the workers go on meanwhile.

mod certificates;
mod hello;
mod signer;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::{ResolvesServerCertUsingSni, ServerSessionMemoryCache};
use rustls::{HandshakeKind, ServerConfig, ServerConnection};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use vestibule_manifest::Keyless;
use vestibule_transport::relay::Side;
use vestibule_transport::{Socket, Truncation, bridge};

pub(crate) use self::certificates::Certificates;
use self::hello::Opening;
pub(crate) use self::signer::Signer;
use crate::clients::{RawRoute, because};
use crate::counts::Fault;
use crate::error::Error;
use crate::worker::{Proxy, Worker};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// For TLS 1.2 clients that take no ticket.
const CACHED_SESSIONS: usize = 16 * 1024;

/// The most handshakes that wait for a signature at once. Each holds a thread.
static WAITING: Semaphore = Semaphore::const_new(128);

/// One ingress whose sessions end here.
#[derive(Debug)]
pub(crate) struct Terminator {
    pub(crate) port: u16,
    /// All but the key. Its copies share their tickets and sessions, whichever enclave signed.
    base: Arc<ServerConfig>,
    backend: RawRoute,
}

/// A client whose handshake needs nothing more of the enclave.
pub(crate) enum Greeted {
    Signed(Box<ServerConnection>),
    /// A CA, whose challenge the enclave answers. It has sent these bytes.
    Challenge(Vec<u8>),
}

impl Terminator {
    pub(crate) fn new(port: u16, outside: &Keyless, send_proxy: bool) -> Result<Self, Error> {
        let mut base = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        base.alpn_protocols = outside.alpn.iter().map(|name| name.clone().into_bytes()).collect();
        base.ticketer = Ticketer::new()?;
        base.session_storage = ServerSessionMemoryCache::new(CACHED_SESSIONS);
        let backend = outside.backend.parse().expect("the manifest has checked it");
        Ok(Self { port, base: Arc::new(base), backend: RawRoute::new(backend, send_proxy) })
    }

    /// Takes a handshake past its signature.
    pub(crate) async fn greet(
        &self,
        worker: &Worker,
        client: &mut Socket,
    ) -> Result<Greeted, Fault> {
        let greet = async {
            let hello = match hello::read(client).await.map_err(failed)? {
                Opening::Challenge(bytes) => return Ok(Greeted::Challenge(bytes)),
                Opening::Hello(hello) => hello,
            };
            let config = self.config(worker).await.ok_or(Fault::Unreachable)?;
            let mut tls = match off_worker(|| hello.into_connection(config).map(Box::new)).await? {
                Ok(tls) => tls,
                Err(refusal) => return Err(failed(hello::refuse(client, refusal).await)),
            };
            // A client that was asked to retry has yet to send the hello that is signed.
            while tls.is_handshaking()
                && !matches!(
                    tls.handshake_kind(),
                    Some(HandshakeKind::Full | HandshakeKind::Resumed)
                )
            {
                exchange(client, &mut tls).await.map_err(failed)?;
                let step = move || tls.process_new_packets().map(drop).map(|()| tls);
                tls = off_worker(step).await?.map_err(failed)?;
            }
            Ok(Greeted::Signed(tls))
        };
        timeout(HANDSHAKE_TIME, greet).await.map_err(failed)?
    }

    /// An enclave's keys come just after its first word that it is ready.
    async fn config(&self, worker: &Worker) -> Option<Arc<ServerConfig>> {
        for _ in 0..20 {
            match worker.links.tls_config(self.port) {
                None if worker.links.any_ready() => sleep(Duration::from_millis(10)).await,
                config => return config,
            }
        }
        None
    }

    /// Ends the handshake, and carries the session to the backend.
    pub(crate) async fn relay(
        &self,
        proxy: &Proxy,
        worker: &Worker,
        client: &mut Socket,
        greeted: Box<(ServerConnection, SocketAddr)>,
    ) -> Result<(), Fault> {
        let (tls, address) = *greeted;
        let acceptor = TlsAcceptor::from(self.base.clone());
        let handshake = acceptor.accept_with(&mut *client, |new| *new = tls);
        let session = timeout(HANDSHAKE_TIME, handshake).await.map_err(failed)?.map_err(failed)?;
        let mut backend = self.backend.connect(proxy, address, session.get_ref().0).await?;
        let _ = backend.reset_unless_finished();
        let relay = proxy.relay(worker);
        let bridged = bridge(session, &mut backend, Truncation::CleanEnd, &relay).await;
        let Err(error) = bridged else { return Ok(()) };
        relay.see_out(&error, if error.side == Side::Client { &backend } else { client }).await;
        Err(because((&error).into(), error))
    }
}

async fn off_worker<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fault> {
    let place = WAITING.acquire().await.map_err(failed)?;
    tokio::task::spawn_blocking(move || (step(), place).0).await.map_err(failed)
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
    because(Fault::Handshake, error)
}
