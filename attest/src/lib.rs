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
//! | none | the verifier, with no async runtime |
//! | `policy-file` | `Policy::from_file`, for YAML and nitro-cli's JSON |
//! | `client` | `client`: connections that are attested before they are used |
//! | `nsm` | `nsm`: the Nitro Secure Module and its simulator |
//! | `server` | `server`: the enclave's `/attestation` endpoint |
//! | `cli` (default) | the `vestibule-attest` program |

mod batch;
mod binding;
mod cbor;
mod certificate;
mod chain;
#[cfg(feature = "client")]
pub mod client;
mod cose;
pub mod danger;
mod document;
pub mod encoding;
mod hash;
mod memo;
mod nonce;
#[cfg(feature = "nsm")]
pub mod nsm;
mod policy;
#[cfg(any(feature = "client", feature = "server"))]
mod protocol;
mod refusal;
#[cfg(feature = "server")]
pub mod server;
mod statement;
mod timestamp;
mod verified;
mod verifier;

pub use batch::Proof;
pub use binding::TlsBinding;
pub use certificate::{CertificateFault, CertificateSummary};
pub use document::{Document, Malformed};
pub use hash::Sha256;
pub use nonce::{Nonce, NonceError};
#[cfg(feature = "policy-file")]
pub use policy::PolicyFileError;
pub use policy::{PcrSet, Policy, PolicyError, extended_pcr};
pub use refusal::Refusal;
pub use statement::{Purpose, Statement, SyncRole, SyncTerms};
pub use timestamp::Timestamp;
pub use verified::{Assurance, VerifiedDocument};
pub use verifier::{Verifier, Work};

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/guides/verifying.md")]
struct Manual;
