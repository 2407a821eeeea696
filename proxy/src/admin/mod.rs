//! `/healthz`, `/readyz` and `/metrics`.

mod metrics;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use vestibule_transport::Socket;

use crate::link::Links;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Probes must get through while clients are at their limit, so they have a limit of their own.
static PERMITS: Semaphore = Semaphore::const_new(64);

/// A connection serves one request, within this time.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn serve(links: Arc<Links>, client: Socket) {
    let Ok(_permit) = PERMITS.try_acquire() else { return };
    let service = service_fn(|request| std::future::ready(respond(&request, &links)));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(client), service);
    if let Ok(Err(error)) = tokio::time::timeout(TIMEOUT, connection).await {
        tracing::debug!(%error, "an admin connection failed");
    }
}

fn respond<B>(request: &Request<B>, links: &Arc<Links>) -> http::Result<Response<Full<Bytes>>> {
    let text = |status| Response::builder().status(status).header(CONTENT_TYPE, "text/plain");
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return text(StatusCode::METHOD_NOT_ALLOWED)
            .header(ALLOW, "GET, HEAD")
            .body("use GET\n".into());
    }
    match request.uri().path() {
        "/healthz" => text(StatusCode::OK).body("ok\n".into()),
        "/readyz" => match links.check_ready() {
            Err(reason) => text(StatusCode::SERVICE_UNAVAILABLE).body(format!("{reason}\n").into()),
            Ok(()) => text(StatusCode::OK).body("ready\n".into()),
        },
        "/metrics" => match metrics::render(links.clone()) {
            Ok(page) => Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(page.into()),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR).body(error.to_string().into()),
        },
        _ => text(StatusCode::NOT_FOUND).body("try /healthz, /readyz or /metrics\n".into()),
    }
}
