//! Why a command did not succeed, and the exit status that says so.

use std::fmt::Display;
use std::process::ExitCode;

use crate::console;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The measurement ran, or tried to, and the server let it down.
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

    /// Tells the user, and gives the status to exit with.
    pub(crate) fn report(self) -> ExitCode {
        let (word, status) = match self {
            Self::Failed(_) => ("error", 1),
            Self::Unusable(_) => ("error", 2),
            Self::Inconclusive(_) => ("inconclusive", 3),
        };
        console::note(format_args!("{word}: {self}"));
        ExitCode::from(status)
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
