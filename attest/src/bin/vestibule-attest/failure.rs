use std::fmt::Display;

use http::StatusCode;
use vestibule_attest::{Refusal, client};

/// Why a command did not end in "yes".
pub(crate) enum Failure {
    /// The document was checked, and is not acceptable.
    Refused(Refusal),
    /// Something went wrong while running.
    Failed(String),
    /// As `Failed`, but the result is already on standard output.
    FailedAfterOutput(String),
    /// The arguments, or a file that they name, cannot be used.
    Unusable(String),
}

impl Failure {
    pub(crate) fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub(crate) fn unusable(cause: impl Display) -> Self {
        Self::Unusable(cause.to_string())
    }

    pub(crate) fn hint(&self) -> Option<&'static str> {
        match self {
            Self::Refused(Refusal::Stale { .. }) => Some("for a stored document, use --archived"),
            Self::Refused(Refusal::Debug) => Some("for development only, use --allow-debug"),
            Self::Refused(Refusal::Root { .. }) => Some(
                "a simulated enclave needs its own folder's policy.yaml, and --allow-simulated",
            ),
            _ => None,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Refused(refusal) => Self::Refused(refusal),
            client::Error::Uri { .. } => Self::unusable(error),
            client::Error::Status { status: StatusCode::NOT_FOUND, .. } => Self::failed(format!(
                "{error} (--nitriding is needed for nitriding, and only for it)"
            )),
            _ => Self::failed(error),
        }
    }
}
