//! Passes requests that came through our TLS on to the program, with their bodies streaming.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;

use enclave_runtime::supervisor::http_proxy::hop;
use enclave_runtime::supervisor::loopback;
use enclave_runtime::supervisor::{BoxFuture, ProgramAddress, ProgramMetrics, root_cause};
use enclave_runtime::{Client, ClientCertificate};
use http::header::{CONTENT_TYPE, COOKIE, EXPECT, HOST, UPGRADE};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::upgrade;
use tower_service::Service;
use vestibule_manifest::Manifest;
use vestibule_transport::{Address, RateLimiter, lock};

use super::origin;
use super::upstream::{self, Download};
use crate::error::BoxError;

/// For a request that names none.
const DEFAULT_HOST: &str = "localhost";

/// WebSocket's own close frame tells an end from a cut. Other protocols may rely on the socket.
const UPGRADE_NEEDS_TCP: &str = "a Unix socket cannot show the program a cut, so an upgrade other \
                                 than WebSocket needs a port as the manifest's `forward_to`";

/// Of the replies of 502, this many a second are logged.
const LOGGED_PER_SECOND: u32 = 5;

#[derive(Clone)]
pub(super) struct ReverseProxy(Arc<Shared>);

struct Shared {
    /// By ingress port.
    programs: BTreeMap<u16, ProgramAddress>,
    metrics: Arc<ProgramMetrics>,
    log_limit: Mutex<RateLimiter>,
}

impl ReverseProxy {
    pub(super) fn new(manifest: &Manifest, metrics: Arc<ProgramMetrics>) -> Self {
        let ingress = manifest.ingress().iter();
        let programs = ingress.map(|it| (it.listen_port, ProgramAddress::of(it))).collect();
        let log_limit = RateLimiter::new(LOGGED_PER_SECOND, Instant::now()).into();
        Self(Arc::new(Shared { programs, metrics, log_limit }))
    }

    /// Counts and logs a 502. The cause holds nothing of the request or of the reply.
    fn bad_gateway(
        &self,
        port: Option<u16>,
        cause: &dyn Display,
        message: &str,
    ) -> Response<Download> {
        self.0.metrics.bad_gateways.fetch_add(1, Relaxed);
        if lock(&self.0.log_limit).try_acquire(1, Instant::now()) {
            tracing::warn!(port, %cause, "answering with 502");
        }
        text(StatusCode::BAD_GATEWAY, message)
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        client: Option<Client>,
    ) -> Result<Response<Download>, BoxError> {
        let client = client.ok_or("the request has no client")?;
        let port = client.port.ok_or("the request has no ingress")?;
        if request.method() == Method::CONNECT || rewrite(&mut request, client).is_err() {
            return Ok(text(StatusCode::BAD_REQUEST, "this request cannot be passed on"));
        }
        let upgrade = upgrade::on(&mut request);
        let program = &self.0.programs[&port];
        let mut response = upstream::send(port, program, request).await?;
        if matches!(program.get(), Address::Unix(_)) && leaves_http_and_websocket(&response) {
            return Ok(self.bad_gateway(client.port, &UPGRADE_NEEDS_TCP, UPGRADE_NEEDS_TCP));
        }
        hop::join_upgrades(upgrade, &mut response);
        hop::pass_on(response.headers_mut())?;
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }
}

impl Service<Request<Incoming>> for ReverseProxy {
    type Response = Response<Download>;
    type Error = Infallible;
    type Future = BoxFuture<Result<Response<Download>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let proxy = self.clone();
        let client = request.extensions().get::<Client>().copied();
        Box::pin(async move {
            Ok(proxy.forward(request, client).await.unwrap_or_else(|error| {
                let port = client.and_then(|client| client.port);
                proxy.bad_gateway(port, &root_cause(&*error), "the program gave no reply")
            }))
        })
    }
}

fn text(status: StatusCode, message: &str) -> Response<Download> {
    loopback::text(status, message).map(Download::from)
}

/// gRPC goes on as HTTP/2, and all else as HTTP/1.1, which every server speaks.
fn rewrite(request: &mut Request<Incoming>, client: Client) -> Result<(), BoxError> {
    let is_grpc = request.version() == Version::HTTP_2 && is_grpc(request.headers());
    hop::pass_on_request(request)?;
    request.headers_mut().remove(EXPECT);
    origin::set(request.headers_mut(), client.address);
    if let Some(certificate) = request.extensions_mut().remove::<ClientCertificate>() {
        origin::set_certificate(request.headers_mut(), certificate.der());
    }
    let mut uri = std::mem::take(request.uri_mut()).into_parts();
    if is_grpc {
        uri.scheme = Some(Scheme::HTTP);
        uri.authority.get_or_insert(Authority::from_static(DEFAULT_HOST));
    } else {
        let headers = request.headers_mut();
        match uri.authority.take() {
            Some(authority) => _ = headers.insert(HOST, authority.as_str().try_into()?),
            None => _ = headers.entry(HOST).or_insert(HeaderValue::from_static(DEFAULT_HOST)),
        }
        join_cookies(headers)?;
        uri.scheme = None;
        *request.version_mut() = Version::HTTP_11;
    }
    if uri.path_and_query.is_none() {
        return Err("the request has no path".into());
    }
    *request.uri_mut() = Uri::from_parts(uri)?;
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

fn leaves_http_and_websocket(response: &Response<Download>) -> bool {
    let is_websocket = |name: &HeaderValue| name.as_bytes().eq_ignore_ascii_case(b"websocket");
    response.status() == StatusCode::SWITCHING_PROTOCOLS
        && !response.headers().get(UPGRADE).is_some_and(is_websocket)
}
