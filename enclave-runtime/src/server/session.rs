//! A client's TLS session, once it is open.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::runtime::Handle;
use tokio_rustls::server::TlsStream;

use crate::limits::{ClientSocket, Metered, Shutdown};

/// An app ends a stream or an upgraded connection by dropping it, as it would a socket. This then
/// sends what is left and a `close_notify`, without which the client would have to assume a cut.
pub(super) struct TlsSession<T: ClientSocket> {
    /// `None` only while it is dropped.
    tls: Option<TlsStream<Metered<T>>>,
    /// The app may drop it on any thread.
    worker: Handle,
    has_read: bool,
}

impl<T: ClientSocket> TlsSession<T> {
    pub(super) fn new(tls: TlsStream<Metered<T>>) -> Self {
        Self { tls: Some(tls), worker: Handle::current(), has_read: false }
    }

    fn tls(&mut self) -> Pin<&mut TlsStream<Metered<T>>> {
        Pin::new(self.tls.as_mut().expect("only a drop takes it"))
    }
}

impl<T: ClientSocket> Drop for TlsSession<T> {
    fn drop(&mut self) {
        if let Some(mut tls) = self.tls.take_if(|tls| tls.get_ref().0.is_ended_by_drop()) {
            self.worker.spawn(async move { tls.shutdown().await });
        }
    }
}

impl<T: ClientSocket> AsyncRead for TlsSession<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(self.tls().poll_read(cx, buffer));
        let is_first = !std::mem::replace(&mut self.has_read, true);
        let tls = self.tls();
        let tracker = tls.get_ref().0.tracker();
        if is_first && buffer.filled()[before..].starts_with(b"PRI ") {
            tracker.mark_http2();
        }
        // The parent can cut the input. Output that stops for that reason must not end cleanly.
        if read.is_err() && tracker.is_upgraded() {
            tracker.shut_down(Shutdown::Abort);
        }
        Poll::Ready(read)
    }
}

impl<T: ClientSocket> AsyncWrite for TlsSession<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.tls().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.tls().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (socket, session) = self.tls().get_mut().get_mut();
        socket.check_client(cx, || session.refresh_traffic_keys().is_ok())?;
        self.tls().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.tls().poll_shutdown(cx)
    }
}
