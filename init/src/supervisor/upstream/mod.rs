//! The reverse proxy's connections to the program. Each worker has its own, so no request changes threads.

mod connection;
mod grpc;
mod pool;
mod socket;

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use enclave_runtime::supervisor::{ProgramAddress, loopback};
use http::{Request, Response, Version};
use http_body_util::Either;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use self::pool::Lease;
use crate::error::BoxError;

/// A reply's body. Polling it also runs the connection that it comes on.
pub(super) struct Download {
    // Dropped first, so that the connection knows whether the reply was read to its end.
    body: loopback::Body,
    lease: Option<Lease>,
}

/// Sends a request of the ingress `port` to `program`, in the request's own version of HTTP.
pub(super) async fn send(
    port: u16,
    program: &ProgramAddress,
    request: Request<Incoming>,
) -> Result<Response<Download>, BoxError> {
    let (response, lease) = match request.version() {
        Version::HTTP_2 => (grpc::send(port, program, request).await?, None),
        _ => pool::send(port, program, request).await?,
    };
    Ok(response.map(|body| Download { body: Either::Left(body), lease }))
}

impl From<loopback::Body> for Download {
    fn from(body: loopback::Body) -> Self {
        Self { body, lease: None }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, lease } = &mut *self;
        let mut poll_body = |cx: &mut Context<'_>| Pin::new(&mut *body).poll_frame(cx);
        match lease {
            Some(lease) => lease.connection().run_until(cx, poll_body),
            None => poll_body(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
