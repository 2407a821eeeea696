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
//! `GET /attestation?nonce=HEX` itself, with a document that binds the nonce and that key, and
//! attests the streams of Vestibule's own clients below HTTP. Every other request goes to the
//! service, with a [`Client`] among its extensions. A port with `protocol: tcp` has
//! [a handler of its own](Builder::tcp).
//!
//! # Features
//!
//! What runs in an enclave has to be audited, so only the first is on by default. A manifest block
//! whose feature is missing stops the start.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum` | axum's `ConnectInfo`, in each request |
//! | `tonic` | tonic's `remote_addr()`, in each request |
//! | `http-proxy` | `Runtime::http_proxy`, through which reqwest and the AWS SDK call out |
//! | `websocket` | Attested streams inside a WebSocket, for an ingress's `browser_origins` |
//! | `kms` | The `kms` module, for the manifest's `kms`, `kms_proxy` and `secrets` |
//! | `sync` | `SharedState`, for the `sync` block |
//! | `acme` | Public certificates, for the `acme` block; implies `sync` |
//! | `compat` | enclaver's `api` block and the `nitriding` block; implies `sync` |
//!
//! # Threads
//!
//! The service runs on the runtime's own workers, each a single-threaded tokio runtime, so that
//! many replies can share one write. A handler that blocks stalls its worker's other clients, and
//! after four seconds the proxy resets them: move such work to `tokio::task::spawn_blocking`.
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(
    not(feature = "__supervisor"),
    allow(dead_code, unreachable_pub, unused_imports, reason = "only some features use them")
)]

mod app;
mod attester;
mod boxed;
mod builder;
mod config;
mod early_link;
mod egress;
mod error;
mod ext;
mod failure;
mod keys;
mod limits;
mod logs;
mod platform;
mod readiness;
mod server;
mod start;
#[cfg(feature = "__supervisor")]
#[doc(hidden)]
pub mod supervisor;

pub use bytes::Bytes;
pub use hyper::body::Incoming;
pub use rustls::Error as TlsError;
pub use vestibule_attest::PolicyError;
pub use vestibule_attest::nsm::{Error as NsmError, Request as DocumentRequest};
pub use vestibule_attest::server::Error as AttestationError;
pub use vestibule_manifest::{self as manifest, Manifest};
pub use vestibule_transport::{
    Address, Error as SocketError, ParseAddressError, WriteCap, WriteCapError,
};

pub use self::app::App;
pub use self::attester::Attester;
pub use self::builder::Builder;
pub use self::egress::{Connection, Egress, EgressError};
pub use self::error::Error;
#[cfg(feature = "sync")]
pub use self::ext::fleet::{SharedState, Snapshot, StateError, Written};
#[cfg(feature = "kms")]
pub use self::ext::kms;
pub use self::limits::Limits;
pub use self::logs::log_writer;
pub use self::platform::SIMULATE_VARIABLE;
pub use self::readiness::Readiness;
pub use self::server::{Client, ClientCertificate, Entrance, Server, Stream};
pub use self::start::Runtime;

/// Starts describing a runtime. By default it serves attested TLS on port 8443 of a real enclave.
///
/// It first [prepares](prepare()) the enclave, so make this call before you make any key.
pub fn builder() -> Builder {
    // The boot tries again, and returns the error.
    let _ = prepare();
    failure::mark_starting();
    Builder::default()
}

/// Makes this enclave fit to make keys: it seeds the kernel from the Nitro Secure Module, brings up
/// loopback, and keeps the clock right from now on. A panic after it reaches the parent.
///
/// [`builder`] calls it. Call it yourself, first in `main`, if anything comes before that. Later
/// calls do nothing, and so does a call on a machine that is no enclave.
///
/// ```
/// enclave_runtime::prepare()?;
/// # Ok::<(), enclave_runtime::Error>(())
/// ```
pub fn prepare() -> Result<(), Error> {
    failure::watch_unconfigured();
    if platform::is_enclave() { platform::prepare_enclave() } else { Ok(()) }
}
