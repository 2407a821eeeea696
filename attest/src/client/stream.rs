use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{self, ReadBufCursor};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::tls;
use crate::VerifiedDocument;
use crate::stream::{Attested, Ingress, Intent};

const ONLY_HTTP1: &str = "this connection was attested through /attestation, so it carries only \
                          HTTP/1.1; other protocols need batches, and an image with Vestibule \
                          0.2 or later";

/// A TLS connection that ends in an enclave that the policy accepts.
///
/// It has tokio's I/O traits, and hyper's. As with any TLS stream, flush it after writing. Shutting
/// it down is a clean half-close, and dropping it before that is a cut. A read fails if the other
/// side was cut.
#[derive(Debug)]
pub struct AttestedStream {
    pub(super) io: tls::Stream,
    pub(super) attested: Attested,
    is_http2: bool,
    /// Set after a fallback, until the first bytes have shown that they are HTTP/1.1.
    awaits_http1: bool,
}

impl AttestedStream {
    pub(super) fn new(io: tls::Stream, attested: Attested, intent: Intent) -> Self {
        let awaits_http1 = attested.ingress.is_none();
        Self { io, attested, is_http2: intent == Intent::Http2, awaits_http1 }
    }

    /// The document that vouches for this connection.
    pub fn verified(&self) -> &VerifiedDocument {
        &self.attested.document
    }

    /// The port that it has reached, unless it was attested through `/attestation`.
    pub fn ingress(&self) -> Option<Ingress> {
        self.attested.ingress
    }

    fn check_first_bytes(&mut self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        if self.awaits_http1
            && let Some(first) = slices.iter().find(|slice| !slice.is_empty())
        {
            if !begins_http1(first) {
                return Err(io::Error::new(io::ErrorKind::Unsupported, ONLY_HTTP1));
            }
            self.awaits_http1 = false;
        }
        Ok(())
    }
}

/// A request begins with its method. `PRI` begins HTTP/2's preface.
fn begins_http1(bytes: &[u8]) -> bool {
    let method = bytes.trim_ascii_start().split(|&byte| byte == b' ').next().unwrap_or_default();
    method != b"PRI" && method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte))
}

/// Puts the [`VerifiedDocument`] in the extensions of each response.
impl Connection for AttestedStream {
    fn connected(&self) -> Connected {
        let connected = Connected::new().extra(self.verified().clone());
        if self.is_http2 { connected.negotiated_h2() } else { connected }
    }
}

impl AsyncRead for AttestedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl AsyncWrite for AttestedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        AsyncWrite::poll_write_vectored(self, cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_first_bytes(bufs)?;
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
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

impl rt::Read for AttestedStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        rt::Read::poll_read(Pin::new(&mut TokioIo::new(self)), cx, buf)
    }
}

impl rt::Write for AttestedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        AsyncWrite::poll_write(self, cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        AsyncWrite::poll_write_vectored(self, cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        AsyncWrite::poll_flush(self, cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        AsyncWrite::poll_shutdown(self, cx)
    }
}
