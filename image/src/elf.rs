//! Just enough of ELF to tell what a program needs in order to start.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::Arch;
use crate::content::Content;
use crate::error::Result;

const MAGIC: &[u8] = b"\x7fELF";
/// 64 bits, little-endian.
const CLASS_AND_ORDER: &[u8] = &[2, 1];
const SEGMENT_LEN: usize = 56;
const DYNAMIC_ENTRY_LEN: usize = 16;
/// Of the segment table, and of the dynamic segment.
const MAX_TABLE_LEN: u64 = 64 * 1024;
const MAX_NAME_LEN: u64 = 4096;

const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_INTERP: u64 = 3;
const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;

/// What a file turned out to be.
#[derive(Debug)]
pub(crate) enum Elf {
    No,
    /// For another processor.
    Foreign,
    Truncated,
    Native {
        loader: Option<PathBuf>,
        libraries: Vec<PathBuf>,
    },
}

struct Segment {
    kind: u64,
    offset: u64,
    address: u64,
    len: u64,
}

impl Elf {
    pub(crate) fn read(file: &Content, arch: Arch) -> Result<Self> {
        let header = file.read_at(0, 64)?;
        let Some(rest) = header.strip_prefix(MAGIC) else { return Ok(Self::No) };
        if header.len() < 64 {
            return Ok(Self::Truncated);
        }
        if !rest.starts_with(CLASS_AND_ORDER) || number(&header[18..20]) != arch.elf_machine() {
            return Ok(Self::Foreign);
        }
        let table_len = number(&header[56..58]) * SEGMENT_LEN as u64;
        let Some(table) = file.slice(number(&header[32..40]), table_len) else {
            return Ok(Self::Truncated);
        };
        let table = table.read_at(0, MAX_TABLE_LEN)?;
        let segments: Vec<_> = table.chunks_exact(SEGMENT_LEN).map(Segment::parse).collect();
        if segments.iter().any(|part| part.len > 0 && file.slice(part.offset, part.len).is_none()) {
            return Ok(Self::Truncated);
        }
        let loader = segments.iter().find(|segment| segment.kind == PT_INTERP);
        let loader = loader.map(|segment| name_at(file, segment.offset)).transpose()?;
        Ok(Self::Native { loader, libraries: libraries(file, &segments)? })
    }
}

impl Segment {
    fn parse(bytes: &[u8]) -> Self {
        let [kind, offset, address, len] =
            [0..4, 8..16, 16..24, 32..40].map(|at| number(&bytes[at]));
        Self { kind, offset, address, len }
    }

    /// Where in the file the byte at `address` comes from.
    fn offset_of(&self, address: u64) -> Option<u64> {
        let into = address.checked_sub(self.address)?;
        (self.kind == PT_LOAD && into < self.len).then(|| self.offset + into)
    }
}

fn libraries(file: &Content, segments: &[Segment]) -> Result<Vec<PathBuf>> {
    let Some(dynamic) = segments.iter().find(|segment| segment.kind == PT_DYNAMIC) else {
        return Ok(Vec::new());
    };
    let table = file.read_at(dynamic.offset, dynamic.len.min(MAX_TABLE_LEN))?;
    let values = |wanted| {
        (table.chunks_exact(DYNAMIC_ENTRY_LEN))
            .map(|entry| (number(&entry[..8]), number(&entry[8..])))
            .take_while(|&(tag, _)| tag != DT_NULL)
            .filter_map(move |(tag, value)| (tag == wanted).then_some(value))
    };
    let offset_of = |address| segments.iter().find_map(|segment| segment.offset_of(address));
    let Some(names) = values(DT_STRTAB).find_map(offset_of) else {
        return Ok(Vec::new());
    };
    values(DT_NEEDED).map(|name| name_at(file, names.saturating_add(name))).collect()
}

fn name_at(file: &Content, offset: u64) -> Result<PathBuf> {
    let bytes = file.read_at(offset, MAX_NAME_LEN)?;
    Ok(OsStr::from_bytes(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into())
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |number, &byte| (number << 8) | u64::from(byte))
}
