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
    pub(super) upgrade: Option<Arc<dyn UpgradeRoute>>,
}

/// A route of one connection's own, which may take that connection over. No certificate is asked of
/// its clients, and it closes the connection after any other answer.
pub(super) trait UpgradeRoute: Send + Sync {
    fn serves(&self, path: &[u8]) -> bool;

    fn answer(&self, head: Parts) -> Response<Bytes>;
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
        let upgrade = self.upgrade.as_ref().filter(|route| route.serves(path));
        let is_forbidden = self.peer.needs_certificate && path != PATH.as_bytes();
        let route = self.hooks.routes.iter().find(|(own, _)| own.as_bytes() == path);
        let is_own = upgrade.is_some() || is_forbidden || route.is_some();
        is_own.then_some(move |head| -> BoxFuture<_> {
            match (upgrade, route) {
                (Some(upgrade), _) => Box::pin(future::ready(upgrade.answer(head))),
                (_, Some((_, route))) if !is_forbidden => route(head, self.session.clone()),
                _ => forbidden(),
            }
        })
    }

    /// Whether the runtime's own server has to read the request for `path`. That is then the
    /// connection's last.
    pub fn is_taken_over_by(&self, path: &[u8]) -> bool {
        self.upgrade.as_ref().is_some_and(|route| route.serves(path))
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
