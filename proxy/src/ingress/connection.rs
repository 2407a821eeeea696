//! One client's connection, from its admission to the end of its relay.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustls::ServerConnection;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use vestibule_transport::event_loop::{Ends, Owner};
use vestibule_transport::link::{OpenError, Stream};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::relay::RelayError;
use vestibule_transport::{BareSocket, Socket, proxy_protocol};

use super::keyless::{Handshake, Terminator};
use super::raw::{RawRoute, UNKNOWN_ADDRESS};
use crate::gateway::{Authorization, NOT_LISTED, Subject, UNLISTED, Verdict, Workload};
use crate::link::{LinkPool, Links};
use crate::state::Proxy;
use crate::stats::{Fault, Stats};

const PROXY_HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a listener's clients go.
#[derive(Debug)]
pub(crate) enum Route {
    /// To this ingress port, as streams on links.
    Ingress {
        port: u16,
        hide_client_address: bool,
    },
    /// Through keyless TLS, to a backend.
    Keyless(Arc<Terminator>),
    Raw(RawRoute),
}

/// A client that has been admitted. It outlasts the client's socket.
struct Client {
    links: Arc<Links>,
    /// Of its worker.
    index: usize,
    _permit: OwnedSemaphorePermit,
    /// Under a gateway, what lets its enclave serve it.
    grant: Option<Box<Grant>>,
}

struct Grant {
    port: u16,
    authorization: Authorization,
    /// As it was when the client came.
    workload: Option<Arc<Workload>>,
}

enum Target<'a> {
    /// With the ingress port, and what a gateway says of the link.
    Stream(Stream, u16, Authorization),
    Socket(Socket),
    Tls(&'a Terminator, Box<(ServerConnection, SocketAddr)>),
}

/// Spreads a listener's clients over the workers. One that is past the limit is reset before the next
/// is accepted, so a burst holds no more descriptors than permits.
pub(crate) fn acceptor(links: Arc<Links>, route: Route) -> impl FnMut(BareSocket) + Send + 'static {
    let route = Arc::new(route);
    let mut index = 0;
    move |socket| {
        let proxy = &links.proxy;
        let stats = &proxy.stats[index];
        stats.accepted.fetch_add(1, Relaxed);
        if let Ok(_permit) = proxy.client_permits.clone().try_acquire_owned() {
            let client = Client { links: links.clone(), index, _permit, grant: None };
            let route = route.clone();
            proxy.workers[index].event_loop.run(move || client.start(route, socket));
        } else {
            stats.settled.fetch_add(1, Relaxed);
            refuse(stats, &socket, Fault::ConnectionLimit);
        }
        index = (index + 1) % proxy.workers.len();
    }
}

impl Client {
    /// Runs on the worker's loop. Only a client that has to wait for something gets a task.
    fn start(self, route: Arc<Route>, socket: BareSocket) {
        let proxy = &self.links.proxy;
        if let Route::Ingress { port, hide_client_address } = *route
            && !is_load_balancer(proxy, &socket)
            && let header = header(socket.peer().filter(|_| !hide_client_address), port)
            && let Some((stream, authorization)) =
                self.links.pools[self.index].try_open(port, &header)
        {
            self.stats().settled.fetch_add(1, Relaxed);
            return self.relay_over_link(socket, stream, port, authorization);
        }
        proxy.workers[self.index].runtime.clone().spawn(self.serve(route, socket));
    }

    async fn serve(self, route: Arc<Route>, socket: BareSocket) {
        let proxy = &*self.links.proxy;
        let mut socket = match socket.register() {
            Ok(socket) => socket,
            Err(error) => {
                self.stats().settled.fetch_add(1, Relaxed);
                return tracing::warn!(%error, "cannot register an accepted connection");
            }
        };
        // Boxed, or a keyless connection would keep the memory that connecting needed.
        let pool = &self.links.pools[self.index];
        let target = Box::pin(connect(proxy, pool, &route, &mut socket)).await;
        self.stats().settled.fetch_add(1, Relaxed);
        match target {
            Ok(Target::Stream(stream, port, authorization)) => {
                self.relay_over_link(socket.deregister(), stream, port, authorization);
            }
            Ok(Target::Socket(target)) => {
                self.relay(Ends::Sockets(socket.deregister(), target.deregister()))
            }
            Ok(Target::Tls(terminator, handshake)) => {
                let limits = proxy.workers[self.index].config.limits();
                let relayed =
                    Box::pin(terminator.relay(proxy, limits, &mut socket, handshake)).await;
                relayed.unwrap_or_else(|fault| refuse(self.stats(), &socket, fault));
            }
            Err(fault) => refuse(self.stats(), &socket, fault),
        }
    }

