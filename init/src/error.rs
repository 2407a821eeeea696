//! Errors are only ever printed, so each is a message that names the step which failed.

use std::fmt::Display;

pub(crate) use enclave_runtime::supervisor::BoxError;

pub(crate) trait Context<T> {
    fn cannot(self, action: impl Display) -> Result<T, BoxError>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, BoxError> {
        self.map_err(|cause| format!("cannot {action}: {cause}").into())
    }
}
