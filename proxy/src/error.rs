//! Why the proxy cannot start.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Manifest(#[from] vestibule_manifest::Error),
    #[error(transparent)]
    Socket(#[from] vestibule_transport::Error),
    #[error(
        "no enclave is named: give --cid N (`nitro-cli describe-enclaves` shows it), \
         or --simulate DIR, or --forward"
    )]
    NoEnclave,
    #[error("the manifest has no ingress, so there is nothing to serve")]
    NoIngress,
    #[error("--publish names ingress port {port}, and the manifest has only {known:?}")]
    UnknownIngress { port: u16, known: Vec<u16> },
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}
