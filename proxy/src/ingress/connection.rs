//! One client's connection, from its admission to the end of its relay.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustls::ServerConnection;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use vestibule_transport::link::{OpenError, Stream};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::{Socket, proxy_protocol};

use super::keyless::{Handshake, Terminator};
use super::raw::{RawRoute, UNKNOWN_ADDRESS};
use crate::gateway::{self, Authorization, Subject, UNLISTED, Verdict, Workload};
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

enum Target<'a> {
    /// With the ingress port, and what a gateway says of the link.
    Stream(Stream, u16, Authorization),
    Socket(Socket),
    Tls(&'a Terminator, Box<(ServerConnection, SocketAddr)>),
}

/// A permit for a new client of worker `index`, unless the proxy is at its limit.
pub(crate) fn admit(proxy: &Proxy, index: usize) -> Option<OwnedSemaphorePermit> {
    let permit = proxy.client_permits.clone().try_acquire_owned().ok();
    if permit.is_none() {
        let stats = &proxy.stats[index];
        stats.accepted.fetch_add(1, Relaxed);
        stats.settled.fetch_add(1, Relaxed);
        stats.add(Fault::ConnectionLimit);
    }
    permit
}

pub(crate) async fn serve(links: Arc<Links>, index: usize, route: Arc<Route>, mut client: Socket) {
    let proxy = &*links.proxy;
    let stats = &proxy.stats[index];
    stats.accepted.fetch_add(1, Relaxed);
    // Boxed, or every idle connection would keep the memory that connecting needed.
    let target = Box::pin(connect(proxy, &links.pools[index], &route, &mut client)).await;
    stats.settled.fetch_add(1, Relaxed);
    let outcome = match target {
        Ok(Target::Stream(stream, port, authorization)) if proxy.gateway.is_some() => {
            let guarded = async {
                tokio::select! {
                    biased;
                    () = revoked(proxy, port, authorization) => {
                        let _ = client.reset_unless_finished();
                        Ok(())
                    }
                    ended = proxy.relay(stats).over_link(&client, &stream) => ended,
                }
            };
            Box::pin(guarded).await
        }
        Ok(Target::Stream(stream, ..)) => proxy.relay(stats).over_link(&client, &stream).await,
        Ok(Target::Socket(socket)) => proxy.relay(stats).sockets(&client, &socket).await,
        Ok(Target::Tls(terminator, handshake)) => {
            let relay = terminator.relay(proxy, stats, &mut client, handshake);
            return Box::pin(relay).await.unwrap_or_else(|fault| refuse(stats, &client, fault));
        }
        Err(fault) => return refuse(stats, &client, fault),
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection was cut");
        stats.add((&error).into());
    }
}

/// Waits until a new gateway file takes `port` from the workload.
async fn revoked(proxy: &Proxy, port: u16, mut authorization: Authorization) {
    let workload = authorization.borrow().clone();
    let name = workload.as_ref().map_or(UNLISTED, |workload| &workload.name);
    let check = |now: &Workload| match now.serves_port(port) {
        true => Ok(()),
        false => Err("the gateway file no longer lists the port".into()),
    };
    // A reload may have come since the link was chosen.
    authorization.mark_changed();
    let reason = gateway::revoked(&mut authorization, check).await;
    let detail = format_args!("port {port}: {reason}");
    proxy.audit.record(name, Subject::Ingress, Verdict::Revoked, detail);
}

/// The client gets a reset, which it cannot take for an empty reply.
fn refuse(stats: &Stats, client: &Socket, fault: Fault) {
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
            let client = if hide_client_address { UNKNOWN_ADDRESS } else { address };
            open(pool, port, &StreamHeader::Ingress { client, port }.encode()).await
        }
        Route::Keyless(terminator) => match Box::pin(terminator.accept(pool, client)).await? {
            Handshake::Signed(tls) => Ok(Target::Tls(terminator, Box::new((*tls, address)))),
            Handshake::Challenge(hello) => {
                let header =
                    StreamHeader::Ingress { client: UNKNOWN_ADDRESS, port: terminator.port };
                open(pool, terminator.port, &[header.encode(), hello].concat()).await
            }
        },
        Route::Raw(route) => route.connect(proxy, address, client).await.map(Target::Socket),
    }
}

async fn open(pool: &LinkPool, port: u16, opening: &[u8]) -> Result<Target<'static>, Fault> {
    match pool.open(port, opening).await {
        Ok((stream, authorization)) => Ok(Target::Stream(stream, port, authorization)),
        Err(error @ OpenError::Closed) => Err(Fault::Unreachable.caused_by(error)),
        Err(error) => Err(Fault::StreamLimit.caused_by(error)),
    }
}

/// A PROXY header is believed only from a load balancer. From anyone else it is just bytes.
async fn client_address(proxy: &Proxy, client: &Socket) -> Result<SocketAddr, Fault> {
    let Some(peer) = client.peer() else { return Ok(UNKNOWN_ADDRESS) };
    if !proxy.load_balancers.iter().any(|range| range.contains(&peer.ip().to_canonical())) {
        return Ok(peer);
    }
    let read = timeout(PROXY_HEADER_TIMEOUT, proxy_protocol::read_client(client)).await;
    let named = read.unwrap_or_else(|elapsed| Err(elapsed.into()));
    Ok(named.map_err(|error| Fault::BadProxyHeader.caused_by(error))?.unwrap_or(peer))
}
