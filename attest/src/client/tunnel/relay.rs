//! Copies between a local client and its attested stream. Each direction ends by itself, cleanly
//! only if its source did, and any failure resets both sides.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::{tcp, unix};
use tokio::time::sleep;

use super::listener::Local;
use crate::client::AttestedStream;

/// A direction's buffer doubles from the first size to the last, whenever it is filled.
const FIRST_BUFFER_SIZE: usize = 16 * 1024;
const LARGEST_BUFFER_SIZE: usize = 256 * 1024;

/// The local client's own keepalives end here, and load balancers forget a flow after 350 s.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);

/// How long a client may go on sending to a server that has answered and left. A close before it
/// stops would be a reset, which can destroy that answer.
const LINGER_TIME: Duration = Duration::from_secs(2);

/// An error is from the enclave's side. A local client that leaves is no error of the tunnel's.
pub(super) async fn run(mut local: Local, stream: AttestedStream) -> io::Result<()> {
    let server = SockRef::from(stream.io.get_ref().0.get_ref());
    server.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME))?;
    let ended = match &mut local {
        Local::Tcp(client) => both_ways(client.split(), stream).await,
        Local::Unix(client) => both_ways(client.split(), stream).await,
    };
    match (ended, local) {
        (Ok(()), Local::Tcp(client)) => SockRef::from(&client).set_linger(None),
        (Err(Cut::Server(error)), _) => Err(error),
        _ => Ok(()),
    }
}

/// Which side has failed.
enum Cut {
    Client,
    Server(io::Error),
}

async fn both_ways(
    (mut from_client, to_client): (impl ClientReader, impl AsyncWrite + Unpin),
    stream: AttestedStream,
) -> Result<(), Cut> {
    let (from_server, to_server) = tokio::io::split(stream);
    let mut download = pin!(copy(from_server, to_client, Cut::Server, |_| Cut::Client));
    let mut is_downloaded = false;
    let uploaded = {
        let mut upload = pin!(copy(&mut from_client, to_server, |_| Cut::Client, Cut::Server));
        loop {
            tokio::select! {
                ended = &mut download, if !is_downloaded => ended.map(|()| is_downloaded = true)?,
                ended = &mut upload => break ended,
            }
        }
    };
    let download = async { if is_downloaded { Ok(()) } else { download.await } };
    match uploaded {
        Ok(()) => tokio::select! {
            biased;
            ended = download => ended,
            () = from_client.reset() => Err(Cut::Client),
        },
        // The server has left. What it sent before that decides how this ends.
        Err(Cut::Server(error)) if error.kind() != io::ErrorKind::Unsupported => {
            let linger = async {
                download.await?;
                sleep(LINGER_TIME).await;
                Ok(())
            };
            // The client may read nothing until it has sent it all.
            let discard = async {
                let _ = tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await;
                pending().await
            };
            tokio::select! {
                ended = linger => ended,
                ended = discard => ended,
            }
        }
        Err(cut) => Err(cut),
    }
}

async fn copy(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    source_failed: fn(io::Error) -> Cut,
    sink_failed: fn(io::Error) -> Cut,
) -> Result<(), Cut> {
    let mut buffer = Vec::with_capacity(FIRST_BUFFER_SIZE);
    loop {
        let goes_on = fill(&mut source, &mut buffer).await;
        sink.write_all(&buffer).await.map_err(sink_failed)?;
        sink.flush().await.map_err(sink_failed)?;
        if !goes_on.map_err(source_failed)? {
            return sink.shutdown().await.map_err(sink_failed);
        }
        let was_full = buffer.len() == buffer.capacity();
        buffer.clear();
        if was_full {
            buffer.reserve_exact(LARGEST_BUFFER_SIZE.min(2 * buffer.capacity()));
        }
    }
}

/// Waits for input, and takes all that is there, since TLS gives one record at a time. Returns
/// whether the source goes on. `buffer` may have the bytes that came before an end or an error.
async fn fill(source: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<bool> {
    poll_fn(|cx| {
        while buffer.len() < buffer.capacity() {
            match pin!(source.read_buf(buffer)).poll(cx)? {
                Poll::Ready(0) => return Poll::Ready(Ok(false)),
                Poll::Ready(_) => {}
                Poll::Pending if buffer.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        Poll::Ready(Ok(true))
    })
    .await
}

trait ClientReader: AsyncRead + Unpin {
    /// Resolves when the client resets. After a half-close, no read would show that.
    async fn reset(&self);
}

impl ClientReader for tcp::ReadHalf<'_> {
    async fn reset(&self) {
        let _ = self.ready(Interest::ERROR).await;
    }
}

impl ClientReader for unix::ReadHalf<'_> {
    async fn reset(&self) {
        pending().await
    }
}
