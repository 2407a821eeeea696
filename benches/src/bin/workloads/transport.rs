//! The link and the relay, with both of their ends on one thread.
//!
//! Every socket is a Unix socket. What is written to one can be read at once, which TCP does not
//! promise even on loopback, so the tasks run in the same order however busy the machine is.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use vestibule_transport::link::{self, Budget, Config, Link, Role, Stream};
use vestibule_transport::relay::Relay;
use vestibule_transport::{Address, Counters, Network, Socket};

use crate::{Result, measured};

pub(crate) const SMALL: usize = 128;
/// Enough to start splicing, and less than a socket's buffer, whose size is the machine's.
pub(crate) const BULK: usize = 128 * 1024;

const ROUNDS: usize = 200;
/// Streams that share the link's batches.
const CROWD: usize = 16;

pub(crate) fn link(size: usize) -> Result {
    round_trips(size, async { Linked::new().await?.stream().await })
}

pub(crate) fn raw_relay(size: usize) -> Result {
    round_trips(size, async {
        let ((client, front), (back, server)) = (unix_pair().await?, vsock_pair().await?);
        tokio::spawn(async move { Relay::new(&Counters::default()).sockets(&front, &back).await });
        Ok((client, server))
    })
}

pub(crate) fn link_relay(size: usize) -> Result {
    round_trips(size, async {
        let (client, front) = unix_pair().await?;
        let (back, server) = Linked::new().await?.stream().await?;
        tokio::spawn(
            async move { Relay::new(&Counters::default()).over_link(&front, &back).await },
        );
        Ok((client, server))
    })
}

/// Streams that open together, carry a message each way, and end.
pub(crate) fn short_streams() -> Result {
    repeat(Linked::new(), async |linked| {
        let mut message = [7; SMALL];
        let near = (0..CROWD).map(|_| linked.parent.open(&message));
        let mut near = near.collect::<std::result::Result<Vec<_>, _>>()?;
        for stream in &mut near {
            stream.shutdown().await?;
        }
        for _ in 0..CROWD {
            let mut far = linked.accept().await?;
            far.read_exact(&mut message).await?;
            far.write_all(&message).await?;
            far.shutdown().await?;
        }
        for stream in &mut near {
            stream.read_exact(&mut message).await?;
        }
        Ok(())
    })
}

fn round_trips<C, S>(size: usize, connect: impl Future<Output = Result<(C, S)>>) -> Result
where
    C: AsyncRead + AsyncWrite + Unpin,
    S: AsyncRead + AsyncWrite + Unpin,
{
    let (sent, mut received) = (vec![7; size], vec![0; size]);
    repeat(connect, async |(client, server)| {
        tokio::try_join!(client.write_all(&sent), server.read_exact(&mut received))?;
        tokio::try_join!(server.write_all(&sent), client.read_exact(&mut received))?;
        Ok(())
    })
}

fn repeat<T>(
    prepare: impl Future<Output = Result<T>>,
    mut round: impl AsyncFnMut(&mut T) -> Result,
) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut prepared = runtime.block_on(prepare)?;
    measured(&mut || {
        runtime.block_on(async {
            for _ in 0..ROUNDS {
                round(&mut prepared).await?;
            }
            Ok(())
        })
    })
}

/// Both ends of one link.
struct Linked {
    parent: Link,
    incoming: mpsc::Receiver<Stream>,
}

impl Linked {
    async fn new() -> Result<Self> {
        let ((dialled, accepted), config) =
            (vsock_pair().await?, Config::new(Budget::new(1 << 30)));
        let ((parent, near), (_, far)) = tokio::try_join!(
            link::open(dialled, Role::Parent, &config),
            link::open(accepted, Role::Enclave, &config)
        )?;
        let (opened, incoming) = mpsc::channel(CROWD);
        tokio::spawn(near.run(drop));
        tokio::spawn(far.run(move |stream| drop(opened.try_send(stream))));
        Ok(Self { parent, incoming })
    }

    async fn stream(mut self) -> Result<(Stream, Stream)> {
        Ok((self.parent.open(b"")?, self.accept().await?))
    }

    async fn accept(&mut self) -> Result<Stream> {
        Ok(self.incoming.recv().await.ok_or("the link has ended")?)
    }
}

async fn unix_pair() -> Result<(Socket, Socket)> {
    let dir = tempfile::tempdir()?;
    pair(&Network::simulated(dir.path()), &format!("unix:{}/socket", dir.path().display()).parse()?)
        .await
}

async fn vsock_pair() -> Result<(Socket, Socket)> {
    let dir = tempfile::tempdir()?;
    pair(&Network::simulated(dir.path()), &"vsock:16:1".parse()?).await
}

async fn pair(network: &Network, address: &Address) -> Result<(Socket, Socket)> {
    let listener = network.listen(address)?.register()?;
    Ok((network.connect(address).await?, listener.accept().await.register()?))
}
