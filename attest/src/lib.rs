//! Makes and verifies AWS Nitro Enclaves attestation documents.
//!
//! A [`Policy`] says which code is acceptable. A [`Verifier`] holds one, and is the only thing
//! that can make a [`VerifiedDocument`]. It does no I/O and reads no clock: its answer depends
//! on the bytes, the policy and the time that it is given.
//!
//! ```no_run
//! use std::time::SystemTime;
//! use vestibule_attest::{Nonce, PcrSet, Policy, Verifier};
//!
//! # fn ask_the_enclave(_: &Nonce) -> Vec<u8> { Vec::new() }
//! # let pcr0 = "";
//! let verifier = Verifier::new(Policy::new([PcrSet::new().with_hex(0, pcr0)?])?);
//! let nonce = Nonce::random();
//! let document = ask_the_enclave(&nonce);
//! let verified = verifier.verify(&document, &nonce, SystemTime::now())?;
//! println!("{:?}", verified.document().module_id());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! That proves that such an enclave is running, not that it is the peer of any connection.
//! To talk to one, use `client::Connector`, which also checks the connection's TLS key.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | none | the verifier and [`stream`], with no async runtime |
//! | `policy-file` | `Policy::from_file`, for YAML and nitro-cli's JSON |
//! | `json` | `json`: verdicts as the program prints them |
//! | `session` | `session`: an attested TLS session with no I/O, which also builds for WebAssembly |
//! | `client` | `client`: connections that are attested before they are used |
//! | `tunnel` | `client::tunnel`: the same for any program, through a local socket |
//! | `websocket` | With `client`, `Connector::with_websocket` |
//! | `nsm` | `nsm`: the Nitro Secure Module and its simulator |
//! | `server` | `server`: the enclave's `/attestation` endpoint |
//! | `cli` (default) | the `vestibule-attest` program |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "client")]
pub mod client;
mod crypto;
pub mod danger;
mod format;
#[cfg(feature = "json")]
pub mod json;
#[cfg(feature = "nsm")]
pub mod nsm;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "session")]
pub mod session;
pub mod stream;
mod verify;
#[cfg(feature = "websocket")]
#[doc(hidden)]
pub mod websocket;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
pub use format::batch::Proof;
pub use format::binding::TlsBinding;
pub use format::certificate::{CertificateFault, CertificateSummary};
pub use format::document::Document;
pub use format::encoding;
pub use format::hash::{Sha256, extended_pcr};
pub use format::malformed::Malformed;
pub use format::nonce::{Nonce, NonceError};
pub use format::settings::{SETTINGS_PCR, settings_pcr};
pub use format::statement::{Purpose, Statement, SyncRole, SyncTerms};
pub use format::timestamp::Timestamp;
#[cfg(feature = "policy-file")]
pub use verify::policy::PolicyFileError;
pub use verify::policy::{PcrSet, Policy, PolicyError};
pub use verify::refusal::Refusal;
pub use verify::verified::{Assurance, VerifiedDocument};
pub use verify::verifier::{Verifier, Work};

// The crates whose types appear in this API.
#[cfg(feature = "server")]
pub use rcgen;
#[cfg(any(feature = "session", feature = "server"))]
pub use rustls;
#[cfg(any(feature = "client", feature = "server"))]
pub use {bytes, http};
#[cfg(feature = "client")]
pub use {hyper, hyper_util, tokio_rustls};

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/guides/verifying.md")]
struct Manual;
