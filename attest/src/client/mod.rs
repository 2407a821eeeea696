//! Connections that are attested before they are used.
//!
//! [`Connector`] plugs into hyper's client and tonic's `Channel`, and opens streams for any other
//! protocol. It hands over a connection only after a fresh document, fetched on that connection,
//! has matched the policy and the TLS session.
//!
//! ```no_run
//! use http_body_util::Empty;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use vestibule_attest::{Policy, VerifiedDocument, client::Connector};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let connector = Connector::new(Policy::from_file("policy.yaml")?);
//! let client = Client::builder(TokioExecutor::new()).build::<_, Empty<&[u8]>>(connector);
//! let response = client.get("https://enclave.example.com/hello-world".parse()?).await?;
//! let enclave = response.extensions().get::<VerifiedDocument>();
//! # Ok(()) }
//! ```
//!
//! `tunnel` serves clients that take no connector, such as reqwest. [`Challenger`] is for tools
//! that want documents rather than a connection. [`danger`] attests any stream, for clients that
//! bring their own transport or HTTP.

mod carrier;
mod challenge;
mod challenger;
mod connector;
pub mod danger;
mod destination;
mod error;
mod stream;
mod tls;
#[cfg(feature = "tunnel")]
pub mod tunnel;
#[cfg(feature = "websocket")]
mod websocket;

pub use challenge::{Challenge, Mode, Peer, Reply};
pub use challenger::Challenger;
pub use connector::Connector;
pub use error::Error;
pub use stream::AttestedStream;

pub use crate::session::{Identity, IdentityError};
