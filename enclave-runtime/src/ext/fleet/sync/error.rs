//! Why an exchange with a peer has failed.

use std::io;
use std::time::Duration;

use vestibule_attest::Refusal;

use crate::ext::fleet::ledger::OtherLineage;

#[derive(Debug, thiserror::Error)]
pub(super) enum SyncError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the exchange timed out after {0:?}")]
    TimedOut(Duration),
    #[error("the peer is being sent the state already")]
    Busy,
    #[error("the peer ended the exchange; its own log may say why")]
    Withheld,
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(
        "{0}: the peer's parent has another IAM role. Give every parent the same one, or add \
         `role: any` to `sync`, which admits a stranger's enclave too"
    )]
    OtherRole(Refusal),
    #[error(
        "the peer's document is of another exchange: one was altered, or the manifests' names differ"
    )]
    Altered,
    #[error("secrets do not pass from version {from} down to version {to}")]
    Downgrade { from: u32, to: u32 },
    #[error(transparent)]
    Lineage(#[from] OtherLineage),
    #[error(transparent)]
    Nsm(#[from] vestibule_attest::server::Error),
    #[error("HPKE failed: {0}")]
    Hpke(#[from] rustls::Error),
}
