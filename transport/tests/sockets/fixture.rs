//! Connected sockets, links and relays for the tests to push bytes through.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Builder;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use vestibule_transport::event_loop::{self, Ends, EventLoop, IoDriver};
use vestibule_transport::link::{self, Budget, Config, Link, LinkError, Role, Stream};
use vestibule_transport::relay::{Relay, RelayError};
use vestibule_transport::{ANY_CID, Address, Counters, Network, Socket, lab};

/// Only a hang takes this long, even under emulation.
const HANG: Duration = Duration::from_secs(120);

const LOOPBACK_CID: u32 = 1;

/// In the lab, the CID to dial. Any but loopback's dials us back, on the few ports that it listens on.
fn lab_peer() -> Option<u32> {
    Some(std::env::var("VESTIBULE_TEST_VSOCK").ok()?.parse().unwrap())
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub(crate) fn run<T>(test: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(HANG, test).await.expect("the test hangs") })
}

/// What runs the parent's relay and link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Task,
    Loop(IoDriver),
}

/// Both drivers, or epoll alone where io_uring is refused, as in a container.
pub(crate) fn drivers() -> Vec<IoDriver> {
    let ring = IoDriver::IoUring.probe();
    assert!(ring.is_ok() || std::env::var_os("VESTIBULE_TEST_RING").is_none(), "{ring:?}");
    ring.map(|()| IoDriver::IoUring).into_iter().chain([IoDriver::Epoll]).collect()
}

pub(crate) fn hosts() -> Vec<Host> {
    drivers().into_iter().map(Host::Loop).chain([Host::Task]).collect()
}

pub(crate) fn on_each_host(test: impl AsyncFn(Host)) {
    for host in hosts() {
        eprintln!("on {host:?}");
        run(test(host));
    }
}

pub(crate) fn event_loop(driver: IoDriver, config: &Config, half_closed: Duration) -> EventLoop {
    let config = event_loop::Config {
        driver,
        idle_timeout: Duration::from_secs(3600),
        half_closed_timeout: half_closed,
        counters: config.counters.clone(),
    };
    EventLoop::start("loop".into(), config).unwrap()
}

/// As [`run`], on a clock that only [`tokio::time::advance`] moves.
///
/// A paused clock would otherwise jump to the next timer whenever the test waits for a socket. It
/// does not while a blocking task runs, and that task also notices a hang.
pub(crate) fn run_paused<T>(test: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let (_running, ended) = std::sync::mpsc::channel::<()>();
    let watchdog = runtime.spawn_blocking(move || ended.recv_timeout(HANG));
    runtime.block_on(async {
        tokio::select! {
            outcome = test => outcome,
            _ = watchdog => panic!("the test hangs"),
        }
    })
}

/// Sends `ours` while it receives, and checks that `theirs` arrives.
pub(crate) async fn exchange(stream: Stream, ours: Vec<u8>, theirs: Vec<u8>) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let mut received = Vec::new();
    let send = async {
        writer.write_all(&ours).await?;
        writer.shutdown().await
    };
    tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
    assert!(received == theirs);
}

/// Bytes in which any loss, repeat or swap shows.
pub(crate) fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut state = seed | 1;
    let mut bytes = Vec::with_capacity(length + 8);
    while bytes.len() < length {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

pub(crate) struct Net {
    pub(crate) network: Network,
    pub(crate) dir: TempDir,
}

impl Net {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let network = if lab_peer().is_some() {
            lab::require_guest().unwrap();
            let cap = std::env::var("VESTIBULE_TEST_WRITE_CAP").map(|it| it.parse().unwrap());
            Network::real().with_write_cap(cap.unwrap_or_default())
        } else {
            Network::simulated(dir.path())
        };
        Self { network, dir }
    }

    pub(crate) fn vsock_address() -> Address {
        static NEXT_PORT: AtomicU32 = AtomicU32::new(0);
        let count = NEXT_PORT.fetch_add(1, Relaxed);
        match lab_peer() {
            None | Some(LOOPBACK_CID) => Address::Vsock { cid: LOOPBACK_CID, port: 20_000 + count },
            Some(_) => Address::Vsock { cid: ANY_CID, port: 20_000 + count % 16 },
        }
    }

    pub(crate) async fn pair(&self, address: &Address) -> (Socket, Socket) {
        let listener = self.network.listen(address).unwrap();
        let address = match (listener.address(), lab_peer()) {
            (&Address::Vsock { port, .. }, Some(cid)) => Address::Vsock { cid, port },
            (address, _) => address.clone(),
        };
        let acceptor = listener.register().unwrap();
        let dialled = self.network.connect(&address).await.unwrap();
        (dialled, acceptor.accept().await.register().unwrap())
    }

    pub(crate) async fn tcp(&self) -> (Socket, Socket) {
        self.pair(&"tcp:127.0.0.1:0".parse().unwrap()).await
    }

    pub(crate) async fn vsock(&self) -> (Socket, Socket) {
        self.pair(&Self::vsock_address()).await
    }
}

pub(crate) fn config() -> Config {
    Config::new(Budget::new(1 << 30))
}

