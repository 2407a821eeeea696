//! Ports with `protocol: tcp`: a client's stream, and the app's handlers for them.

use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::client::{Client, ClientCertificate, Peer};
use crate::boxed::Io;

/// A client's bytes inside attested TLS, on a port with `protocol: tcp`.
///
/// Either side may speak first. As with any TLS stream, flush it after writing. A read returns 0
/// only when the client has ended its half cleanly, and fails if the connection was cut.
///
/// Shutting it down is a half-close. Dropping it sends what is left and ends it cleanly, unless a
/// read has failed, or the [handler](crate::Builder::tcp) fails or panics: that is a reset.
pub struct Stream {
    io: Box<dyn Io>,
    peer: Peer,
}

impl Stream {
    pub(super) fn new(io: impl Io, peer: Peer) -> Self {
        Self { io: Box::new(io), peer }
    }

    /// Where it came from.
    pub fn client(&self) -> Client {
        self.peer.client
    }

    /// The client's certificate, if the port has `tls.client_ca`.
    pub fn certificate(&self) -> Option<&ClientCertificate> {
        self.peer.certificate.as_ref()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("client", &self.peer.client).finish_non_exhaustive()
    }
}
