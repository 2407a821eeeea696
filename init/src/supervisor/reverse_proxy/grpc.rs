//! gRPC's calls, which share one HTTP/2 connection from each worker to each of the program's ports.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::{Context, Poll};

use bytes::Bytes;
use enclave_runtime::supervisor::{BoxFuture, Io, ProgramAddress};
use http::header::{CONTENT_TYPE, EXPECT};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use http_body_util::combinators::MapFrame;
use hyper::body::{Frame, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tower_service::Service;

use super::origin::{self, Origin};
use super::pool::POOL_TIME;
use super::program::Route;
use super::request::DEFAULT_HOST;
use crate::error::BoxError;

/// The connection's window is the largest there is, so that clients that have stopped reading cannot
/// use it up. Each call's own bounds the memory.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const CALL_WINDOW: u32 = 256 * 1024;

thread_local! {
    static CLIENTS: RefCell<BTreeMap<u16, Client<Connector, Upload>>> =
        const { RefCell::new(BTreeMap::new()) };
}

type Upload = MapFrame<Incoming, fn(Frame<Bytes>) -> Frame<Bytes>>;

pub(super) fn is_call(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

pub(super) async fn send(
    route: Route<'_>,
    origin: &Origin,
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, BoxError> {
    let headers = request.headers_mut();
    headers.remove(EXPECT);
    origin::remove_claims(headers);
    for (name, value) in origin.fields() {
        headers.insert(HeaderName::try_from(name)?, value.try_into()?);
    }
    let mut uri = std::mem::take(request.uri_mut()).into_parts();
    uri.scheme = Some(Scheme::HTTP);
    uri.authority.get_or_insert(Authority::from_static(DEFAULT_HOST));
    *request.uri_mut() = Uri::from_parts(uri)?;

    let build = || {
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_TIME);
        client.http2_initial_connection_window_size(CONNECTION_WINDOW);
        client.http2_initial_stream_window_size(CALL_WINDOW);
        client.http2_only(true).build(Connector(route.address.clone()))
    };
    let request = request.map(|body| -> Upload { body.map_frame(origin::without_claims) });
    let replied = CLIENTS.with_borrow_mut(|clients| {
        clients.entry(route.port).or_insert_with(build).request(request)
    });
    Ok(replied.await?)
}

/// Connects to the program, whatever the URL.
#[derive(Clone)]
struct Connector(ProgramAddress);

impl Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Io>>;
    type Error = BoxError;
    type Future = BoxFuture<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let program = self.0.clone();
        Box::pin(async move { Ok(TokioIo::new(Box::new(program.connect().await?) as Box<dyn Io>)) })
    }
}
