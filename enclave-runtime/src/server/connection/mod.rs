//! One client's connection: TLS, its attestation, and then HTTP or bytes, until it ends or is told to.

#[cfg(feature = "websocket")]
mod carrier;
#[cfg(feature = "websocket")]
mod websocket;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use vestibule_attest::server::Session;
use vestibule_attest::stream::{self, ALPN, Ingress};
use vestibule_manifest::Protocol;
use vestibule_transport::link::{self, Budget, StreamWatch};
use vestibule_transport::relay::Relay;
use vestibule_transport::{Socket, lock, proxy_protocol};

use super::client::{Client, Peer};
use super::http_connection::{ConnectionId, HttpConnection, UpgradeRoute};
use super::passthrough::{Passthrough, Relayed};
use super::ports::Service;
use super::session::TlsSession;
use super::state::State;
use super::stream::Stream;
use super::tls::Terms;
use super::worker_metrics::WorkerMetrics;
use super::{request, tls};
use crate::App;
use crate::boxed::{BoxError, Io};
use crate::limits::{ABORTED, ClientSocket, Metered, Shutdown, Tracker};

/// hyper accepts no smaller limit.
const SMALLEST_HEADER_SIZE: u32 = 8 * 1024;

const HTTP2_STREAMS: u32 = 128;
const HTTP2_SEND_BUFFER: usize = 128 * 1024;

/// A TLS session whose handshake is over, and its attestation too if it is an attested stream.
struct Opened<T: ClientSocket> {
    io: TlsSession<T>,
    peer: Peer,
    session: Session,
    is_stream: bool,
}

/// What one worker's connections share.
pub(super) struct Worker<A> {
    pub(super) state: Arc<State>,
    pub(super) index: usize,
    /// The lock is held only to clone the app, so that it need not be `Sync`. `None` while it starts.
    pub(super) app: Mutex<Option<A>>,
    http: auto::Builder<TokioExecutor>,
    pub(super) link: link::Config,
}

impl<A: App> Worker<A> {
    pub(super) fn new(state: Arc<State>, index: usize, budget: Budget) -> Self {
        let header_size = state.limiter.limits.header_size.max(SMALLEST_HEADER_SIZE);
        let mut http = auto::Builder::new(TokioExecutor::new());
        // The time-outs are ours, and so is telling a half-close from a departure: see `limits`.
        http.http1().header_read_timeout(None).half_close(true).max_buf_size(header_size as usize);
        http.http2()
            .max_header_list_size(header_size)
            .max_concurrent_streams(HTTP2_STREAMS)
            .max_send_buf_size(HTTP2_SEND_BUFFER);
        let mut link = link::Config::new(budget);
        link.workers = u16::try_from(state.workers.len()).unwrap_or(u16::MAX);
        link.counters = state.workers[index].transport.clone();
        Self { state, index, app: Mutex::new(None), http, link }
    }

    fn metrics(&self) -> &Arc<WorkerMetrics> {
        &self.state.workers[self.index]
    }

    pub(super) fn admit(
        &self,
        closing: &Arc<AtomicBool>,
        stream: Option<StreamWatch>,
    ) -> Option<Arc<Tracker>> {
        self.state.limiter.admit(self.index, closing, stream)
    }

    /// Serves a client that has a socket of its own, on raw VSOCK or the direct listener.
    pub(super) async fn serve_socket(
        self: Arc<Self>,
        socket: Socket,
        port: Option<u16>,
        has_proxy_header: bool,
    ) {
        let admitted = self.state.has_descriptors_after(&socket);
        let Some(tracker) = admitted.then(|| self.admit(&self.state.closing, None)).flatten()
        else {
            let _ = socket.reset_unless_finished();
            return;
        };
        let serve = async {
            let address = if has_proxy_header {
                self.state.limiter.handshake(proxy_protocol::read_client(&socket)).await??
            } else {
                socket.peer()
            };
            self.serve(socket, tracker, address, port).await
        };
        if let Err(error) = serve.await {
            tracing::debug!(%error, "a connection failed");
        }
    }

