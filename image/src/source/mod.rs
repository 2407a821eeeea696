//! Where an image's files come from.

mod compression;
mod directory;
mod layer;
mod oci;
mod pax;
mod tarball;

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::Arch;
use crate::content::Content;
use crate::error::{Error, Result};
use crate::progress::Observer;
use crate::tree::Tree;

/// How a container image wants its program started. Docker writes `null` for what is not set.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Config {
    pub(crate) entrypoint: Option<Vec<String>>,
    pub(crate) cmd: Option<Vec<String>>,
    pub(crate) env: Option<Vec<String>>,
    pub(crate) working_dir: Option<String>,
    pub(crate) user: Option<String>,
}

impl Config {
    /// WORKDIR, unless it is the root.
    pub(crate) fn other_directory(&self) -> Option<&str> {
        self.working_dir.as_deref().filter(|directory| !["", "/"].contains(directory))
    }

    /// USER, unless it is root.
    pub(crate) fn other_user(&self) -> Option<&str> {
        self.user.as_deref().filter(|user| !["", "0", "0:0", "root", "root:root"].contains(user))
    }
}

/// Reads a directory or an archive. Compressed layers are unpacked into nameless files in `scratch`.
pub(crate) fn read(
    rootfs: &Path,
    arch: Arch,
    scratch: &Path,
    observer: Observer<'_>,
) -> Result<(Tree, Config)> {
    match rootfs.is_dir() {
        true => Ok((directory::read(rootfs)?, Config::default())),
        false => oci::read(&Content::of_file(rootfs)?, arch, scratch, observer),
    }
}

/// What is wrong with an archive.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ArchiveFault {
    /// It, or a layer, cannot be read as tar, for this reason.
    #[error("it or a layer is not a whole tar archive: {0:?}")]
    Tar(String),
    /// It, or a layer, cannot be decompressed, for this reason.
    #[error("it or a layer cannot be decompressed: {0}")]
    Compression(String),
    /// It is a tar archive of something else.
    #[error(
        "it has neither index.json nor manifest.json, so it is not an OCI or `docker save` \
         archive; give a plain file system as a directory"
    )]
    NotAnImage,
    /// It refers to this member, and lacks it.
    #[error("its member {0:?} is missing")]
    Missing(PathBuf),
    /// This member is not the JSON that it should be, for this reason.
    #[error("its member {0:?} is malformed: {1}")]
    Malformed(PathBuf, String),
    /// A member is not what its digest says.
    #[error("its member {member:?} is damaged: the digest is {actual}, not {expected:?}")]
    Digest {
        /// The member.
        member: PathBuf,
        /// What the archive says.
        expected: String,
        /// What the bytes say.
        actual: String,
    },
    /// It has this many images for this processor.
    #[error("it holds {0} images for Linux on {1}, and must hold exactly one")]
    ImageCount(usize, Arch),
    /// It is past this limit.
    #[error("it has more than {0}")]
    Limit(&'static str),
}

impl ArchiveFault {
    fn within(self, archive: &Content) -> Error {
        Error::Archive { path: archive.origin().to_owned(), fault: self }
    }
}
