//! Why a command did not succeed.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The measurement ran, or tried to, and the server failed.
    #[error("{0}")]
    Failed(String),
    /// The arguments, a file or this machine do not allow the measurement.
    #[error("{0}")]
    Unusable(String),
    /// The gate could not tell.
    #[error("{0}")]
    Inconclusive(String),
}

impl Error {
    pub(crate) fn unusable(cause: impl Display) -> Self {
        Self::Unusable(cause.to_string())
    }
}

/// Turns a failed step of the set-up into an [`Error::Unusable`] that names the step.
pub(crate) trait Context<T> {
    fn cannot(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Unusable(format!("cannot {step}: {cause}")))
    }
}
