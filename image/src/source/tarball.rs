//! Listing a tar archive without reading its files.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use tar::EntryType;

use super::ArchiveFault;
use crate::content::Content;
use crate::error::{Error, Result};
use crate::tree::{EntryFault, Kind, Node};

/// The tar crate reads a member's long name and PAX records into memory, whatever their size.
const MAX_HEADER_BYTES: usize = 1 << 20;

pub(super) enum Member {
    Node(Node),
    HardLink(PathBuf),
}

/// Calls `visit` with each member and its name, in order.
pub(super) fn list(
    archive: &Content,
    mut visit: impl FnMut(PathBuf, Member) -> Result<()>,
) -> Result<()> {
    let not_tar = |cause: io::Error| {
        ArchiveFault::Tar(cause.to_string().chars().take(100).collect()).within(archive)
    };
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut tar = tar::Archive::new(Rationed { inner: archive.open()?, allowance: &allowance });
    for entry in tar.entries_with_seek().map_err(not_tar)? {
        let mut entry = entry.map_err(not_tar)?;
        allowance.set(MAX_HEADER_BYTES);
        if entry.header().entry_type() == EntryType::XGlobalHeader {
            continue;
        }
        let path = entry.path().map_err(not_tar)?.into_owned();
        let member = member(&mut entry, archive).map_err(not_tar)?;
        let member = member.map_err(Error::entry(&path))?;
        visit(path, member)?;
    }
    Ok(())
}

fn member(
    entry: &mut tar::Entry<'_, impl Read>,
    archive: &Content,
) -> io::Result<Result<Member, EntryFault>> {
    // Such a file's stored bytes are a map of its holes, and not its content.
    let is_sparse = (entry.pax_extensions()?.into_iter().flatten().flatten())
        .any(|record| record.key_bytes().starts_with(b"GNU.sparse."));
    let header = entry.header();
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    let device = || -> io::Result<_> {
        Ok((header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0)))
    };
    let kind = match header.entry_type() {
        kind if is_sparse || kind == EntryType::GNUSparse => {
            return Ok(Err(EntryFault::Unsupported("stored as a sparse file")));
        }
        EntryType::Regular | EntryType::Continuous => {
            let content = archive.slice(entry.raw_file_position(), entry.size());
            Kind::File(content.ok_or_else(|| io::Error::other("it is cut short"))?)
        }
        EntryType::Link => return Ok(Ok(Member::HardLink(target))),
        EntryType::Symlink => Kind::Symlink(target),
        EntryType::Directory => Kind::Directory,
        EntryType::Char => device().map(|(major, minor)| Kind::CharDevice { major, minor })?,
        EntryType::Block => device().map(|(major, minor)| Kind::BlockDevice { major, minor })?,
        EntryType::Fifo => Kind::Fifo,
        _ => return Ok(Err(EntryFault::Unsupported("of an unknown type"))),
    };
    // Some writers leave a field empty for zero.
    let id = |field: &[u8; 8], value: io::Result<u64>| match value {
        Err(_) if field == &[0; 8] => Ok(0),
        value => u32::try_from(value?).map_err(|_| io::Error::other("an owner is over 32 bits")),
    };
    let (uid, gid) =
        (id(&header.as_old().uid, header.uid())?, id(&header.as_old().gid, header.gid())?);
    Ok(Ok(Member::Node(Node { kind, permissions: header.mode()? & 0o7777, uid, gid })))
}

/// Fails once it has read its allowance. Seeking is free.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<usize>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is over 1 MiB"))?);
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
