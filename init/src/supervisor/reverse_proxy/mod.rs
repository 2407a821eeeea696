//! Passes requests that came through our TLS on to the program, with their bodies streaming.
//!
//! [`http1`] serves a client's whole connection. hyper serves HTTP/2, and gives each request to
//! [`http2`]. Both then make an [`exchange`] with the program over HTTP/1.1, but for [`grpc`].

mod connection;
mod exchange;
mod grpc;
mod http1;
mod http2;
mod origin;
mod pool;
mod program;
mod raw_target;
mod request;

use std::sync::Arc;

use enclave_runtime::Builder;
use enclave_runtime::supervisor::{ProgramMetrics, serve_http1};
use vestibule_manifest::Manifest;

pub(super) use self::http2::Http2Proxy;
use self::program::Program;

/// Has the runtime give us its HTTP/1 connections, and returns the app for those of HTTP/2.
pub(super) fn add_to(
    builder: Builder,
    manifest: &Manifest,
    metrics: Arc<ProgramMetrics>,
) -> (Builder, Http2Proxy) {
    let program = Arc::new(Program::new(manifest, metrics));
    let app = Http2Proxy(program.clone());
    let builder = serve_http1(builder, move |io, connection| {
        Box::pin(http1::serve(program.clone(), io, connection))
    });
    (builder, app)
}
