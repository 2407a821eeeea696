//! Where the program takes requests, and what is recorded when it gives no reply.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use enclave_runtime::Client;
use enclave_runtime::supervisor::{ConnectionId, ProgramAddress, ProgramMetrics};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use vestibule_manifest::Manifest;
use vestibule_transport::{RateLimiter, lock};

pub(super) const NO_REPLY: &str = "the program gave no reply";

/// Of the replies of 502, this many a second are logged.
const LOGGED_PER_SECOND: u32 = 5;

pub(super) struct Program {
    /// By ingress port.
    addresses: BTreeMap<u16, ProgramAddress>,
    metrics: Arc<ProgramMetrics>,
    log_limit: Mutex<RateLimiter>,
}

/// A client's connection, its ingress port, and where that leads.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub(super) client: Option<ConnectionId>,
    pub(super) port: u16,
    pub(super) address: &'a ProgramAddress,
}

impl Program {
    pub(super) fn new(manifest: &Manifest, metrics: Arc<ProgramMetrics>) -> Self {
        let ingress = manifest.ingress().iter();
        let addresses = ingress.map(|it| (it.listen_port, ProgramAddress::of(it))).collect();
        let log_limit = RateLimiter::new(LOGGED_PER_SECOND, Instant::now()).into();
        Self { addresses, metrics, log_limit }
    }

    pub(super) fn route(&self, client: Client, id: Option<ConnectionId>) -> Route<'_> {
        let port = client.port.expect("the supervisor has no direct listener");
        Route { client: id, port, address: &self.addresses[&port] }
    }

    /// Counts and logs a 502. The cause holds nothing of the request or of the reply.
    pub(super) fn bad_gateway(
        &self,
        route: Route<'_>,
        cause: &dyn Display,
        message: &str,
    ) -> Response<Bytes> {
        self.metrics.bad_gateways.fetch_add(1, Relaxed);
        if lock(&self.log_limit).try_acquire(1, Instant::now()) {
            tracing::warn!(port = route.port, %cause, "answering with 502");
        }
        text(StatusCode::BAD_GATEWAY, message)
    }
}

/// A reply of the supervisor's own.
pub(super) fn text(status: StatusCode, message: impl Display) -> Response<Bytes> {
    let mut response = Response::new(format!("{message}\n").into());
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