/// One end of a running link.
pub(crate) struct End {
    pub(crate) link: Link,
    pub(crate) streams: mpsc::Receiver<Stream>,
    pub(crate) driver: JoinHandle<Result<(), LinkError>>,
}

impl End {
    pub(crate) async fn open(socket: Socket, role: Role, config: &Config) -> Self {
        let (link, driver) = link::open(socket, role, config).await.unwrap();
        let (accepted, streams) = mpsc::channel(1024);
        let driver = tokio::spawn(driver.run(move |stream| drop(accepted.try_send(stream))));
        Self { link, streams, driver }
    }

    /// The parent's end, on `event_loop`, and the enclave's.
    pub(crate) async fn pair_on(
        event_loop: &EventLoop,
        (dialled, accepted): (Socket, Socket),
        parent: &Config,
    ) -> (Self, Self) {
        let enclave = config();
        let (opened, enclave) = tokio::join!(
            link::open(dialled, Role::Parent, parent),
            Self::open(accepted, Role::Enclave, &enclave)
        );
        let (link, driver) = opened.unwrap();
        let (accepted, streams) = mpsc::channel(1024);
        let accept = move |stream| drop(accepted.try_send(stream));
        let job = event_loop.handle().drive(driver, 8 * HANG, accept);
        let driver = tokio::spawn(async { job.await.unwrap_or(Err(LinkError::Closed)) });
        (Self { link, streams, driver }, enclave)
    }

    /// The parent's end and the enclave's.
    pub(crate) async fn pair(
        (dialled, accepted): (Socket, Socket),
        parent: &Config,
    ) -> (Self, Self) {
        let enclave = config();
        tokio::join!(
            Self::open(dialled, Role::Parent, parent),
            Self::open(accepted, Role::Enclave, &enclave)
        )
    }

    /// Waits until a peer that refuses streams has handled all that this end has sent.
    pub(crate) async fn round_trip(&self) {
        self.link.open(b"").unwrap().read_u8().await.unwrap_err();
    }

    pub(crate) async fn stream_to(&self, peer: &mut Self) -> (Stream, Stream) {
        (self.link.open(b"").unwrap(), peer.streams.recv().await.unwrap())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Link,
    RawVsock,
    RawTcp,
}

/// A TCP client, joined to a server by a running relay.
pub(crate) struct Relayed {
    pub(crate) client: Socket,
    pub(crate) server: Box<dyn Io>,
    pub(crate) relay: JoinHandle<Result<(), RelayError>>,
    pub(crate) counters: Arc<Counters>,
    /// The enclave's end of the link, if there is one.
    pub(crate) enclave: Option<End>,
}

impl Relayed {
    pub(crate) async fn new(host: Host, via: Via) -> Self {
        Self::with(host, via, Duration::from_secs(300), |_| {}).await
    }

    /// `tamper` gets the relay's own socket toward the server.
    pub(crate) async fn with(
        host: Host,
        via: Via,
        half_closed_timeout: Duration,
        tamper: impl Fn(BorrowedFd<'_>),
    ) -> Self {
        let net = Net::new();
        let (client, front) = net.tcp().await;
        let (back, server) = if via == Via::RawTcp { net.tcp().await } else { net.vsock().await };
        let duplicate = back.as_fd().try_clone_to_owned().unwrap();
        let config = config();
        let counters = config.counters.clone();
        let event_loop = match host {
            Host::Loop(driver) => Some(event_loop(driver, &config, half_closed_timeout)),
            Host::Task => None,
        };
        let (target, server, enclave): (_, Box<dyn Io>, _) = if via == Via::Link {
            let (parent, mut enclave) = match &event_loop {
                Some(event_loop) => End::pair_on(event_loop, (back, server), &config).await,
                None => End::pair((back, server), &config).await,
            };
            let (ours, theirs) = parent.stream_to(&mut enclave).await;
            (Ok(ours), Box::new(theirs), Some(enclave))
        } else {
            (Err(back), Box::new(server), None)
        };
        // Only now, since a link sets its own buffer size.
        tamper(duplicate.as_fd());
        let far_link = enclave.as_ref().map(|enclave: &End| enclave.link.clone());
        let relay = tokio::spawn(async move {
            if let Some(event_loop) = event_loop {
                let ends = match target {
                    Ok(stream) => Ends::OverLink(front.deregister(), stream),
                    Err(socket) => Ends::Sockets(front.deregister(), socket.deregister()),
                };
                let outcome = event_loop.handle().relay_until_dropped(ends).await;
                // A link has to deliver the relay's last frames for as long as the server is there.
                tokio::spawn(async move {
                    let _running = event_loop;
                    while far_link.as_ref().is_some_and(|link| link.stream_count() > 0) {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                });
                return outcome.unwrap();
            }
            let mut relay = Relay::new(&config.counters);
            relay.half_closed_timeout = half_closed_timeout;
            match target {
                Ok(stream) => relay.over_link(&front, &stream).await,
                Err(socket) => relay.sockets(&front, &socket).await,
            }
        });
        Self { client, server, relay, counters, enclave }
    }
}
