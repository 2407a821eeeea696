//! What `vestibule-init` needs beyond the public API. It may change in any release.

use std::sync::Arc;

use bytes::Bytes;
use vestibule_transport::Workers;

pub use crate::boxed::{BoxError, BoxFuture, Io};
pub use crate::config::{ProgramMetrics, Supervised};
pub use crate::egress::root_cause;
pub use crate::ext::{http_proxy, loopback};
pub use crate::failure::report_error;
pub use crate::limits::InFlight;
pub use crate::logs::{announce, report_exit};
pub use crate::platform::prepare_enclave;
pub use crate::platform::sys::page_size;
pub use crate::server::{ConnectionId, HttpConnection, ProgramAddress};
use crate::{Builder, Server};

/// As [`Builder::metrics`], for metrics that have to be fetched.
pub fn fetch_metrics(
    mut builder: Builder,
    fetch: impl Fn() -> BoxFuture<Result<Bytes, BoxError>> + Send + Sync + 'static,
) -> Builder {
    builder.1.metrics = Some(Arc::new(fetch));
    builder
}

/// Gives every HTTP connection to `serve`, which returns it if it turns out to be HTTP/2.
///
/// While a request waits for its reply, `serve` has to flush whenever it is woken. That is how a
/// client that has left is noticed.
pub fn serve_http1(
    mut builder: Builder,
    serve: impl Fn(Box<dyn Io>, HttpConnection) -> BoxFuture<Result<Option<Box<dyn Io>>, BoxError>>
    + Send
    + Sync
    + 'static,
) -> Builder {
    builder.1.http1_server = Some(Arc::new(serve));
    builder
}

/// Has ports that are not attested pass bytes to the program.
pub fn supervise(mut builder: Builder, supervised: Supervised) -> Builder {
    builder.0.supervised = Some(supervised);
    builder
}

/// The server's worker threads.
pub fn workers(server: &Server) -> &Workers {
    server.threads()
}

/// Resolves when the parent has asked for a drain.
pub async fn drain_requested(server: &Server) {
    server.drain_requested().await;
}

/// As [`Server::drain`], but the server goes on carrying egress and logs.
pub async fn drain_clients(server: &mut Server) {
    server.drain_clients().await;
}

/// Waits for the parent to take the last logs, and stops the workers.
pub async fn stop(server: Server) {
    server.stop().await;
}
