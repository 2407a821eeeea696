//! Reading a ramdisk. Files' bytes stay where they are.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::{HEADER_LEN, TRAILER};
use crate::content::Content;
use crate::error::{Error, Result};
use crate::tree::{Kind, Node};

/// Linux's `PATH_MAX`, for a name and for a link's target.
const MAX_NAME_LEN: u64 = 4096;

pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) node: Node,
    /// Set for a file with several names, of which only one carries the bytes.
    pub(crate) shared_inode: Option<u32>,
}

/// Gives `visit` each entry up to the trailer.
pub(crate) fn entries(ramdisk: &Content, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    let mut offset = 0;
    loop {
        let damaged =
            || Error::unsuitable(&ramdisk.origin, format!("a ramdisk is no cpio at byte {offset}"));
        let header = ramdisk.read_at(offset, HEADER_LEN as u64)?;
        let [inode, mode, uid, gid, links, _, len, _, _, major, minor, name_len, _] =
            fields(&header).ok_or_else(damaged)?;
        let text = |at, len| {
            let part =
                ramdisk.slice(at, len).filter(|_| len <= MAX_NAME_LEN).ok_or_else(damaged)?;
            let mut bytes = part.read_at(0, len)?;
            bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
            Ok::<_, Error>(PathBuf::from(OsString::from_vec(bytes)))
        };
        let name_at = offset + HEADER_LEN as u64;
        let path = text(name_at, name_len.into())?;
        if path.as_os_str().as_encoded_bytes() == TRAILER {
            return Ok(());
        }
        let body_at = (name_at + u64::from(name_len)).next_multiple_of(4);
        let kind = match mode >> 12 {
            0o01 => Some(Kind::Fifo),
            0o02 => Some(Kind::CharDevice { major, minor }),
            0o04 => Some(Kind::Directory),
            0o06 => Some(Kind::BlockDevice { major, minor }),
            0o10 => Some(Kind::File(ramdisk.slice(body_at, len.into()).ok_or_else(damaged)?)),
            0o12 => Some(Kind::Symlink(text(body_at, len.into())?)),
            // A socket, which nothing listens on.
            _ => None,
        };
        if let Some(kind) = kind {
            let node = Node { kind, permissions: mode & 0o7777, uid, gid };
            let shared_inode = (links > 1 && node.file().is_some()).then_some(inode);
            visit(Entry { path, node, shared_inode })?;
        }
        offset = (body_at + u64::from(len)).next_multiple_of(4);
    }
}

fn fields(header: &[u8]) -> Option<[u32; 13]> {
    let digits = header.strip_prefix(b"070701").or(header.strip_prefix(b"070702"))?;
    let number = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    digits.chunks_exact(8).map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}
