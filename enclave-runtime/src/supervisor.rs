//! What `vestibule-init` needs beyond the public API. It may change in any release.

use vestibule_manifest::Destination;
use vestibule_transport::Workers;
use vestibule_transport::link::Stream;

pub use crate::boxed::{BoxError, BoxFuture};
pub use crate::config::Supervised;
pub use crate::egress::{destination_of, root_cause};
pub use crate::ext::loopback;
pub use crate::logs::{report_exit, report_failure};
pub use crate::platform::sys::{bring_up, check, interface, page_size};
pub use crate::server::program_address;
use crate::{Builder, Egress, EgressError, Server};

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

/// As [`Egress::connect`], but dropping the stream before its end resets the connection.
pub async fn connect(egress: &Egress, destination: &Destination) -> Result<Stream, EgressError> {
    egress.open(destination, None).await
}
