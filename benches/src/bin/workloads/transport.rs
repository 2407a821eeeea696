//! The link and the relay, with both of their ends on one thread.
//!
//! Every socket is a Unix socket. What is written to one can be read at once, which TCP does not
//! promise even on loopback, so the tasks run in the same order however busy the machine is.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use vestibule_benches::{LinkPair, Result};

use crate::measured;

pub(crate) const SMALL: usize = 128;
/// Enough to start splicing, and less than a socket's buffer, whose size is the machine's.
pub(crate) const BULK: usize = 128 * 1024;

const ROUNDS: usize = 200;
/// Streams that share the link's batches.
const STREAMS: usize = 16;

pub(crate) fn link(size: usize) -> Result {
    round_trips(size, async { LinkPair::new().await?.stream().await })
}

pub(crate) fn raw_relay(size: usize) -> Result {
    round_trips(size, vestibule_benches::raw_relay("unix:{dir}/socket"))
}

pub(crate) fn link_relay(size: usize) -> Result {
    round_trips(size, vestibule_benches::link_relay("unix:{dir}/socket"))
}

/// Streams that open together, carry a message each way, and end.
pub(crate) fn short_streams() -> Result {
    repeat(LinkPair::new(), async |link| {
        let mut message = [7; SMALL];
        let near = (0..STREAMS).map(|_| link.parent.open(&message));
        let mut near = near.collect::<std::result::Result<Vec<_>, _>>()?;
        for stream in &mut near {
            stream.shutdown().await?;
        }
        for _ in 0..STREAMS {
            let mut far = link.accept().await?;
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
    let sent = vec![7; size];
    let mut received = vec![0; size];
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