    /// Serves a client of an ingress port, or of the direct listener if there is no port.
    pub(super) async fn serve(
        &self,
        io: impl Relayed,
        tracker: Arc<Tracker>,
        address: Option<SocketAddr>,
        port: Option<u16>,
    ) -> Result<(), BoxError> {
        let ingress = match port.map(|port| (port, self.state.ports.get(port))) {
            Some((port, None)) => {
                tracing::warn!(
                    port,
                    "the proxy asks for a port that our manifest does not have: give both the same manifest"
                );
                return Err("the manifest has no such port".into());
            }
            known => known.and_then(|(_, ingress)| ingress),
        };
        let is_hidden = ingress.is_some_and(|ingress| ingress.hides_client_address);
        let address = address.filter(|address| !is_hidden && !address.ip().is_unspecified());
        let slot = match ingress.map(|ingress| &ingress.service) {
            None | Some(Service::Plain) => None,
            Some(Service::Tls(slot)) => Some(slot),
            Some(Service::Passthrough(program)) => {
                drop(tracker);
                return Box::pin(self.pass_through(io, program)).await;
            }
            Some(&Service::Extension(port)) => {
                let serve = self.state.hooks.ports.get(&port).ok_or("nothing serves this port")?;
                serve(Box::new(io), address).await;
                return Ok(());
            }
        };
        let io = Metered::new(io, tracker.clone(), !self.state.is_supervisor);
        let client = Client { address, port, tls: slot.is_some() };
        let Some((slot, ingress)) = slot.zip(ingress) else {
            let peer = Peer::anonymous(client);
            return self.serve_http(io, &tracker, peer, Session::plain(), None).await;
        };
        // Boxed, or every plain connection's future would be as large as a TLS session.
        #[cfg(feature = "websocket")]
        if !ingress.browser_origins.is_empty() {
            return Box::pin(self.serve_browser_port(io, &tracker, ingress, slot, client)).await;
        }
        let protocol = ingress.protocol;
        let requires_stream = protocol == Protocol::Tcp;
        let terms = Terms { slot, protocol, already_read: None, requires_stream };
        Box::pin(self.serve_tls(io, &tracker, terms, client)).await
    }

    async fn serve_tls(
        &self,
        io: Metered<impl ClientSocket>,
        tracker: &Arc<Tracker>,
        terms: Terms<'_>,
        client: Client,
    ) -> Result<(), BoxError> {
        let opened = self.in_time(tracker, pin!(self.shake_hands(io, terms, client))).await?;
        match opened {
            Some(opened) => self.serve_session(opened, tracker, terms).await,
            None => Ok(()),
        }
    }

    /// Puts the time limit on `handshake`, which is borrowed since each layer that owned it would
    /// hold a copy.
    async fn in_time<T>(
        &self,
        tracker: &Tracker,
        handshake: Pin<&mut impl Future<Output = std::io::Result<T>>>,
    ) -> Result<T, BoxError> {
        Ok(unless_aborted(tracker, self.state.limiter.handshake(handshake)).await???)
    }

    /// Makes the TLS handshake, and attests the stream if the client asks. `None` means that the
    /// client has had all that it will get.
    async fn shake_hands<T: ClientSocket>(
        &self,
        io: Metered<T>,
        terms: Terms<'_>,
        client: Client,
    ) -> std::io::Result<Option<Opened<T>>> {
        let State { ports, endpoint, .. } = &*self.state;
        let slot = terms.slot;
        let Some((mut io, session)) = tls::accept(io, terms, &self.state).await? else {
            return Ok(None);
        };
        let connection = io.get_ref().1;
        let peer = match slot.spec.client_ca {
            Some(_) => Peer::with_certificate(client, connection.peer_certificates()),
            None => Peer::anonymous(client),
        };
        let is_stream = connection.alpn_protocol() == Some(ALPN);
        if is_stream {
            let name = connection.server_name().map(str::to_owned);
            let is_wanted = |wanted| ports.is_selected(slot.port, wanted, name.as_deref());
            let protocol = match terms.protocol {
                Protocol::Http => stream::Protocol::Http,
                Protocol::Tcp => stream::Protocol::Tcp,
            };
            let ingress =
                Ingress { port: slot.port, protocol, needs_certificate: peer.needs_certificate };
            if !endpoint.accept_stream(&mut io, &session, ingress, is_wanted).await? {
                return Ok(None);
            }
        }
        Ok(Some(Opened { io: TlsSession::new(io), peer, session, is_stream }))
    }

