//! Errors are only ever printed, so each is a message that names the step which failed.

use std::fmt::Display;

pub(crate) use enclave_runtime::supervisor::BoxError;

/// For `map_err`.
pub(crate) fn cannot<E: Display>(action: impl Display) -> impl FnOnce(E) -> BoxError {
    move |cause| format!("cannot {action}: {cause}").into()
}
