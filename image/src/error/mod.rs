//! Why an image cannot be built or measured.

mod eif;
mod rootfs;

use std::io;
use std::path::{Path, PathBuf};

pub use eif::{Corrupt, SignatureFault};
pub use rootfs::{ArchiveFault, EntryFault, Unrunnable};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an image cannot be built or measured.
///
/// Names that come from an archive are printed quoted, so that they cannot act on a terminal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An input cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The input.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The image, or a temporary file beside it, cannot be written.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The file or its folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file is not what it was given as.
    #[error("{}: {problem}", path.display())]
    Unsuitable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The OCI or `docker save` archive is unusable.
    #[error("{}: {fault}", path.display())]
    Archive {
        /// The archive.
        path: PathBuf,
        /// What is wrong with it.
        fault: ArchiveFault,
    },
    /// A file cannot be put into the image.
    #[error("cannot put {path:?} into the image: {fault}")]
    Entry {
        /// Its name there.
        path: PathBuf,
        /// Why not.
        fault: EntryFault,
    },
    /// Neither the recipe nor the archive names a program.
    #[error("there is no program to start: give one after `--`")]
    NoProgram,
    /// An argument, a variable or the kernel's command line cannot be passed on.
    #[error("cannot pass on {text:?}: {problem}")]
    Unpassable {
        /// Its start.
        text: String,
        /// Why not.
        problem: &'static str,
    },
    /// The enclave would stop as soon as it had booted.
    #[error("{program:?} would not start in the enclave: {fault}")]
    Program {
        /// The program.
        program: PathBuf,
        /// Why not.
        fault: Unrunnable,
    },
    /// The image would not boot.
    #[error(
        "the init {} would not start in the enclave: {fault} (a static init needs nothing: \
         build it with `-C target-feature=+crt-static`)",
        init.display()
    )]
    Init {
        /// The init.
        init: PathBuf,
        /// Why not.
        fault: Unrunnable,
    },
    /// The supervisor would not start.
    #[error(
        "the supervisor {} would not start in the enclave: {fault} (a static one needs nothing: \
         build it with `-C target-feature=+crt-static`)",
        supervisor.display()
    )]
    Supervisor {
        /// The supervisor.
        supervisor: PathBuf,
        /// Why not.
        fault: Unrunnable,
    },
    /// The supervisor would refuse the manifest.
    #[error(transparent)]
    Manifest(#[from] vestibule_manifest::Error),
    /// The supervisor would lack the key or the certificate of an ingress.
    #[error("the manifest's port {port} needs {path:?}, which the enclave would not have")]
    TlsFile {
        /// The ingress.
        port: u16,
        /// Where the supervisor would look.
        path: PathBuf,
    },
    /// The archive's USER has a name that the image does not define.
    #[error("the archive's USER names {name:?}, which is not in its {table}")]
    UnknownUser {
        /// A user or a group.
        name: String,
        /// `/etc/passwd` or `/etc/group`.
        table: &'static str,
    },
    /// The key and the certificate cannot sign.
    #[error("cannot sign: {0}")]
    Signing(#[from] SignatureFault),
    /// The file is not a whole, consistent image.
    #[error("{} is refused: {fault}", path.display())]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        fault: Corrupt,
    },
}

impl Error {
    pub(crate) fn read(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    pub(crate) fn write(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }

    pub(crate) fn entry(path: &Path) -> impl Fn(EntryFault) -> Self {
        move |fault| Self::Entry { path: path.to_owned(), fault }
    }

    pub(crate) fn unsuitable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unsuitable { path: path.to_owned(), problem: problem.into() }
    }

    pub(crate) fn unpassable(text: &str, problem: &'static str) -> Self {
        Self::Unpassable { text: text.chars().take(60).collect(), problem }
    }
}
