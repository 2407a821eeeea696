//! Serves a tower service from an AWS Nitro Enclave, over attested TLS.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), enclave_runtime::Error> {
//!     let app = Router::new().route("/", get(async || "hello"));
//!     enclave_runtime::builder().simulate_from_env().serve(app).await
//! }
//! ```
//!
//! The runtime takes connections from `vestibule-proxy`'s links and from raw VSOCK, ends TLS with
//! a key that it has just made, and speaks HTTP/1.1 and HTTP/2, upgrades included. It answers
//! `GET /attestation?nonce=HEX` itself, with a document that binds the nonce and that key. Every
//! other request goes to the service, with a [`Client`] among its extensions.
//!
//! # Threads
//!
//! The service runs on the runtime's own workers, each a single-threaded tokio runtime, so that
//! many replies can share one write. A handler that blocks stalls its worker's other clients, and
//! after four seconds the proxy resets them: move such work to `tokio::task::spawn_blocking`.

mod app;
mod builder;
mod client;
mod connection;
mod control;
mod error;
mod limits;
mod links;
mod logs;
mod prepare;
mod readiness;
mod request;
mod server;
mod start;
mod state;
mod tls;
mod watch;

pub use app::App;
pub use builder::{Builder, SIMULATE_VARIABLE};
pub use client::Client;
pub use error::Error;
pub use limits::Limits;
pub use logs::log_writer;
pub use prepare::prepare;
pub use readiness::Readiness;
pub use server::{Entrance, Server};
pub use vestibule_manifest::Manifest;
pub use vestibule_transport::{Address, WriteCap};

/// Starts describing a runtime. By default it serves attested TLS on port 8443 of a real enclave.
pub fn builder() -> Builder {
    Builder::default()
}
