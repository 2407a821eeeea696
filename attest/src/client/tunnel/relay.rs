//! Copies between a local client and its attested stream. Each direction ends by itself, cleanly
//! only if its source did, and any failure resets both sides.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, tcp, unix};
use tokio::time::sleep;

use super::listener::Local;
use crate::client::AttestedStream;
use crate::stream::Protocol;

/// A direction's buffer doubles from the first size to the last, whenever it is filled.
const FIRST_BUFFER_SIZE: usize = 16 * 1024;
const LARGEST_BUFFER_SIZE: usize = 256 * 1024;

/// The local client's own keepalives end here, and load balancers forget a flow after 350 s.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);

/// How long an HTTP client may go on sending to a server that has answered and left. A reset before
/// it stops can destroy that answer.
const LINGER_TIME: Duration = Duration::from_secs(2);

/// An error is from the enclave's side. A local client that leaves is no error of the tunnel's.
pub(super) async fn run(mut local: Local, stream: AttestedStream) -> io::Result<()> {
    let server = SockRef::from(stream.io.get_ref().0.socket());
    server.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME))?;
    let is_tcp = stream.ingress().is_some_and(|ingress| ingress.protocol == Protocol::Tcp);
    let server = is_tcp.then(|| server.try_clone()).transpose()?;
    let ended = match &mut local {
        Local::Tcp(client) => both_ways(client.split(), stream, server).await,
        Local::Unix(client) => both_ways(client.split(), stream, server).await,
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

/// `tcp_server` is the stream's socket if the port has `protocol: tcp`. Such a server may end its
/// output and go on reading.
async fn both_ways(
    (mut from_client, to_client): (impl ClientReader, impl AsyncWrite + Unpin),
    stream: AttestedStream,
    mut tcp_server: Option<Socket>,
) -> Result<(), Cut> {
    let linger_time = if tcp_server.is_some() { Duration::ZERO } else { LINGER_TIME };
    let (from_server, mut to_server) = tokio::io::split(stream);
    let mut download = pin!(async {
        let mut to_client = to_client;
        copy(from_server, &mut to_client, Cut::Server, |_| Cut::Client).await?;
        to_client.shutdown().await.map_err(|_| Cut::Client)
    });
    let mut is_downloaded = false;
    let uploaded = {
        let mut upload = pin!(copy(&mut from_client, &mut to_server, |_| Cut::Client, Cut::Server));
        tokio::select! {
            ended = &mut upload => ended,
            ended = &mut download => {
                ended?;
                is_downloaded = true;
                tokio::select! {
                    biased;
                    ended = upload => ended,
                    error = reset(tcp_server.take()) => Err(Cut::Server(error)),
                }
            }
        }
    };
    let download = async { if is_downloaded { Ok(()) } else { download.await } };
    match uploaded {
        Ok(()) => {
            // A server that has left can miss this and lose nothing. Its output says how it ended.
            let end_upload = async {
                let _ = to_server.shutdown().await;
                Ok(())
            };
            tokio::select! {
                biased;
                ended = async { tokio::try_join!(end_upload, download) } => ended.map(drop),
                () = from_client.reset() => Err(Cut::Client),
            }
        }
        // The server has left. The client gets what it had sent, and then learns of the loss.
        Err(Cut::Server(error)) if error.kind() != io::ErrorKind::Unsupported => {
            let linger = async {
                download.await?;
                sleep(linger_time).await;
                Err(Cut::Server(error))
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

/// Resolves when `socket` is reset. After its output has ended, no read would show that.
async fn reset(socket: Option<Socket>) -> io::Error {
    let Some(socket) = socket else { return pending().await };
    let watch = async { TcpStream::from_std(socket.into())?.ready(Interest::ERROR).await };
    watch.await.err().unwrap_or(io::ErrorKind::ConnectionReset.into())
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
            return Ok(());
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
