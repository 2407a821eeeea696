//! Passes requests that came through our TLS on to the program, with their bodies streaming.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONTENT_TYPE, COOKIE, EXPECT, HOST};
use http::uri::{Authority, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::client::legacy::Client as Pool;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tower_service::Service;
use vestibule_manifest::Manifest;
use vestibule_transport::relay::Relay;
use vestibule_transport::{Address, Counters, Network, bridge};

use super::headers;
use crate::Client;
use crate::app::BoxError;
use crate::loopback::{Body, text};
use crate::passthrough::program_address;
use crate::web::{self, Io};

/// Shorter than any common server's own limit, so that we never write to a connection as it closes.
const POOL_TIME: Duration = Duration::from_secs(1);

/// All gRPC calls share a connection to the program. Its window is the largest there is, so that
/// clients that have stopped reading cannot use it up, and each call's own bounds the memory.
const GRPC_CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const GRPC_CALL_WINDOW: u32 = 256 * 1024;

/// A client must not be able to tell the program where it came from.
const CLAIMS_OF_ORIGIN: [&str; 6] = [
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-real-ip",
];

type Pools = BTreeMap<(u16, Version), Pool<Dialler, Incoming>>;

thread_local! {
    /// Each worker has its own connections to the program, so no request changes threads.
    static POOLS: RefCell<Pools> = const { RefCell::new(BTreeMap::new()) };
}

/// Knows where the program takes each ingress's clients.
#[derive(Clone)]
pub(super) struct ReverseProxy(Arc<BTreeMap<u16, Address>>);

impl ReverseProxy {
    pub(super) fn new(manifest: &Manifest) -> Self {
        let ingress = manifest.ingress().iter();
        Self(Arc::new(ingress.map(|entry| (entry.listen_port, program_address(entry))).collect()))
    }

    async fn forward(self, mut request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
        let client = *request.extensions().get::<Client>().ok_or("the request has no client")?;
        let port = client.port.ok_or("the request has no ingress")?;
        if request.method() == Method::CONNECT || rewrite(&mut request, client).is_err() {
            return Ok(text(StatusCode::BAD_REQUEST, "this request cannot be passed on"));
        }
        let (upgrade, version) = (upgrade::on(&mut request), request.version());
        let sent = POOLS.with_borrow_mut(|pools| {
            let open = || pool(self.0[&port].clone(), version);
            pools.entry((port, version)).or_insert_with(open).request(request)
        });
        let mut response = sent.await?;
        join_upgrades(upgrade, &mut response);
        headers::pass_on(response.headers_mut())?;
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }
}

impl Service<Request<Incoming>> for ReverseProxy {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let proxy = self.clone();
        Box::pin(async {
            Ok(proxy.forward(request).await.unwrap_or_else(|error| {
                tracing::debug!(error = web::root_cause(&*error), "the program gave no reply");
                text(StatusCode::BAD_GATEWAY, "the program gave no reply")
            }))
        })
    }
}

/// gRPC goes on as HTTP/2, and all else as HTTP/1.1, which every server speaks.
fn rewrite(request: &mut Request<Incoming>, client: Client) -> Result<(), BoxError> {
    let is_grpc = request.version() == Version::HTTP_2 && is_grpc(request.headers());
    let mut uri = std::mem::take(request.uri_mut()).into_parts();
    headers::pass_on_request(request)?;
    let headers = request.headers_mut();
    // CGI and its heirs read an underscore as a dash.
    let is_claim = |name: &&HeaderName| {
        let dashed = name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
        CLAIMS_OF_ORIGIN.iter().any(|claim| claim.bytes().eq(dashed.clone()))
    };
    for name in headers.keys().filter(is_claim).cloned().chain([EXPECT]).collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
    if let Some(address) = client.address {
        headers.insert("x-forwarded-for", address.ip().to_string().try_into()?);
    }
    if !is_grpc {
        if let Some(authority) = uri.authority.take() {
            headers.insert(HOST, authority.as_str().try_into()?);
        }
        join_cookies(headers)?;
    }
    uri.scheme = Some(Scheme::HTTP);
    uri.authority.get_or_insert(Authority::from_static("localhost"));
    *request.uri_mut() = Uri::from_parts(uri)?;
    *request.version_mut() = if is_grpc { Version::HTTP_2 } else { Version::HTTP_11 };
    Ok(())
}

fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// HTTP/2 may send each cookie by itself, and HTTP/1.1 may not.
fn join_cookies(headers: &mut HeaderMap) -> Result<(), BoxError> {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        headers.insert(COOKIE, cookies.join(&b"; "[..]).try_into()?);
    }
    Ok(())
}

/// If `response` switches protocols, copies between the two connections from then on.
pub(super) fn join_upgrades(client: OnUpgrade, response: &mut Response<Incoming>) {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = upgrade::on(response);
        tokio::spawn(async {
            let (Ok((client, server)), counters) =
                (tokio::try_join!(client, server), Counters::default())
            else {
                return;
            };
            let _ =
                bridge(TokioIo::new(client), TokioIo::new(server), &Relay::new(&counters)).await;
        });
    }
}

fn pool(program: Address, version: Version) -> Pool<Dialler, Incoming> {
    let mut pool = Pool::builder(TokioExecutor::new());
    pool.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_TIME);
    pool.http2_initial_connection_window_size(GRPC_CONNECTION_WINDOW);
    pool.http2_initial_stream_window_size(GRPC_CALL_WINDOW);
    pool.http2_only(version == Version::HTTP_2).build(Dialler(program))
}

/// Connects to the program, whatever the URL.
#[derive(Clone)]
struct Dialler(Address);

impl Service<Uri> for Dialler {
    type Response = TokioIo<Box<dyn Io>>;
    type Error = vestibule_transport::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let program = self.0.clone();
        Box::pin(async move {
            Ok(TokioIo::new(Box::new(Network::real().connect(&program).await?) as Box<dyn Io>))
        })
    }
}
