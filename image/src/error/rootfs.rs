//! What is wrong with the root file system: its archive, one of its files, or its program.

use std::path::PathBuf;

use crate::Arch;

/// What is wrong with an archive.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ArchiveFault {
    #[error("it or a layer is not a whole tar archive: {0:?}")]
    Tar(String),
    #[error("it or a layer cannot be decompressed: {0}")]
    Compression(String),
    #[error(
        "it has neither index.json nor manifest.json, so it is not an OCI or `docker save` \
         archive; give a plain file system as a directory"
    )]
    NotAnImage,
    #[error("its member {0:?} is missing")]
    Missing(PathBuf),
    #[error("its member {0:?} is malformed: {1}")]
    Malformed(PathBuf, String),
    #[error("its member {member:?} is damaged: the digest is {actual}, not {expected:?}")]
    Digest { member: PathBuf, expected: String, actual: String },
    #[error("it holds {0} images for Linux on {1}, and must hold exactly one")]
    ImageCount(usize, Arch),
    #[error("it has more than {0}")]
    Limit(&'static str),
}

/// Why a file cannot be put into an image.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum EntryFault {
    #[error("a name with `..` could lead outside the image")]
    Escapes,
    #[error("its name or target is empty, too long or has a zero byte")]
    BadName,
    #[error("{0:?} is not a directory")]
    NotDirectory(PathBuf),
    #[error("its path has a loop of symbolic links")]
    LinkLoop,
    #[error("it is a hard link to {0:?}, which is missing or a directory")]
    BadHardLink(PathBuf),
    #[error("it has {0} bytes, and a ramdisk holds only files under 4 GiB")]
    TooLarge(u64),
    #[error("it is {0}")]
    Unsupported(&'static str),
    #[error("its path leads through {0}, where init's mount would hide it")]
    Hidden(&'static str),
    #[error("it holds the signing key, which anyone with the image could then read")]
    SigningKey,
    #[error("an image holds at most {0} {1}")]
    TooMany(usize, &'static str),
}

/// Why a program would not start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unrunnable {
    /// The role of the file, and its path.
    #[error("{0} {1:?} is not in the image")]
    Missing(&'static str, PathBuf),
    #[error("{0:?} is not on the image's PATH, {1:?}")]
    NotOnPath(PathBuf, String),
    #[error("{0:?} is hidden by a file system that init mounts over it")]
    Hidden(PathBuf),
    #[error("{0:?} is not executable")]
    NotExecutable(PathBuf),
    /// The user, the right that is lacking, and the file or folder.
    #[error("the user {0} may not {1} {2:?}")]
    Forbidden(u32, &'static str, PathBuf),
    #[error("{0:?} is not built for {1}, as the kernel is")]
    Foreign(PathBuf, Arch),
    #[error("{0:?} is cut short")]
    Truncated(PathBuf),
    #[error("{0:?} has CRLF line ends or a byte order mark, which spoil its `#!` line")]
    WindowsScript(PathBuf),
    #[error("{0:?} is a script whose interpreters never end in a program")]
    EndlessInterpreters(PathBuf),
}
