//! What the app serves beside its main service: single ports, and its metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use vestibule_manifest::Protocol;
use vestibule_transport::lock;

use super::http_connection::HttpConnection;
use super::ports::Ports;
use super::stream::Stream;
use crate::boxed::{BoxError, BoxFuture, Io};
use crate::{App, Error};

type BoxBody = UnsyncBoxBody<Bytes, BoxError>;
type HttpHandler =
    Arc<dyn Fn(Request<Incoming>) -> BoxFuture<Result<Response<BoxBody>, BoxError>> + Send + Sync>;
type TcpHandler = Arc<dyn Fn(Stream) -> BoxFuture<io::Result<()>> + Send + Sync>;
type MetricsSource = Arc<dyn Fn() -> BoxFuture<Result<Bytes, BoxError>> + Send + Sync>;
/// Returns the connection if the rest of it is for hyper: HTTP/2, or an upgrade of the runtime's own.
type Http1Server = Arc<
    dyn Fn(Box<dyn Io>, HttpConnection) -> BoxFuture<Result<Option<Box<dyn Io>>, BoxError>>
        + Send
        + Sync,
>;

#[derive(Clone, Default)]
pub(crate) struct Services {
    http: BTreeMap<u16, HttpHandler>,
    pub(super) tcp: BTreeMap<u16, TcpHandler>,
    pub(crate) metrics: Option<MetricsSource>,
    /// The supervisor's, which reads HTTP/1 in hyper's place.
    pub(crate) http1_server: Option<Http1Server>,
}

/// The service of a port that has one of its own.
#[derive(Clone)]
pub(super) struct PortApp(HttpHandler);

impl Services {
    pub(crate) fn add_http(&mut self, port: u16, app: impl App) {
        // The lock is held only to clone the app, so that it need not be `Sync`.
        let app = Mutex::new(app);
        let handler = move |request| -> BoxFuture<_> {
            let response = lock(&app).clone().respond(request);
            Box::pin(async { Ok(response.await?.map(erase)) })
        };
        self.http.insert(port, Arc::new(handler));
    }

    pub(crate) fn add_tcp<F: Future<Output = io::Result<()>> + Send + 'static>(
        &mut self,
        port: u16,
        handler: impl Fn(Stream) -> F + Send + Sync + 'static,
    ) {
        self.tcp.insert(port, Arc::new(move |stream| Box::pin(handler(stream))));
    }

    pub(crate) fn set_metrics(&mut self, render: impl Fn() -> String + Send + Sync + 'static) {
        self.metrics = Some(Arc::new(move || Box::pin(std::future::ready(Ok(render().into())))));
    }

    pub(super) fn own_app(&self, port: Option<u16>) -> Option<PortApp> {
        self.http.get(&port?).cloned().map(PortApp)
    }

    /// Checks them against the manifest, and drops metrics that it does not let out.
    pub(super) fn check(mut self, ports: &Ports, forwards_metrics: bool) -> Result<Self, Error> {
        let has = |port, protocol| ports.serving(protocol).any(|known| known == port);
        if let Some(port) = ports.serving(Protocol::Tcp).find(|port| !self.tcp.contains_key(port)) {
            return Err(Error::NoTcpHandler(port));
        }
        if let Some(&port) = self.tcp.keys().find(|&&port| !has(port, Protocol::Tcp)) {
            return Err(Error::NotTcp(port));
        }
        if let Some(&port) = self.http.keys().find(|&&port| !has(port, Protocol::Http)) {
            return Err(Error::NotHttp(port));
        }
        match (forwards_metrics, &self.metrics) {
            (true, None) => return Err(Error::NoMetrics),
            (true, Some(_)) => {}
            (false, _) => self.metrics = None,
        }
        Ok(self)
    }
}

fn erase<B>(body: B) -> BoxBody
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.map_err(Into::into).boxed_unsync()
}

impl App for PortApp {
    type Body = BoxBody;

    fn respond(
        self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<BoxBody>, BoxError>> + Send {
        self.0(request)
    }
}

impl fmt::Debug for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.http.keys().chain(self.tcp.keys())).finish()
    }
}
