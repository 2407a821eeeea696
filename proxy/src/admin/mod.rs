//! `/healthz`, `/readyz` and `/metrics`.

mod app_metrics;
mod listener;
mod metrics;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, join, split};
use vestibule_transport::{Acceptor, Socket, proxy_protocol};

use crate::link::Links;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A connection serves one request, within this time.
const TIMEOUT: Duration = Duration::from_secs(5);

const MAX_HEAD_LEN: usize = 64 * 1024;

/// Serves the port on the current runtime, where a flood of connections takes no worker's time.
pub(crate) async fn serve(acceptor: Acceptor, links: Arc<Links>) {
    let limit = links.proxy.shares.admin_connections;
    let serve = move |client, has_request| serve_connection(links.clone(), client, has_request);
    listener::accept(acceptor, limit, serve).await;
}

async fn serve_connection(links: Arc<Links>, client: Socket, has_request: Arc<AtomicBool>) {
    let service = service_fn(|request| {
        has_request.store(true, Relaxed);
        respond_if_running(request, &links)
    });
    let connection = async {
        // A load balancer that sends PROXY headers sends them with its health checks too.
        let start = proxy_protocol::skip_optional(&client).await?;
        let (reader, writer) = split(client);
        let client = TokioIo::new(join(start.as_slice().chain(reader), writer));
        let mut server = http1::Builder::new();
        server.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_LEN);
        server.serve_connection(client, service).await.map_err(io::Error::other)
    };
    if let Ok(Err(error)) = tokio::time::timeout(TIMEOUT, connection).await {
        tracing::debug!(%error, "an admin connection failed");
    }
}

/// Waits for a turn on each worker first, so that a proxy with a hung worker fails its probes.
async fn respond_if_running(
    request: Request<Incoming>,
    links: &Arc<Links>,
) -> http::Result<Response<Full<Bytes>>> {
    for worker in &links.proxy.workers {
        worker.turn().await;
    }
    respond(request.into_parts().0, links).await
}

async fn respond(request: Parts, links: &Arc<Links>) -> http::Result<Response<Full<Bytes>>> {
    let text = |status| Response::builder().status(status).header(CONTENT_TYPE, "text/plain");
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return text(StatusCode::METHOD_NOT_ALLOWED)
            .header(ALLOW, "GET, HEAD")
            .body("use GET\n".into());
    }
    match request.uri.path() {
        "/healthz" => text(StatusCode::OK).body("ok\n".into()),
        "/readyz" => match links.check_ready() {
            Err(reason) => text(StatusCode::SERVICE_UNAVAILABLE).body(format!("{reason}\n").into()),
            Ok(()) => text(StatusCode::OK).body("ready\n".into()),
        },
        "/metrics" => match metrics::render(links.clone()) {
            Ok(page) => Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(page.into()),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR).body(error.to_string().into()),
        },
        "/metrics/app" => {
            match app_metrics::fetch(links, request.uri.query().unwrap_or("")).await {
                Ok(page) => Response::builder().header(CONTENT_TYPE, PROMETHEUS).body(page.into()),
                Err((status, reason)) => text(status).body(format!("{reason}\n").into()),
            }
        }
        _ => text(StatusCode::NOT_FOUND)
            .body("try /healthz, /readyz, /metrics or /metrics/app\n".into()),
    }
}
