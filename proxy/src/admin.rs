//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use vestibule_transport::Socket;

use crate::metrics;
use crate::server::Worker;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(workers: Arc<[Arc<Worker>]>, client: Socket, needs_links: bool) {
    let service =
        service_fn(|request| std::future::ready(respond(&request, &workers, needs_links)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .half_close(true)
        .serve_connection(TokioIo::new(client), service);
    if let Err(error) = connection.await {
        tracing::debug!(%error, "an admin connection failed");
    }
}

fn respond<B>(
    request: &Request<B>,
    workers: &Arc<[Arc<Worker>]>,
    needs_links: bool,
) -> http::Result<Response<Full<Bytes>>> {
    let text = |status| Response::builder().status(status).header(CONTENT_TYPE, "text/plain");
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return text(StatusCode::METHOD_NOT_ALLOWED)
            .header(ALLOW, "GET, HEAD")
            .body("use GET\n".into());
    }
    match request.uri().path() {
        "/healthz" => text(StatusCode::OK).body("ok\n".into()),
        "/readyz" if needs_links && workers.iter().any(|worker| worker.links.count() == 0) => {
            text(StatusCode::SERVICE_UNAVAILABLE).body("no link to an enclave\n".into())
        }
        "/readyz" => text(StatusCode::OK).body("ready\n".into()),
        "/metrics" => match metrics::render(workers.clone()) {
            Ok(page) => Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(page.into()),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR).body(error.to_string().into()),
        },
        _ => text(StatusCode::NOT_FOUND).body("try /healthz, /readyz or /metrics\n".into()),
    }
}
