//! One client's connection: TLS, then HTTP, until it ends or is told to.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::error::Elapsed;
use vestibule_attest::server::Session;
use vestibule_transport::link::{self, Budget};
use vestibule_transport::{Socket, proxy_protocol};

use crate::app::BoxError;
use crate::passthrough::{Passthrough, Relayed};
use crate::ports::Service;
use crate::state::{State, WorkerState, lock};
use crate::watch::{Metered, Order, Tracker};
use crate::{App, Client, request, tls};

/// hyper's least.
const SMALLEST_HEADER_SIZE: u32 = 8 * 1024;

const HTTP2_STREAMS: u32 = 128;
const HTTP2_SEND_BUFFER: usize = 128 * 1024;

/// What one worker's connections share.
pub(crate) struct Worker<A> {
    pub(crate) state: Arc<State>,
    index: usize,
    /// Locked only to be cloned, so that the app need not be `Sync`. `None` while it starts.
    pub(crate) app: Mutex<Option<A>>,
    http: auto::Builder<TokioExecutor>,
    pub(crate) link: link::Config,
}

/// How a socket that is not a link came in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Door {
    /// The ingress port, or `None` for the direct listener.
    pub(crate) port: Option<u16>,
    pub(crate) expects_proxy_header: bool,
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

impl<A: App> Worker<A> {
    pub(crate) fn new(state: Arc<State>, index: usize, budget: Budget) -> Self {
        let header_size = state.limits.header_size.max(SMALLEST_HEADER_SIZE);
        let mut http = auto::Builder::new(TokioExecutor::new());
        // The time-outs are ours: see `watch`.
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

    pub(crate) fn own(&self) -> &WorkerState {
        &self.state.workers[self.index]
    }

    pub(crate) fn admit(&self, closing: &Arc<AtomicBool>) -> Option<Arc<Tracker>> {
        self.own().connections.admit(&self.state, closing)
    }

    /// Puts the handshake's time limit on `step`.
    pub(crate) async fn handshake<T>(&self, step: impl Future<Output = T>) -> Result<T, Elapsed> {
        let outcome = tokio::time::timeout(self.state.limits.handshake_timeout, step).await;
        outcome.inspect_err(|_| _ = self.state.timed_out.fetch_add(1, Relaxed))
    }

    pub(crate) async fn serve_socket(self: Arc<Self>, socket: Socket, door: Door) {
        let Some(tracker) = self.admit(&self.state.closing) else {
            let _ = socket.reset_unless_finished();
            return;
        };
        let serve = async {
            let address = match door.expects_proxy_header {
                true => self.handshake(proxy_protocol::read_client(&socket)).await??,
                false => socket.peer(),
            };
            self.serve(socket, tracker, address, door.port).await
        };
        if let Err(error) = serve.await {
            tracing::debug!(%error, "a connection failed");
        }
    }

    /// Serves a client of an ingress port, or of the direct listener if there is no port.
    pub(crate) async fn serve(
        &self,
        io: impl Relayed,
        tracker: Arc<Tracker>,
        address: Option<SocketAddr>,
        port: Option<u16>,
    ) -> Result<(), BoxError> {
        let ingress = match port.map(|port| (port, self.state.ports.get(&port))) {
            Some((port, None)) => {
                tracing::warn!(port, "the proxy asks for a port that our manifest does not have");
                return Err("no such ingress".into());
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
            Some(Service::Sync) => return Box::pin(self.state.parts.serve_peer(io, address)).await,
        };
        let io = Metered::new(io, tracker.clone(), !self.state.is_supervisor);
        let client = Client { address, port, tls: slot.is_some() };
        let Some(slot) = slot else {
            return self.serve_http(io, &tracker, client, Session::plain()).await;
        };
        // Boxed, or plain connections would carry the room for a TLS session too.
        Box::pin(async {
            let cut = poll_fn(|cx| match tracker.watch_order(cx.waker()) {
                Some(Order::Cut) => Poll::Ready(()),
                _ => Poll::Pending,
            });
            let accepted = tokio::select! {
                biased;
                accepted = self.handshake(tls::accept(io, slot, &self.state)) => accepted??,
                () = cut => return Err(CUT.into()),
            };
            let Some((io, session)) = accepted else { return Ok(()) };
            if io.get_ref().1.alpn_protocol() == Some(b"h2") {
                tracker.mark_http2();
            }
            self.serve_http(io, &tracker, client, session).await
        })
        .await
    }

    /// A relay has time-outs of its own and holds no memory, so it needs a place and no tracker.
    async fn pass_through(&self, io: impl Relayed, program: &Passthrough) -> Result<(), BoxError> {
        let _place = self.state.open.try_acquire()?;
        let relay = self.state.relay(&self.own().transport);
        program.serve(io, relay, self.state.limits.handshake_timeout).await
    }

    async fn serve_http(
        &self,
        io: impl Io,
        tracker: &Arc<Tracker>,
        client: Client,
        session: Session,
    ) -> Result<(), BoxError> {
        let app = lock(&self.app).clone().ok_or("the app has not started")?;
        let service = hyper::service::service_fn(move |request| {
            self.own().requests.fetch_add(1, Relaxed);
            request::answer(request, &app, &self.state, &session, client, tracker)
        });
        let mut connection =
            pin!(self.http.serve_connection_with_upgrades(TokioIo::new(io), service));
        let mut is_closing = false;
        poll_fn(|cx| {
            match tracker.watch_order(cx.waker()) {
                Some(Order::Cut) => return Poll::Ready(Err(CUT.into())),
                Some(Order::Close) if !std::mem::replace(&mut is_closing, true) => {
                    connection.as_mut().graceful_shutdown()
                }
                _ => {}
            }
            connection.as_mut().poll(cx)
        })
        .await?;
        tracker.mark_upgraded();
        Ok(())
    }
}

const CUT: &str = "cut by a time-out, or to free memory";
