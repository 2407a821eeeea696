//! Connected sockets and links, for the benchmarks and for the workloads of `xtask instructions`.
//!
//! Run the benchmarks with `cargo bench -p vestibule-benches`.

use tokio::sync::mpsc;
use vestibule_transport::link::{self, Budget, Config, Link, Role, Stream};
use vestibule_transport::relay::Relay;
use vestibule_transport::{Counters, Network, Socket};

/// How many streams may be opened before one is accepted.
const BACKLOG: usize = 16;

/// Any error ends a benchmark, so none needs a type.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Both ends of a connection, in a simulation whose folder `address` may name as `{dir}`.
async fn socket_pair(address: &str) -> Result<(Socket, Socket)> {
    let dir = tempfile::tempdir()?;
    let network = Network::simulated(dir.path());
    let listener =
        network.listen(&address.replace("{dir}", &dir.path().to_string_lossy()).parse()?)?;
    let dialled = network.connect(listener.address()).await?;
    Ok((dialled, listener.register()?.accept().await.register()?))
}

/// A client of `address`, and the server that a relay joins it to by a socket.
pub async fn raw_relay(address: &str) -> Result<(Socket, Socket)> {
    let (client, front) = socket_pair(address).await?;
    let (back, server) = socket_pair("vsock:16:1").await?;
    tokio::spawn(async move { Relay::new(&Counters::default()).sockets(&front, &back).await });
    Ok((client, server))
}

/// A client of `address`, and the server that a relay joins it to by a link.
pub async fn link_relay(address: &str) -> Result<(Socket, Stream)> {
    let (client, front) = socket_pair(address).await?;
    let (back, server) = LinkPair::new().await?.stream().await?;
    tokio::spawn(async move { Relay::new(&Counters::default()).over_link(&front, &back).await });
    Ok((client, server))
}

/// Both ends of one link.
#[derive(Debug)]
pub struct LinkPair {
    /// The end that opens streams.
    pub parent: Link,
    incoming: mpsc::Receiver<Stream>,
}

impl LinkPair {
    /// Opens the link, and spawns the drivers of both ends.
    pub async fn new() -> Result<Self> {
        let (dialled, accepted) = socket_pair("vsock:16:1").await?;
        let config = Config::new(Budget::new(1 << 30));
        let ((parent, near), (_, far)) = tokio::try_join!(
            link::open(dialled, Role::Parent, &config),
            link::open(accepted, Role::Enclave, &config)
        )?;
        let (opened, incoming) = mpsc::channel(BACKLOG);
        tokio::spawn(near.run(drop));
        tokio::spawn(far.run(move |stream| drop(opened.try_send(stream))));
        Ok(Self { parent, incoming })
    }

    /// Both ends of a new stream.
    pub async fn stream(&mut self) -> Result<(Stream, Stream)> {
        Ok((self.parent.open(b"")?, self.accept().await?))
    }

    /// The enclave's end of the next stream that the parent has opened.
    pub async fn accept(&mut self) -> Result<Stream> {
        Ok(self.incoming.recv().await.ok_or("the link has ended")?)
    }
}
