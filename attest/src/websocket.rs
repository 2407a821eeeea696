//! Bytes in a WebSocket's binary messages, for the TLS session of an attested stream.
//!
//! A WebSocket has no half-close, and its own close proves nothing. So only the `close_notify`
//! inside ends a direction, and shutting this down merely flushes it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

/// Where an ingress with `browser_origins` takes the upgrade.
pub const PATH: &str = "/attestation/stream";

/// A message is held whole until its last byte, so neither side sends or takes a longer one.
const MAX_MESSAGE_LEN: usize = 32 * 1024;

/// The limits of either end.
pub fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .max_frame_size(Some(MAX_MESSAGE_LEN))
        .max_message_size(Some(MAX_MESSAGE_LEN))
        .read_buffer_size(8 * 1024)
        .write_buffer_size(0)
        // Pongs gather there while the peer pings and does not read.
        .max_write_buffer_size(2 * MAX_MESSAGE_LEN)
}

/// A WebSocket as a stream of bytes. Where its messages begin and end means nothing.
#[derive(Debug)]
pub struct ByteStream<S> {
    socket: WebSocketStream<S>,
    /// The rest of the last message.
    unread: Bytes,
    has_ended: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> ByteStream<S> {
    /// `socket` must have been made with [`config`].
    pub fn new(socket: WebSocketStream<S>) -> Self {
        Self { socket, unread: Bytes::new(), has_ended: false }
    }

    /// The connection below.
    pub fn get_ref(&self) -> &S {
        self.socket.get_ref()
    }

    /// Waits for input, and says whether there is any. If not, the peer has left.
    pub fn poll_has_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        while self.unread.is_empty() && !self.has_ended {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(to_io)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                Some(Message::Close(_)) | None => self.has_ended = true,
                Some(_) => return Poll::Ready(Err(io::Error::other("a message is not binary"))),
            }
        }
        Poll::Ready(Ok(!self.unread.is_empty()))
    }

    /// Sends a close frame, and ends the connection below.
    pub async fn close(mut self) -> io::Result<()> {
        SinkExt::close(&mut self.socket).await.map_err(to_io)?;
        self.socket.get_mut().shutdown().await
    }
}

fn to_io(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        other => io::Error::new(io::ErrorKind::ConnectionReset, other),
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for ByteStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_has_input(cx))?;
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for ByteStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(to_io)?;
        let mut message = Vec::new();
        for slice in slices {
            message.extend_from_slice(&slice[..slice.len().min(MAX_MESSAGE_LEN - message.len())]);
        }
        let count = message.len();
        self.socket.start_send_unpin(Message::binary(message)).map_err(to_io)?;
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(to_io)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
