//! Why an enclave did not boot.

use std::fmt::Display;
use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("refusing to boot: this is process {0}, and not an enclave's process 1")]
    NotInit(u32),
    #[error("cannot {action}: {cause}")]
    Cannot { action: String, cause: io::Error },
}

pub(crate) trait Context<T> {
    fn cannot(self, action: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Cannot { action: action.to_string(), cause: cause.into() })
    }
}