    fn relay_over_link(
        mut self,
        socket: BareSocket,
        stream: Stream,
        port: u16,
        authorization: Authorization,
    ) {
        if self.links.proxy.gateway.is_some() {
            let workload = authorization.borrow().clone();
            self.grant = Some(Box::new(Grant { port, authorization, workload }));
        }
        self.relay(Ends::OverLink(socket, stream));
    }

    fn relay(self, ends: Ends) {
        self.links.proxy.workers[self.index].event_loop.clone().relay(ends, Box::new(self));
    }

    fn stats(&self) -> &Stats {
        &self.links.proxy.stats[self.index]
    }
}

impl Owner for Client {
    /// Whether a new gateway file has taken the port from the workload.
    fn is_revoked(&self) -> bool {
        let Some(Grant { port, authorization, workload }) = self.grant.as_deref() else {
            return false;
        };
        let reason = match &*authorization.borrow() {
            Some(now) if now.serves_port(*port) => return false,
            Some(_) => "the gateway file no longer lists the port",
            None => NOT_LISTED,
        };
        let name = workload.as_ref().map_or(UNLISTED, |workload| &workload.name);
        let detail = format_args!("port {port}: {reason}");
        self.links.proxy.audit.record(name, Subject::Ingress, Verdict::Revoked, detail);
        true
    }

    fn ended(self: Box<Self>, outcome: Result<(), RelayError>) {
        if let Err(error) = outcome {
            tracing::debug!(%error, "a connection was cut");
            self.stats().add((&error).into());
        }
    }
}

/// The client gets a reset, which it cannot take for an empty reply.
fn refuse(stats: &Stats, client: &BareSocket, fault: Fault) {
    let _ = client.reset_unless_finished();
    stats.add(fault);
}

async fn connect<'a>(
    proxy: &Proxy,
    pool: &LinkPool,
    route: &'a Route,
    client: &mut Socket,
) -> Result<Target<'a>, Fault> {
    let address = client_address(proxy, client).await?;
    match route {
        &Route::Ingress { port, hide_client_address } => {
            open(pool, port, &header((!hide_client_address).then_some(address), port)).await
        }
        Route::Keyless(terminator) => match Box::pin(terminator.accept(pool, client)).await? {
            Handshake::Signed(tls) => Ok(Target::Tls(terminator, Box::new((*tls, address)))),
            Handshake::Challenge(hello) => {
                open(pool, terminator.port, &[header(None, terminator.port), hello].concat()).await
            }
        },
        Route::Raw(route) => route.connect(proxy, address, client).await.map(Target::Socket),
    }
}

fn header(client: Option<SocketAddr>, port: u16) -> Vec<u8> {
    StreamHeader::Ingress { client: client.unwrap_or(UNKNOWN_ADDRESS), port }.encode()
}

async fn open(pool: &LinkPool, port: u16, opening: &[u8]) -> Result<Target<'static>, Fault> {
    match pool.open(port, opening).await {
        Ok((stream, authorization)) => Ok(Target::Stream(stream, port, authorization)),
        Err(error @ OpenError::Closed) => Err(Fault::Unreachable.caused_by(error)),
        Err(error) => Err(Fault::StreamLimit.caused_by(error)),
    }
}

fn is_load_balancer(proxy: &Proxy, client: &BareSocket) -> bool {
    let is_listed = |peer: SocketAddr| {
        proxy.load_balancers.iter().any(|range| range.contains(&peer.ip().to_canonical()))
    };
    client.peer().is_some_and(is_listed)
}

/// A PROXY header is believed only from a load balancer. From anyone else it is just bytes.
async fn client_address(proxy: &Proxy, client: &Socket) -> Result<SocketAddr, Fault> {
    let peer = client.peer().unwrap_or(UNKNOWN_ADDRESS);
    if !is_load_balancer(proxy, client) {
        return Ok(peer);
    }
    let read = timeout(PROXY_HEADER_TIMEOUT, proxy_protocol::read_client(client)).await;
    let named = read.unwrap_or_else(|elapsed| Err(elapsed.into()));
    Ok(named.map_err(|error| Fault::BadProxyHeader.caused_by(error))?.unwrap_or(peer))
}
