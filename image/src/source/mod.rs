//! Where an image's files come from.

mod compression;
mod directory;
mod layer;
mod oci;
mod pax;
mod tarball;

use std::path::Path;

use serde::Deserialize;

pub(crate) use self::compression::Unpacker;
use crate::Arch;
use crate::content::Content;
use crate::error::{ArchiveFault, Error, ErrorKind, Result};
use crate::progress::Observer;
use crate::tree::Tree;

/// How a container image wants its program started. Docker writes `null` for what is not set.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "an object")]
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

impl ArchiveFault {
    fn within(self, archive: &Content) -> Error {
        Error(ErrorKind::Archive { path: archive.origin.to_path_buf(), fault: self })
    }
}
