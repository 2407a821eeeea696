//! What is wrong with the root file system: its archive, one of its files, or its program.

use std::path::PathBuf;

use crate::Arch;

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

/// Why a file cannot be put into an image.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EntryFault {
    /// Its name has `..` in it.
    #[error("a name with `..` could lead outside the image")]
    Escapes,
    /// Its name, or its link's target, is not one that Linux takes.
    #[error("its name or target is empty, too long or has a zero byte")]
    BadName,
    /// This path should be a directory, and is something else.
    #[error("{0:?} is not a directory")]
    NotDirectory(PathBuf),
    /// The links on the way to it never end.
    #[error("its path has a loop of symbolic links")]
    LinkLoop,
    /// It is a hard link to this path, where no file is.
    #[error("it is a hard link to {0:?}, which is missing or a directory")]
    BadHardLink(PathBuf),
    /// It has this many bytes.
    #[error("it has {0} bytes, and a ramdisk holds only files under 4 GiB")]
    TooLarge(u64),
    /// It is of a kind that images cannot hold.
    #[error("it is {0}")]
    Unsupported(&'static str),
    /// The way to it leads into this folder, which init mounts over.
    #[error("a link leads it into /{0}, where init's mount would hide it")]
    Hidden(&'static str),
    /// It holds the key that signs the image.
    #[error("it holds the signing key, which anyone with the image could then read")]
    SigningKey,
    /// The image is at this limit.
    #[error("an image holds at most {0} {1}")]
    TooMany(usize, &'static str),
}

/// Why a program would not start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unrunnable {
    /// The file that has this role, at this path, is not there.
    #[error("{0} {1:?} is not in the image")]
    Missing(&'static str, PathBuf),
    /// It is in none of these folders.
    #[error("{0:?} is not on the image's PATH, {1:?}")]
    NotOnPath(PathBuf, String),
    /// This file is under a mount point.
    #[error("{0:?} is hidden by a file system that init mounts over it")]
    Hidden(PathBuf),
    /// This file lacks the permission.
    #[error("{0:?} is not executable")]
    NotExecutable(PathBuf),
    /// This file is not for the kernel's processor.
    #[error("{0:?} is not built for {1}, as the kernel is")]
    Foreign(PathBuf, Arch),
    /// This file ends too soon.
    #[error("{0:?} is cut short")]
    Truncated(PathBuf),
    /// This script was saved for Windows.
    #[error("{0:?} has CRLF line ends or a byte order mark, which spoil its `#!` line")]
    WindowsScript(PathBuf),
    /// This script is too far down a chain of interpreters.
    #[error("{0:?} is a script whose interpreters never end in a program")]
    EndlessInterpreters(PathBuf),
}