    async fn serve_session(
        &self,
        Opened { io, peer, session, .. }: Opened<impl ClientSocket>,
        tracker: &Arc<Tracker>,
        terms: Terms<'_>,
    ) -> Result<(), BoxError> {
        match terms.protocol {
            Protocol::Http => self.serve_http(io, tracker, peer, session, None).await,
            Protocol::Tcp => self.serve_tcp(io, tracker, peer, terms.slot.port).await,
        }
    }

    async fn serve_tcp(
        &self,
        io: impl Io,
        tracker: &Tracker,
        peer: Peer,
        port: u16,
    ) -> Result<(), BoxError> {
        let services = self.state.services.get().ok_or("the app has not started")?;
        tracker.mark_upgraded();
        // The dropped stream's clean end is a task that has yet to run, and this makes it fail.
        let abort = |_: &_| _ = tracker.shut_down(Shutdown::Abort);
        Ok(services.tcp[&port](Stream::new(io, peer)).await.inspect_err(abort)?)
    }

    /// A relay has time-outs of its own and holds no memory, so it needs a permit and no tracker.
    async fn pass_through(&self, io: impl Relayed, program: &Passthrough) -> Result<(), BoxError> {
        let _permit = self.state.limiter.permits.try_acquire()?;
        let limits = &self.state.limiter.limits;
        let mut relay = Relay::new(&self.metrics().transport);
        relay.idle_timeout = limits.idle_timeout;
        program.serve(io, relay, limits.handshake_timeout).await
    }

    async fn serve_http(
        &self,
        io: impl Io,
        tracker: &Arc<Tracker>,
        peer: Peer,
        session: Session,
        upgrade: Option<Arc<dyn UpgradeRoute>>,
    ) -> Result<(), BoxError> {
        let connection = HttpConnection {
            hooks: self.state.hooks.clone(),
            metrics: self.metrics().clone(),
            tracker: tracker.clone(),
            peer,
            session,
            id: self.state.is_supervisor.then(ConnectionId::next),
            upgrade,
        };
        let not_started = "the app has not started";
        let services = self.state.services.get().ok_or(not_started)?;
        let app = || lock(&self.app).clone().ok_or(not_started);
        // Each of the rarer ways is boxed, or every connection's future would have room for it.
        if let Some(server) = &services.http1_server {
            let served = server(Box::new(io), connection.clone());
            if let Some(rest) = unless_aborted(tracker, served).await?? {
                Box::pin(self.serve_app(rest, app()?, &connection)).await?;
            }
        } else if let Some(own) = services.own_app(connection.client().port) {
            Box::pin(self.serve_app(Box::new(io) as Box<dyn Io>, own, &connection)).await?;
        } else {
            self.serve_app(io, app()?, &connection).await?;
        }
        tracker.mark_upgraded();
        Ok(())
    }

    async fn serve_app(
        &self,
        io: impl Io,
        app: impl App,
        connection: &HttpConnection,
    ) -> Result<(), BoxError> {
        let service =
            hyper::service::service_fn(move |request| request::answer(request, &app, connection));
        let mut serving = pin!(self.http.serve_connection_with_upgrades(TokioIo::new(io), service));
        let mut is_closing = false;
        poll_fn(|cx| {
            match connection.tracker.watch_shutdown(cx.waker()) {
                Some(Shutdown::Abort) => return Poll::Ready(Err(ABORTED.into())),
                Some(Shutdown::Graceful) if !std::mem::replace(&mut is_closing, true) => {
                    serving.as_mut().graceful_shutdown()
                }
                _ => {}
            }
            serving.as_mut().poll(cx)
        })
        .await
    }
}

async fn unless_aborted<T>(
    tracker: &Tracker,
    work: impl Future<Output = T>,
) -> Result<T, BoxError> {
    let mut work = pin!(work);
    poll_fn(|cx| match tracker.watch_shutdown(cx.waker()) {
        Some(Shutdown::Abort) => Poll::Ready(Err(ABORTED.into())),
        _ => work.as_mut().poll(cx).map(Ok),
    })
    .await
}
