//! One client's connection: TLS, then HTTP, then the app or `/attestation`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::Request;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use vestibule_attest::server::{self as attestation, Endpoint, Session};
use vestibule_transport::{Socket, link};

use crate::app::BoxError;
use crate::tls::PortTls;
use crate::{App, Client};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection may wait for a request's head. Load balancers give up after 60 s, and
/// should be the ones to close.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

/// What one worker's connections share.
pub(crate) struct Worker<A> {
    /// Locked only to be cloned, so that the app need not be `Sync`.
    app: Mutex<A>,
    endpoint: Endpoint,
    ports: Arc<BTreeMap<u16, Option<PortTls>>>,
    http: auto::Builder<TokioExecutor>,
    pub(crate) link: link::Config,
}

/// A named type, since a boxed error here defeats the compiler's proof that our tasks are `Send`.
#[derive(Debug, thiserror::Error)]
#[error("the app failed: {0}")]
struct AppError(BoxError);

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

impl<A: App> Worker<A> {
    pub(crate) fn new(
        app: A,
        endpoint: Endpoint,
        ports: Arc<BTreeMap<u16, Option<PortTls>>>,
        link: link::Config,
    ) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).half_close(true);
        http.http2().timer(TokioTimer::new());
        Self { app: Mutex::new(app), endpoint, ports, http, link }
    }

    pub(crate) async fn serve_socket(self: Arc<Self>, socket: Socket, port: Option<u16>) {
        let address = socket.peer();
        if let Err(error) = self.serve(socket, address, port).await {
            tracing::debug!(%error, "a connection failed");
        }
    }

    /// Serves a client of an ingress port, or of the direct listener if there is no port.
    pub(crate) async fn serve(
        &self,
        io: impl Io,
        address: Option<SocketAddr>,
        port: Option<u16>,
    ) -> Result<(), BoxError> {
        let tls = match port.map(|port| (port, self.ports.get(&port))) {
            None => None,
            Some((_, Some(tls))) => tls.as_ref(),
            Some((port, None)) => {
                tracing::warn!(port, "the proxy asks for a port that our manifest does not have");
                return Err("no such ingress".into());
            }
        };
        let client = Client { address, port, tls: tls.is_some() };
        let Some(tls) = tls else {
            return self.serve_http(io, client, Session::plain()).await;
        };
        // Boxed, or plain connections would carry the room for a TLS session too.
        Box::pin(async {
            let io = timeout(HANDSHAKE_TIMEOUT, tls.acceptor.accept(io)).await??;
            let session = Session::tls(&tls.key, io.get_ref().1);
            self.serve_http(io, client, session).await
        })
        .await
    }

    async fn serve_http(
        &self,
        io: impl Io,
        client: Client,
        session: Session,
    ) -> Result<(), BoxError> {
        let app = self.app.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let has_request = AtomicBool::new(false);
        let (has_request, endpoint, session) = (&has_request, &self.endpoint, &session);
        let service = service_fn(move |mut request: Request<Incoming>| {
            has_request.store(true, Relaxed);
            let app = app.clone();
            let attestation = (request.uri().path() == attestation::PATH)
                .then(|| Box::new((endpoint.clone(), session.clone())));
            async move {
                let Some(attestation) = attestation else {
                    client.add_to(request.extensions_mut());
                    let response = app.respond(request).await.map_err(AppError)?;
                    return Ok::<_, AppError>(response.map(Either::Left));
                };
                let (endpoint, session) = &*attestation;
                let (head, _) = request.into_parts();
                let response = Box::pin(endpoint.respond(&head.method, &head.uri, session)).await;
                Ok(response.map(|document| Either::Right(Full::new(document))))
            }
        });
        let mut connection =
            pin!(self.http.serve_connection_with_upgrades(TokioIo::new(io), service));
        // hyper's own timer starts only once it knows the version of HTTP.
        match timeout(HEADER_TIMEOUT, &mut connection).await {
            Ok(outcome) => outcome,
            Err(_) if has_request.load(Relaxed) => connection.await,
            Err(elapsed) => Err(elapsed.into()),
        }
    }
}
