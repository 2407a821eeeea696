//! One client's connection, from its admission to the end of its relay.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustls::ServerConnection;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use vestibule_transport::link::{OpenError, Stream, StreamHeader};
use vestibule_transport::{Address, Socket, proxy_protocol};

use crate::counts::Fault;
use crate::decisions::{Subject, UNLISTED, Verdict};
use crate::outside::{Greeted, Terminator};
use crate::program::{self, Pass, Program};
use crate::worker::{Proxy, Worker};

const PROXY_HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// Stands for an address that is unknown or hidden.
const NOBODY: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// Where a listener's clients go.
#[derive(Debug)]
pub(crate) enum Route {
    /// To this ingress port, as streams on links.
    Ingress {
        port: u16,
        hide_client_address: bool,
    },
    /// Through TLS that ends here, to a backend.
    Outside(Arc<Terminator>),
    Raw(RawRoute),
}

/// Takes each client to the target on a connection of its own.
#[derive(Debug)]
pub(crate) struct RawRoute {
    target: Address,
    send_proxy: bool,
    /// So that a target that is down costs one warning, not one for each client.
    is_failing: AtomicBool,
}

enum Target<'a> {
    /// With the ingress port, and what a gateway says of the link.
    Stream(Stream, u16, Pass),
    Socket(Socket),
    Tls(&'a Terminator, Box<(ServerConnection, SocketAddr)>),
}

pub(crate) async fn serve(proxy: Arc<Proxy>, index: usize, route: Arc<Route>, mut client: Socket) {
    let worker = &proxy.workers[index];
    worker.counts.accepted.fetch_add(1, Relaxed);
    let place = proxy.room.try_acquire();
    let target = match place {
        // Boxed, or every idle connection would keep the memory that connecting needed.
        Ok(_) => Box::pin(connect(&proxy, worker, &route, &mut client)).await,
        Err(_) => Err(Fault::ConnectionLimit),
    };
    worker.counts.settled.fetch_add(1, Relaxed);
    let outcome = match target {
        Ok(Target::Stream(stream, port, pass)) if proxy.gateway.is_some() => {
            let guarded = async {
                tokio::select! {
                    biased;
                    () = revoked(&proxy, port, pass) => {
                        let _ = client.reset_unless_finished();
                        Ok(())
                    }
                    ended = proxy.relay(worker).over_link(&client, &stream) => ended,
                }
            };
            Box::pin(guarded).await
        }
        Ok(Target::Stream(stream, ..)) => proxy.relay(worker).over_link(&client, &stream).await,
        Ok(Target::Socket(socket)) => proxy.relay(worker).sockets(&client, &socket).await,
        Ok(Target::Tls(terminator, greeted)) => {
            let relay = terminator.relay(&proxy, worker, &mut client, greeted);
            return Box::pin(relay).await.unwrap_or_else(|fault| refuse(worker, &client, fault));
        }
        Err(fault) => return refuse(worker, &client, fault),
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection was cut");
        worker.counts.add((&error).into());
    }
}

/// Waits until a new gateway file takes `port` from the program.
async fn revoked(proxy: &Proxy, port: u16, mut pass: Pass) {
    let name = pass.borrow_and_update().as_ref().map_or(UNLISTED, |it| &it.name).to_owned();
    let objection =
        |now: &Program| (!now.takes_clients_of(port)).then(|| "it is not listed".into());
    // A reload may have come since the link was chosen.
    pass.mark_changed();
    let reason = program::revoked(&mut pass, objection).await;
    proxy.decisions.record(
        &name,
        Subject::Ingress,
        Verdict::Revoked,
        format_args!("port {port}: {reason}"),
    );
}

/// The client gets a reset, which it cannot take for an empty reply.
fn refuse(worker: &Worker, client: &Socket, fault: Fault) {
    let _ = client.reset_unless_finished();
    worker.counts.add(fault);
}

async fn connect<'a>(
    proxy: &Proxy,
    worker: &Worker,
    route: &'a Route,
    client: &mut Socket,
) -> Result<Target<'a>, Fault> {
    let address = client_address(proxy, client).await?;
    match route {
        &Route::Ingress { port, hide_client_address } => {
            let client = if hide_client_address { NOBODY } else { address };
            open(worker, port, &StreamHeader::Ingress { client, port }.encode()).await
        }
        Route::Outside(terminator) => match Box::pin(terminator.greet(worker, client)).await? {
            Greeted::Signed(tls) => Ok(Target::Tls(terminator, Box::new((*tls, address)))),
            Greeted::Challenge(hello) => {
                let header = StreamHeader::Ingress { client: NOBODY, port: terminator.port };
                open(worker, terminator.port, &[header.encode(), hello].concat()).await
            }
        },
        Route::Raw(route) => route.connect(proxy, address, client).await.map(Target::Socket),
    }
}

async fn open(worker: &Worker, port: u16, opening: &[u8]) -> Result<Target<'static>, Fault> {
    match worker.links.open(port, opening).await {
        Ok((stream, pass)) => Ok(Target::Stream(stream, port, pass)),
        Err(error @ OpenError::Closed) => Err(because(Fault::Unreachable, error)),
        Err(error) => Err(because(Fault::StreamLimit, error)),
    }
}

impl RawRoute {
    pub(crate) fn new(target: Address, send_proxy: bool) -> Self {
        Self { target, send_proxy, is_failing: false.into() }
    }

    /// `address` is the client's, which may differ from its socket's peer.
    pub(crate) async fn connect(
        &self,
        proxy: &Proxy,
        address: SocketAddr,
        client: &Socket,
    ) -> Result<Socket, Fault> {
        let connected = proxy.network.connect(&self.target).await;
        if let (false, Err(error)) = (self.is_failing.swap(connected.is_err(), Relaxed), &connected)
        {
            tracing::warn!("{error}");
        }
        let mut socket = connected.map_err(|error| because(Fault::Unreachable, error))?;
        if self.send_proxy {
            let header = proxy_protocol::encode(address, client.local().unwrap_or(NOBODY));
            socket.write_all(&header).await.map_err(|error| because(Fault::TargetReset, error))?;
        }
        Ok(socket)
    }
}

/// A PROXY header is believed only from a load balancer. From anyone else it is just bytes.
async fn client_address(proxy: &Proxy, client: &Socket) -> Result<SocketAddr, Fault> {
    let Some(peer) = client.peer() else { return Ok(NOBODY) };
    if !proxy.load_balancers.iter().any(|range| range.contains(&peer.ip().to_canonical())) {
        return Ok(peer);
    }
    let read = timeout(PROXY_HEADER_TIMEOUT, proxy_protocol::read_client(client)).await;
    let named = read.unwrap_or_else(|elapsed| Err(elapsed.into()));
    Ok(named.map_err(|error| because(Fault::BadProxyHeader, error))?.unwrap_or(peer))
}

pub(crate) fn because(fault: Fault, error: impl Display) -> Fault {
    tracing::debug!(%error, "refused a connection");
    fault
}
