//! Listing a tar archive without reading its files.
//!
//! The tar crate decodes single headers only. Its own walk splits PAX records at line breaks, so
//! an extended attribute could change a member's name or owner; its raw walk ignores a PAX size.

use std::ffi::OsStr;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use tar::{EntryType, Header};

use super::pax::Pax;
use crate::content::{self, Content, Reader};
use crate::error::{ArchiveFault, EntryFault, Error, Result};
use crate::tree::{Kind, Node};

const BLOCK_LEN: u64 = 512;
/// Of a long name, or of one member's PAX records, which are read into memory.
const MAX_EXTENSION_LEN: u64 = 1 << 20;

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
    let mut tar = TarReader { archive, reader: archive.open()?, position: 0 };
    while let Some((header, extensions)) = tar.next_member().map_err(not_tar)? {
        let (path, member) = tar.member(&header, &extensions).map_err(not_tar)?;
        let member = member.map_err(Error::entry(&path))?;
        visit(path, member)?;
    }
    Ok(())
}

struct TarReader<'a> {
    archive: &'a Content,
    reader: Box<dyn Reader>,
    position: u64,
}

/// The data of the entries that come before a member and describe it.
#[derive(Default, PartialEq)]
struct Extensions {
    pax: Option<Vec<u8>>,
    long_name: Option<Vec<u8>>,
    long_link: Option<Vec<u8>>,
}

impl TarReader<'_> {
    fn next_member(&mut self) -> io::Result<Option<(Header, Extensions)>> {
        let mut extensions = Extensions::default();
        while let Some(header) = self.header()? {
            let slot = match header.entry_type() {
                EntryType::XHeader => &mut extensions.pax,
                EntryType::GNULongName => &mut extensions.long_name,
                EntryType::GNULongLink => &mut extensions.long_link,
                EntryType::XGlobalHeader if extensions != Extensions::default() => break,
                EntryType::XGlobalHeader => {
                    self.skip(header.entry_size()?)?;
                    continue;
                }
                _ => return Ok(Some((header, extensions))),
            };
            let len = header.entry_size()?;
            if len > MAX_EXTENSION_LEN {
                return Err(io::Error::other("a header is over 1 MiB"));
            }
            let mut data = vec![0; content::index(len)];
            self.read(&mut data)?;
            if slot.replace(data).is_some() {
                return Err(io::Error::other("a member has two extended headers of one kind"));
            }
        }
        match extensions == Extensions::default() {
            true => Ok(None),
            false => Err(io::Error::other("an extended header has no member")),
        }
    }

    /// Makes sense of a member's headers, and steps over its data.
    fn member(
        &mut self,
        header: &Header,
        extensions: &Extensions,
    ) -> io::Result<(PathBuf, Result<Member, EntryFault>)> {
        let pax = Pax::parse(extensions.pax.as_deref().unwrap_or_default())?;
        let path = name(pax.path, extensions.long_name.as_deref(), &header.path_bytes())?;
        let target = header.link_name_bytes().unwrap_or_default();
        let target = name(pax.link_path, extensions.long_link.as_deref(), &target)?;
        let device = || -> io::Result<_> {
            Ok((header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0)))
        };
        let fields = header.as_old();
        // As in Docker, only a file has data, whatever size the others state.
        let kind = match header.entry_type() {
            // Such a file's stored bytes are a map of its holes, and not its content.
            kind if pax.is_sparse || kind == EntryType::GNUSparse => {
                return Ok((path, Err(EntryFault::Unsupported("stored as a sparse file"))));
            }
            // Before POSIX, only the slash marked a directory.
            _ if fields.linkflag == [0] && path.as_os_str().as_bytes().ends_with(b"/") => {
                Kind::Directory
            }
            EntryType::Regular | EntryType::Continuous => {
                Kind::File(self.skip(pax.size.map_or_else(|| header.entry_size(), Ok)?)?)
            }
            EntryType::Link => return Ok((path, Ok(Member::HardLink(target)))),
            EntryType::Symlink => Kind::Symlink(target),
            EntryType::Directory => Kind::Directory,
            EntryType::Char => device().map(|(major, minor)| Kind::CharDevice { major, minor })?,
            EntryType::Block => {
                device().map(|(major, minor)| Kind::BlockDevice { major, minor })?
            }
            EntryType::Fifo => Kind::Fifo,
            _ => return Ok((path, Err(EntryFault::Unsupported("of an unknown type")))),
        };
        let uid = owner(pax.uid.map_or_else(|| header.uid(), Ok), fields.uid)?;
        let gid = owner(pax.gid.map_or_else(|| header.gid(), Ok), fields.gid)?;
        let node = Node { kind, permissions: header.mode()? & 0o7777, uid, gid };
        Ok((path, Ok(Member::Node(node))))
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        if self.position >= self.archive.len() {
            return Ok(None);
        }
        let mut header = Header::new_old();
        self.read(header.as_mut_bytes())?;
        if header.as_bytes().iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        // The sum takes its own field as spaces. Some old writers added signed bytes.
        let bytes = header.as_bytes();
        let bytes = bytes[..148].iter().chain(&[b' '; 8]).chain(&bytes[156..]);
        let unsigned: i64 = bytes.clone().map(|&byte| i64::from(byte)).sum();
        let signed: i64 = bytes.map(|&byte| i64::from(i8::from_ne_bytes([byte]))).sum();
        match [unsigned, signed].contains(&header.cksum()?.into()) {
            true => Ok(Some(header)),
            false => Err(io::Error::other("a header's checksum is wrong")),
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.reader.seek(SeekFrom::Start(self.position))?;
        self.skip(buffer.len() as u64)?;
        self.reader.read_exact(buffer)
    }

    /// Steps over `len` bytes, which it returns, and their padding.
    fn skip(&mut self, len: u64) -> io::Result<Content> {
        let data = self.archive.slice(self.position, len);
        let data = data.ok_or_else(|| io::Error::other("it is cut short"))?;
        self.position += len.next_multiple_of(BLOCK_LEN);
        Ok(data)
    }
}

fn name(pax: Option<&[u8]>, long: Option<&[u8]>, short: &[u8]) -> io::Result<PathBuf> {
    let long = long.and_then(|name| name.split(|&byte| byte == 0).next());
    match (pax, long) {
        // GNU tar would take the one, and Docker the other.
        (Some(pax), Some(long)) if pax != long => Err(io::Error::other("a member has two names")),
        _ => Ok(OsStr::from_bytes(pax.or(long).unwrap_or(short)).into()),
    }
}

fn owner(value: io::Result<u64>, field: [u8; 8]) -> io::Result<u32> {
    match value {
        // Some writers leave a field empty for zero.
        Err(_) if field == [0; 8] => Ok(0),
        value => u32::try_from(value?).map_err(|_| io::Error::other("an owner is over 32 bits")),
    }
}
