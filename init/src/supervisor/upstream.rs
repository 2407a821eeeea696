//! The reverse proxy's connections to the program. One that ends inside a request is reset, since
//! many programs take a body that ends early and cleanly for a whole one.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use enclave_runtime::supervisor::BoxFuture;
use http::{Extensions, Request, Uri, Version};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper_util::client::legacy::connect::{
    CaptureConnection, Connected, Connection, capture_connection,
};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tower_service::Service;
use vestibule_transport::{Address, Network, Socket};

use super::origin;
use crate::error::BoxError;

/// Shorter than any common server's own limit, so that we never write to a connection as it closes.
const POOL_TIME: Duration = Duration::from_secs(1);

/// All gRPC calls share a connection to the program. Its window is the largest there is, so that
/// clients that have stopped reading cannot use it up, and each call's own bounds the memory.
const GRPC_CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const GRPC_CALL_WINDOW: u32 = 256 * 1024;

pub(super) struct Pool(Client<Connector, Upload>);

impl Pool {
    pub(super) fn new(program: Address, version: Version) -> Self {
        let mut pool = Client::builder(TokioExecutor::new());
        pool.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_TIME);
        pool.http2_initial_connection_window_size(GRPC_CONNECTION_WINDOW);
        pool.http2_initial_stream_window_size(GRPC_CALL_WINDOW);
        Self(pool.http2_only(version == Version::HTTP_2).build(Connector(program)))
    }

    pub(super) fn send(&self, mut request: Request<Incoming>) -> ResponseFuture {
        let connection =
            (!request.body().is_end_stream()).then(|| capture_connection(&mut request));
        self.0.request(request.map(|body| Upload { body, connection, uploading: None }))
    }
}

/// Set while a connection has sent part of a request's body.
#[derive(Clone, Default)]
struct Uploading(Arc<AtomicBool>);

struct Upload {
    body: Incoming,
    /// The pool fills this in before it asks for the first frame.
    connection: Option<CaptureConnection>,
    uploading: Option<Uploading>,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(connection) = self.connection.take() {
            let mut extras = Extensions::new();
            connection.connection_metadata().iter().for_each(|known| known.get_extras(&mut extras));
            self.uploading = extras.remove();
            self.set_uploading(true);
        }
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        // Some servers add trailers to the headers.
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            origin::remove_claims(trailers);
        }
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.body.is_end_stream() {
            self.set_uploading(false);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Upload {
    fn set_uploading(&self, is_uploading: bool) {
        if let Some(Uploading(flag)) = &self.uploading {
            flag.store(is_uploading, Relaxed);
        }
    }
}

/// Connects to the program, whatever the URL.
#[derive(Clone)]
struct Connector(Address);

impl Service<Uri> for Connector {
    type Response = TokioIo<Upstream>;
    type Error = BoxError;
    type Future = BoxFuture<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let program = self.0.clone();
        Box::pin(async move {
            let socket = Network::real().connect(&program).await?;
            socket.reset_unless_finished()?;
            Ok(TokioIo::new(Upstream { socket, uploading: Uploading::default() }))
        })
    }
}

struct Upstream {
    socket: Socket,
    uploading: Uploading,
}

impl Connection for Upstream {
    fn connected(&self) -> Connected {
        Connected::new().extra(self.uploading.clone())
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

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// hyper also shuts down when a request is abandoned. The drop that follows is then a reset.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.uploading.0.load(Relaxed) {
            true => Poll::Ready(Ok(())),
            false => Pin::new(&mut self.socket).poll_shutdown(cx),
        }
    }
}
