//! Egress for programs that know nothing of proxies.
//!
//! A TUN device has the default route. Our resolver gives each permitted name an address that
//! stands for it. When a program sends a SYN, we first have the parent connect, so that a refusal
//! can be passed on as one. Then we reflect the flow's packets, toward a listener of our own:
//!
//! ```text
//! program  OWN:p ─▶ REMOTE:port    becomes    REMOTE:p ─▶ OWN:ours    our listener
//! ```
//!
//! So the kernel does all of TCP at both ends. Each remote port has a listener of its own, which makes
//! the rewriting a matter of ports alone, with no state for a connection once it is accepted.
//!
//! UDP needs no listener: its datagrams are taken from the device, and their replies written to it.

mod dns;
mod listeners;
mod names;
mod packet;
mod resolver;
mod udp;

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use enclave_runtime::supervisor::http_proxy::Dialer;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;
use vestibule_manifest::Egress;
use vestibule_transport::{BareSocket, Workers, lock};

use self::listeners::Listeners;
use self::names::Names;
use self::packet::{Ends, Packet, Segment};
use self::resolver::Resolver;
use self::udp::Flows;
use crate::error::{BoxError, cannot};
use crate::isolation::Isolation;
use crate::sys;

const DEVICE: &str = "vestibule0";
/// The first address of [`names`]' range.
const OWN: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The second. It is behind the device like any other, so it takes no port from the program.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
const DNS_SERVER: SocketAddrV4 = SocketAddrV4::new(RESOLVER, 53);

/// The most connections that are being made at once. Past it, new ones are refused.
const MAX_OPENING: usize = 4096;
/// A program that has not taken its connection by then has given up.
const ACCEPT_TIME: Duration = Duration::from_secs(10);

/// The remote address that a program dials, and the port that it dials from.
type Flow = (SocketAddrV4, u16);

struct Tunnel {
    device: File,
    dialer: Dialer,
    names: Arc<Mutex<Names>>,
    resolver: Resolver,
    flows: Flows,
    listeners: Mutex<Listeners>,
    /// A flow has a sender once the parent has connected.
    opening: Mutex<HashMap<Flow, Option<oneshot::Sender<BareSocket>>>>,
}

pub(crate) fn start(
    dialer: &Dialer,
    rules: &Egress,
    threads: &Workers,
    isolation: &Isolation,
) -> Result<(), BoxError> {
    let device = sys::open_tun(DEVICE, OWN).map_err(cannot(
        "set up /dev/net/tun (to do without it, set `egress.transparent` to false in the manifest)",
    ))?;
    let names = Arc::<Mutex<Names>>::default();
    let tunnel = Arc::new(Tunnel {
        device,
        dialer: dialer.clone(),
        resolver: Resolver::new(dialer.clone(), rules.clone(), names.clone()),
        names,
        flows: Flows::default(),
        listeners: Mutex::default(),
        opening: Mutex::default(),
    });
    let workers = threads.handles().to_vec();
    isolation
        .set_file("/etc/resolv.conf", &format!("nameserver {RESOLVER}\n"))
        .map_err(cannot("set /etc/resolv.conf"))?;
    workers[0].spawn(listeners::close_unused(tunnel.clone()));
    std::thread::Builder::new().name("tun".into()).spawn(move || tunnel.read_packets(&workers))?;
    Ok(())
}

impl Tunnel {
    fn read_packets(self: Arc<Self>, workers: &[Handle]) {
        let mut buffer = vec![0; sys::MTU.into()];
        loop {
            let bytes = match (&self.device).read(&mut buffer) {
                Ok(length) => &mut buffer[..length],
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                Err(error) => return tracing::error!(%error, "transparent egress has stopped"),
            };
            match Packet::parse(bytes) {
                Packet::Tcp(segment) if segment.is_opening => self.open(segment, bytes, workers),
                Packet::Tcp(segment) => self.reflect(&segment, bytes),
                Packet::Udp(ends, payload) if ends.remote == DNS_SERVER => {
                    self.answer_query(ends, bytes[payload].to_vec(), worker(workers, ends.program));
                }
                Packet::Udp(ends, payload) => {
                    udp::forward(&self, ends, &bytes[payload], worker(workers, ends.program));
                }
                Packet::Other => {}
            }
        }
    }

