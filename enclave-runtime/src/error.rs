//! Why a runtime cannot start.

use std::path::PathBuf;
use std::{fmt, io};

use crate::boxed::BoxError;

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
    /// A step of the start, such as [preparing](crate::prepare()) the enclave, has failed.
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
    /// The lab's platform was asked for outside the lab.
    #[doc(hidden)]
    #[error(transparent)]
    Lab(#[from] vestibule_transport::lab::NotAGuest),
    /// rustls refused the configuration.
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    /// Plain HTTP was asked for on a port that the manifest does not have.
    #[error("cannot serve port {port} as plain HTTP: the manifest's ingress ports are {known:?}")]
    UnknownPlainPort {
        /// The port that was asked for.
        port: u16,
        /// The manifest's ports.
        known: Vec<u16>,
    },
    /// Plain HTTP was asked for on a port to which the manifest gives TLS.
    #[error("cannot serve port {0} as plain HTTP: remove its `tls` block from the manifest first")]
    PlainWithTls(u16),
    /// A port has `protocol: tcp`, and nothing serves it.
    #[error(
        "port {0} has `protocol: tcp`: give it a handler with `.tcp({0}, handler)`, and not `.plain`"
    )]
    NoTcpHandler(u16),
    /// A handler of streams was given for a port that has none.
    #[error(
        "port {0} has a handler from `.tcp`, but no ingress with `protocol: tcp` in the manifest"
    )]
    NotTcp(u16),
    /// A service was given for a port that serves no HTTP.
    #[error("port {0} has a service from `.port`, but no HTTP ingress in the manifest")]
    NotHttp(u16),
    /// The manifest forwards metrics, and the app has none.
    #[error("the manifest has `metrics: {{forward: true}}`: give the runtime some with `.metrics`")]
    NoMetrics,
    /// The environment asks for a simulation, and the app has not agreed to that.
    #[error(
        "VESTIBULE_SIMULATE is set, but this service has not opted in to simulation: call \
         `.simulate_from_env()` on its builder"
    )]
    NotSimulated,
    /// What the parent supplied does not suit the manifest.
    #[error(transparent)]
    Settings(#[from] vestibule_manifest::SettingsError),
    /// The app asked for a setting or a secret that the manifest does not declare.
    #[error("the manifest's `{list}` has no {name}")]
    Undeclared {
        /// `settings` or `secrets`.
        list: &'static str,
        /// What was asked for.
        name: String,
    },
    /// KMS did not open one of the manifest's `secrets`.
    #[error(
        "cannot open the secret {name}, whose encryption context must be \
         secret={name},pcr16={pcr16}: {cause}"
    )]
    Secret {
        /// Its name.
        name: String,
        /// The enclave's PCR16, in hex.
        pcr16: String,
        /// What went wrong with each key.
        cause: String,
    },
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
        cause: BoxError,
    },
    /// Root certificates in the manifest cannot be used.
    #[error("cannot use the certificates in the manifest's `{key}`: {cause}")]
    Roots {
        /// Where they are.
        key: &'static str,
        /// What is wrong with them.
        cause: BoxError,
    },
    /// The manifest asks for a feature that was not compiled.
    #[error(
        "the manifest's `{block}` block needs enclave-runtime's Cargo feature `{feature}`: add \
         `features = [\"{feature}\"]` to that dependency"
    )]
    Feature {
        /// The block.
        block: &'static str,
        /// The feature.
        feature: &'static str,
    },
    /// The policy for key sync's peers cannot be made.
    #[error("cannot make the policy for key sync's peers: {0}")]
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
    App(BoxError),
    /// The workers cannot be started.
    #[error("cannot start the workers: {0}")]
    Workers(#[source] io::Error),
    /// Any other I/O error, such as one that the app's `main` passes on with `?`.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// For `map_err`: names the step that an I/O error came from.
    pub(crate) fn cannot(step: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Prepare { step, cause }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_io_error_of_the_apps_is_not_blamed_on_the_workers() {
        assert_eq!(Error::from(io::Error::other("no index.html")).to_string(), "no index.html");
    }
}
