//! Why an image cannot be built or measured.

mod eif;
mod rootfs;

use std::io;
use std::path::{Path, PathBuf};

pub(crate) use eif::{Corrupt, SignatureFault};
pub(crate) use rootfs::{ArchiveFault, EntryFault, Unrunnable};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an image cannot be built or measured.
///
/// Names that come from an archive are printed quoted, so that they cannot act on a terminal.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] pub(crate) ErrorKind);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ErrorKind {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{}: {problem}", path.display())]
    Unsuitable { path: PathBuf, problem: String },
    #[error("{}: {fault}", path.display())]
    Archive { path: PathBuf, fault: ArchiveFault },
    #[error("cannot put {path:?} into the image: {fault}")]
    Entry { path: PathBuf, fault: EntryFault },
    #[error("there is no program to start: give one after `--`")]
    NoProgram,
    #[error("cannot pass on {text:?}: {problem}")]
    Unpassable { text: String, problem: &'static str },
    #[error("{program:?} would not start in the enclave: {fault}")]
    Program { program: PathBuf, fault: Unrunnable },
    #[error(
        "the init {} would not start in the enclave: {fault} (a static init needs nothing: \
         build it with `-C target-feature=+crt-static`)",
        init.display()
    )]
    Init { init: PathBuf, fault: Unrunnable },
    #[error(
        "the supervisor {} would not start in the enclave: {fault} (a static one needs nothing: \
         build it with `-C target-feature=+crt-static`)",
        supervisor.display()
    )]
    Supervisor { supervisor: PathBuf, fault: Unrunnable },
    /// The supervisor would refuse the manifest.
    #[error(transparent)]
    Manifest(vestibule_manifest::Error),
    #[error("the supervisor would refuse its options: {0}")]
    SupervisorOptions(String),
    #[error("the manifest's port {port} needs {path:?}, which the enclave would not have")]
    TlsFile { port: u16, path: PathBuf },
    #[error("the archive's USER names {name:?}, which is not in its {table}")]
    UnknownUser { name: String, table: &'static str },
    #[error("cannot sign: {0}")]
    Signing(SignatureFault),
    #[error("{} is refused: {fault}", path.display())]
    Corrupt { path: PathBuf, fault: Corrupt },
}

impl Error {
    /// Whether a file was measured, and is not a whole, consistent image.
    pub fn is_corrupt(&self) -> bool {
        matches!(self.0, ErrorKind::Corrupt { .. })
    }

    /// Whether an output could not be written.
    pub fn is_write(&self) -> bool {
        matches!(self.0, ErrorKind::Write { .. })
    }

    pub(crate) fn read(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self(ErrorKind::Read { path: path.to_owned(), cause })
    }

    /// Makes the error of a failed write to `path`.
    pub fn write(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self(ErrorKind::Write { path: path.to_owned(), cause })
    }

    pub(crate) fn entry(path: &Path) -> impl Fn(EntryFault) -> Self {
        move |fault| Self(ErrorKind::Entry { path: path.to_owned(), fault })
    }

    pub(crate) fn unsuitable(path: &Path, problem: impl Into<String>) -> Self {
        Self(ErrorKind::Unsuitable { path: path.to_owned(), problem: problem.into() })
    }

    pub(crate) fn unpassable(text: &str, problem: &'static str) -> Self {
        Self(ErrorKind::Unpassable { text: text.chars().take(60).collect(), problem })
    }
}