    fn answer_query(self: &Arc<Self>, ends: Ends, query: Vec<u8>, worker: &Handle) {
        let Some(permit) = self.resolver.admit() else { return };
        let tunnel = self.clone();
        worker.spawn(async move {
            let _permit = permit;
            if let Some(reply) = tunnel.resolver.answer(&query, true).await {
                tunnel.send(&ends.reply(&reply));
            }
        });
    }

    fn reflect(&self, segment: &Segment, bytes: &mut [u8]) {
        let ports =
            lock(&self.listeners).translate(segment.source.port(), segment.destination.port());
        if let Some(ports) = ports {
            segment.reflect(bytes, ports);
            self.send(bytes);
        }
    }

    /// As on any network, a packet that cannot be sent is lost, and TCP sends it again.
    fn send(&self, bytes: &[u8]) {
        let _ = (&self.device).write(bytes);
    }

    fn open(self: &Arc<Self>, syn: Segment, bytes: &mut [u8], workers: &[Handle]) {
        let flow = (syn.destination, syn.source.port());
        let mut opening = lock(&self.opening);
        match opening.get(&flow) {
            Some(Some(_)) => self.reflect(&syn, bytes),
            // It is repeated while the parent is still connecting.
            Some(None) => {}
            None if opening.len() >= MAX_OPENING => self.send(&syn.refusal()),
            None => {
                opening.insert(flow, None);
                worker(workers, syn.source).spawn(self.clone().connect(syn, bytes.to_vec()));
            }
        }
    }

    async fn connect(self: Arc<Self>, syn: Segment, mut bytes: Vec<u8>) {
        let flow = (syn.destination, syn.source.port());
        let connect = async {
            let mut outbound = None;
            if syn.destination != DNS_SERVER {
                let destination = lock(&self.names).destination(syn.destination)?;
                outbound = Some(self.dialer.connect(&destination).await.ok()?);
            }
            let port = syn.destination.port();
            let listener = listeners::hold(&self, port)
                .inspect_err(|error| tracing::warn!(%error, "cannot listen for port {port}"));
            let (hand_over, accepted) = oneshot::channel();
            lock(&self.opening).insert(flow, Some(hand_over));
            let listener = listener.ok()?;
            self.reflect(&syn, &mut bytes);
            let program = timeout(ACCEPT_TIME, accepted).await.ok()?.ok()?.register().ok()?;
            Some((outbound, program, listener))
        };
        match connect.await {
            Some((Some(outbound), program, _listener)) => outbound.relay(&program).await,
            Some((None, program, _listener)) => drop(Box::pin(self.resolver.serve(program)).await),
            None => {
                lock(&self.opening).remove(&flow);
                self.send(&syn.refusal());
            }
        }
    }

    /// Gives a connection that came to the listener for `port` to the task that expects it.
    fn hand_over(&self, port: u16, accepted: BareSocket) {
        let Some(std::net::SocketAddr::V4(peer)) = accepted.peer() else { return };
        let flow = (SocketAddrV4::new(*peer.ip(), port), peer.port());
        let mut opening = lock(&self.opening);
        match opening.get_mut(&flow).and_then(Option::take) {
            Some(task) => {
                opening.remove(&flow);
                let _ = task.send(accepted);
            }
            None => drop(accepted.reset_unless_finished()),
        }
    }
}

fn worker(workers: &[Handle], program: SocketAddrV4) -> &Handle {
    // Linux gives connections even ports.
    &workers[usize::from(program.port() / 2) % workers.len()]
}
