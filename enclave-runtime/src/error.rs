//! Why a runtime cannot start.

use std::path::PathBuf;
use std::{fmt, io};

/// Why a runtime cannot start.
///
/// `Debug` prints the message too, since that is what `main` shows when it returns an error.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The manifest is unreadable or invalid.
    #[error(transparent)]
    Manifest(#[from] vestibule_manifest::Error),
    /// The Nitro Security Module, or its simulator, cannot be opened.
    #[error(transparent)]
    Nsm(#[from] vestibule_attest::nsm::Error),
    /// The enclave cannot be [prepared](crate::prepare()).
    #[error("cannot {step}: {cause}")]
    Prepare {
        /// What was tried.
        step: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// The attestation endpoint, or a TLS key, cannot be made.
    #[error(transparent)]
    Attestation(#[from] vestibule_attest::server::Error),
    /// A socket cannot be bound.
    #[error(transparent)]
    Socket(#[from] vestibule_transport::Error),
    /// [`Builder::lab`](crate::Builder::lab) was asked for outside the lab.
    #[error(transparent)]
    Lab(#[from] vestibule_transport::lab::NotAGuest),
    /// rustls refused the configuration.
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    /// Plain HTTP was asked for on a port that the manifest does not have.
    #[error("port {port} is to be plain, but the manifest's ingress ports are {known:?}")]
    UnknownPlainPort {
        /// The port that was asked for.
        port: u16,
        /// The manifest's ports.
        known: Vec<u16>,
    },
    /// Plain HTTP was asked for on a port to which the manifest gives TLS.
    #[error("port {0} is to be plain, but the manifest gives it a `tls` block")]
    PlainWithTls(u16),
    /// The manifest gives a port a key from a file.
    #[error(
        "port {0} has its TLS key in a file, which whoever has the image can read, so it cannot \
         be attested: use `self_signed`, or remove the `tls` block"
    )]
    KeyFile(u16),
    /// A supervised program's key or certificate cannot be used.
    #[error("cannot use {path:?} for TLS: {cause}")]
    TlsFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// Root certificates in the manifest cannot be used.
    #[error("cannot use the certificates in the manifest's `{key}`: {cause}")]
    Roots {
        /// Where they are.
        key: &'static str,
        /// What is wrong with them.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The manifest asks for a part that was not compiled.
    #[error("the manifest's `{block}` block needs enclave-runtime's Cargo feature `{feature}`")]
    Feature {
        /// The block.
        block: &'static str,
        /// The feature.
        feature: &'static str,
    },
    /// The policy for key sync's peers cannot be made.
    #[error("cannot say which enclaves are peers: {0}")]
    Peers(#[from] vestibule_attest::PolicyError),
    /// Key sync is to admit enclaves under this one's IAM role, and it has none.
    #[error(
        "key sync admits only enclaves under this one's IAM role, and its parent has none (PCR3 is \
         zero): attach a role to the instance, or add `role: any` to the manifest's `sync` block, \
         which lets anyone who has the image and can reach the port join the fleet"
    )]
    NoRole,
    /// The future given to [`Builder::serve_with`](crate::Builder::serve_with) failed.
    #[error("the app failed to start: {0}")]
    App(Box<dyn std::error::Error + Send + Sync>),
    /// The workers cannot be started.
    #[error("cannot start the workers: {0}")]
    Workers(#[from] io::Error),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
