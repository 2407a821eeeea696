//! A WebSocket as the socket of the attested stream inside it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;
use vestibule_attest::websocket::{self, ByteStream};

use crate::limits::{ClientSocket, Shutdown, Tracker};

pub(super) struct Carrier {
    /// `None` only while it is dropped.
    bytes: Option<ByteStream<TokioIo<Upgraded>>>,
    outer: Arc<Tracker>,
    /// The app may drop it on any thread.
    worker: Handle,
}

impl Carrier {
    pub(super) async fn new(io: Upgraded, outer: Arc<Tracker>) -> Self {
        let config = Some(websocket::config());
        let socket = WebSocketStream::from_raw_socket(TokioIo::new(io), Role::Server, config).await;
        Self { bytes: Some(ByteStream::new(socket)), outer, worker: Handle::current() }
    }

    fn bytes(&mut self) -> Pin<&mut ByteStream<TokioIo<Upgraded>>> {
        Pin::new(self.bytes.as_mut().expect("only a drop takes it"))
    }
}

impl ClientSocket for Carrier {
    fn prepare_drop(&mut self, is_clean: bool) {
        match self.bytes.take_if(|_| is_clean) {
            Some(bytes) => drop(self.worker.spawn(bytes.close())),
            None => drop(self.outer.shut_down(Shutdown::Abort)),
        }
    }

    fn must_linger(&self) -> bool {
        false
    }

    /// A WebSocket has no half-close, so a client that has closed it is gone.
    fn has_client_finished(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        match self.bytes().poll_has_input(cx)? {
            Poll::Ready(false) => Err(io::ErrorKind::ConnectionReset.into()),
            _ => Ok(false),
        }
    }
}

impl AsyncRead for Carrier {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.bytes().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Carrier {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.bytes().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.bytes().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.bytes().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.bytes().poll_shutdown(cx)
    }
}
