//! A socket to the program, and a request's body on its way there. A socket that ends inside a body
//! is reset, since many programs take a body that ends early and cleanly for a whole one.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use enclave_runtime::supervisor::ProgramAddress;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use vestibule_transport::Socket;

use crate::error::BoxError;
use crate::supervisor::origin;

pub(super) struct Upstream {
    socket: Socket,
    uploading: Uploading,
}

/// Set from the start of a request's body until the socket has taken its last byte.
#[derive(Clone, Default)]
pub(super) struct Uploading(Arc<AtomicU8>);

/// The body has more to give.
const READING: u8 = 1;
/// hyper has all of the body, and has yet to write some.
const BUFFERED: u8 = 2;

#[derive(Default)]
pub(super) struct Upload {
    /// `None` in the copy of a request that has no body.
    body: Option<Incoming>,
    /// That of its socket, unless HTTP/2 can tell the program of a cut.
    pub(super) uploading: Option<Uploading>,
}

impl Upstream {
    pub(super) async fn connect(
        program: &ProgramAddress,
        uploading: Uploading,
    ) -> Result<TokioIo<Self>, BoxError> {
        let socket = program.connect().await?;
        socket.reset_unless_finished()?;
        Ok(TokioIo::new(Self { socket, uploading }))
    }
}

impl Uploading {
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub(super) fn begin(&self) -> Self {
        self.0.store(READING, Relaxed);
        self.clone()
    }

    fn advance(&self, from: u8, to: u8) {
        if self.0.load(Relaxed) == from {
            self.0.store(to, Relaxed);
        }
    }
}

impl Upload {
    pub(super) fn new(body: Incoming) -> Self {
        Self { body: Some(body), uploading: None }
    }

    /// hyper asks for no more once a body has its declared length, though HTTP/2 may end it later.
    pub(super) fn is_whole(&self) -> bool {
        self.is_end_stream() || self.size_hint().exact() == Some(0)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let mut frame = ready!(Pin::new(body).poll_frame(cx)).transpose()?;
        // Some servers add trailers to the headers.
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            origin::remove_claims(trailers);
        }
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.is_whole() {
            self.uploading.iter().for_each(|uploading| uploading.advance(READING, BUFFERED));
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl AsyncRead for Upstream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Upstream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only once its own buffer is empty.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.uploading.advance(BUFFERED, 0);
        Poll::Ready(Ok(()))
    }

    /// hyper also shuts down when a request is abandoned. The drop that follows is then a reset.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.uploading.get() {
            true => Poll::Ready(Ok(())),
            false => Pin::new(&mut self.socket).poll_shutdown(cx),
        }
    }
}
