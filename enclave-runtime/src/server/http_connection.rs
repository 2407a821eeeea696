//! What the requests of one connection share, whichever server reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, future};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode, Version};
use vestibule_attest::server::{PATH, Session};

use super::client::{Client, ClientCertificate, Peer};
use super::hooks::Hooks;
use super::worker_metrics::WorkerMetrics;
use crate::boxed::BoxFuture;
use crate::limits::{InFlight, Tracker};

/// A connection that is ready for HTTP: its client, its limits and the runtime's own routes.
#[derive(Clone)]
pub struct HttpConnection {
    pub(super) hooks: Arc<Hooks>,
    pub(super) metrics: Arc<WorkerMetrics>,
    pub(super) tracker: Arc<Tracker>,
    pub(super) peer: Peer,
    pub(super) session: Session,
    /// Only the supervisor's have one.
    pub(super) id: Option<ConnectionId>,
}

/// Tells one client's connection from all others. It is among the extensions of each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(u64);

impl ConnectionId {
    pub(super) fn next() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self(COUNT.fetch_add(1, Relaxed))
    }
}

impl HttpConnection {
    /// Counts a request, which is in flight for as long as the result is kept.
    pub fn begin_request(&self, version: Version, headers: usize) -> InFlight {
        self.metrics.requests.fetch_add(1, Relaxed);
        InFlight::begin(&self.tracker, version, headers)
    }

    /// What answers `path` in the app's place, if anything does.
    pub fn own_route(
        &self,
        path: &[u8],
    ) -> Option<impl FnOnce(Parts) -> BoxFuture<Response<Bytes>> + use<'_>> {
        let is_forbidden = self.peer.needs_certificate && path != PATH.as_bytes();
        let route = self.hooks.routes.iter().find(|(own, _)| own.as_bytes() == path);
        (is_forbidden || route.is_some()).then_some(move |head| match route {
            Some((_, route)) if !is_forbidden => route(head, self.session.clone()),
            _ => forbidden(),
        })
    }

    /// Which one it is.
    pub fn id(&self) -> Option<ConnectionId> {
        self.id
    }

    /// Where it came from.
    pub fn client(&self) -> Client {
        self.peer.client
    }

    /// The client's certificate, if the port has `tls.client_ca`.
    pub fn certificate(&self) -> Option<&ClientCertificate> {
        self.peer.certificate.as_ref()
    }

    /// Whether it is to close as soon as it is idle. Its task is woken when that changes.
    pub fn is_told_to_close(&self) -> bool {
        self.tracker.shutdown().is_some()
    }
}

fn forbidden() -> BoxFuture<Response<Bytes>> {
    let mut response = Response::new("this port requires a client certificate\n".into());
    *response.status_mut() = StatusCode::FORBIDDEN;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    Box::pin(future::ready(response))
}

impl fmt::Debug for HttpConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpConnection").field("client", &self.client()).finish_non_exhaustive()
    }
}
