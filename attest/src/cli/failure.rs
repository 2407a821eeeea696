use std::fmt::{self, Display};

use crate::{Refusal, client, stream};
use http::StatusCode;

/// Why a command did not end in "yes".
pub(super) enum Failure {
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
    pub(super) fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub(super) fn unusable(cause: impl Display) -> Self {
        Self::Unusable(cause.to_string())
    }

    /// The name of the rule, if it is a refusal.
    pub(super) fn rule(&self) -> Option<&'static str> {
        if let Self::Refused(refusal) = self { Some(refusal.rule()) } else { None }
    }

    pub(super) fn hint(&self) -> Option<&'static str> {
        match self {
            Self::Refused(Refusal::Stale { .. }) => Some("for a stored document, use --archived"),
            Self::Refused(Refusal::Debug) => Some("for development only, use --allow-debug"),
            Self::Refused(Refusal::Root { .. }) => Some(
                "a simulated enclave needs its own folder's policy.yaml, and --allow-simulated",
            ),
            Self::Refused(Refusal::Ingress { .. }) => Some(
                "if the ingress that you want is published on another port, give its listen_port \
                 with --ingress",
            ),
            _ => None,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Failed(message) | Self::FailedAfterOutput(message) | Self::Unusable(message) => {
                f.write_str(message)
            }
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
            client::Error::Uri { .. } | client::Error::Settings(_) => Self::unusable(error),
            client::Error::Status { status: StatusCode::NOT_FOUND, .. } => Self::failed(format!(
                "{error} (--nitriding is needed for nitriding, and only for it)"
            )),
            client::Error::Stream(stream::Error::NeedsCertificate { .. }) => {
                Self::failed(format!("{error}: give --cert and --key"))
            }
            client::Error::Stream(stream::Error::NotHttp { .. }) => {
                Self::failed(format!("{error}: use `vestibule-attest tunnel`"))
            }
            _ => Self::failed(error),
        }
    }
}
