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
//! # Features
//!
//! All are on by default, so that `cargo install` gives a whole `vestibule-init`. A service should
//! turn them off, and name those that it needs: `axum` for `ConnectInfo`, and `kms`, `sync`, `acme`
//! or `compat` for the manifest's blocks. `init` adds the supervisor to those four.
//!
//! # Threads
//!
//! The service runs on the runtime's own workers, each a single-threaded tokio runtime, so that
//! many replies can share one write. A handler that blocks stalls its worker's other clients, and
//! after four seconds the proxy resets them: move such work to `tokio::task::spawn_blocking`.

mod allowance;
mod app;
mod builder;
mod client;
#[cfg(feature = "compat")]
mod compat;
mod connection;
mod control;
mod egress;
mod error;
#[cfg(feature = "sync")]
mod fleet;
mod keys;
#[cfg(feature = "kms")]
pub mod kms;
mod limits;
mod links;
mod logs;
#[cfg(any(feature = "compat", feature = "kms"))]
mod loopback;
mod parts;
mod passthrough;
mod platform;
mod ports;
mod prepare;
mod readiness;
mod request;
mod server;
mod start;
mod state;
#[cfg(feature = "init")]
pub mod supervisor;
mod sys;
mod tls;
mod watch;
#[cfg(any(feature = "acme", feature = "kms"))]
mod web;

pub use app::App;
pub use builder::{Builder, SIMULATE_VARIABLE};
pub use client::Client;
pub use egress::{Connection, Egress, EgressError};
pub use error::Error;
#[cfg(feature = "sync")]
pub use fleet::{SharedState, Snapshot, StateError, Written};
pub use limits::Limits;
pub use logs::log_writer;
pub use prepare::prepare;
pub use readiness::Readiness;
pub use server::{Entrance, Server};
pub use start::Runtime;
pub use vestibule_manifest::Manifest;
pub use vestibule_transport::{Address, WriteCap};

/// Starts describing a runtime. By default it serves attested TLS on port 8443 of a real enclave.
pub fn builder() -> Builder {
    Builder::default()
}
