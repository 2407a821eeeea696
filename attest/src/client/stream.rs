use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;

use super::tls;
use crate::VerifiedDocument;

/// A TLS connection that ends in an enclave that the policy accepts, ready for HTTP/1.1.
///
/// It has hyper's I/O traits. Wrap it in [`TokioIo`] for tokio's.
#[derive(Debug)]
pub struct AttestedStream {
    pub(super) io: TokioIo<tls::Stream>,
    pub(super) document: VerifiedDocument,
}

impl AttestedStream {
    /// The document that vouches for this connection.
    pub fn verified(&self) -> &VerifiedDocument {
        &self.document
    }
}

/// Puts the [`VerifiedDocument`] in the extensions of each response.
impl Connection for AttestedStream {
    fn connected(&self) -> Connected {
        Connected::new().extra(self.document.clone())
    }
}

impl Read for AttestedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl Write for AttestedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
