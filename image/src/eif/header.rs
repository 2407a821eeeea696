//! The file's header, and each section's.

use std::ops::RangeInclusive;

use crate::Arch;
use crate::error::Corrupt;

pub(super) const MAGIC: &[u8] = b".eif";
pub(super) const HEADER_LEN: usize = 548;
/// The CRC is the header's last field, and the only bytes that it does not cover.
pub(super) const CRC_OFFSET: usize = HEADER_LEN - 4;
pub(super) const SECTION_HEADER_LEN: usize = 12;

const VERSION: u16 = 4;
const READABLE_VERSIONS: RangeInclusive<u64> = 2..=4;
const MAX_SECTIONS: usize = 32;
const COUNT_OFFSET: usize = 0x1a;
const OFFSETS_OFFSET: usize = 0x1c;
const SIZES_OFFSET: usize = 0x11c;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Section {
    Kernel = 1,
    Cmdline = 2,
    Ramdisk = 3,
    Signature = 4,
    Metadata = 5,
}

/// A header whose sections follow one another with no gap and no overlap.
pub(super) struct Header {
    pub(super) needs_metadata: bool,
    pub(super) sizes: Vec<u64>,
    pub(super) file_len: u64,
    pub(super) crc: u64,
}

impl Header {
    /// AWS's tools walk the sections in order, and a loader may go by the table. If the two could
    /// disagree, what is measured here might not be what boots.
    pub(super) fn parse(bytes: &[u8; HEADER_LEN]) -> Result<Self, Corrupt> {
        let field = |offset: usize, len: usize| number(&bytes[offset..offset + len]);
        let version = field(4, 2);
        let count = field(COUNT_OFFSET, 2);
        if !READABLE_VERSIONS.contains(&version) {
            return Err(Corrupt::Version(version));
        }
        let sections = usize::try_from(count).ok().filter(|n| (2..=MAX_SECTIONS).contains(n));
        let mut sizes = Vec::new();
        let mut expected = HEADER_LEN as u64;
        for index in 0..sections.ok_or(Corrupt::SectionCount(count))? {
            let actual = field(OFFSETS_OFFSET + 8 * index, 8);
            if actual != expected {
                return Err(Corrupt::Misplaced { index, expected, actual });
            }
            let size = field(SIZES_OFFSET + 8 * index, 8);
            expected = expected.saturating_add(size).saturating_add(SECTION_HEADER_LEN as u64);
            sizes.push(size);
        }
        let needs_metadata = version >= 4;
        Ok(Self { needs_metadata, sizes, file_len: expected, crc: field(CRC_OFFSET, 4) })
    }
}

/// A header up to its CRC.
pub(super) fn encode(arch: Arch, sizes: &[u64]) -> [u8; CRC_OFFSET] {
    let count = u16::try_from(sizes.len()).expect("we write at most six sections");
    let mut header = [0; CRC_OFFSET];
    let mut put = |at: usize, bytes: &[u8]| header[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, MAGIC);
    put(4, &VERSION.to_be_bytes());
    put(6, &u16::from(arch == Arch::Aarch64).to_be_bytes());
    // Memory and CPUs, which nothing reads. These are the values that AWS's builder writes.
    put(8, &(1_u64 << 30).to_be_bytes());
    put(16, &2_u64.to_be_bytes());
    put(COUNT_OFFSET, &count.to_be_bytes());
    let mut offset = HEADER_LEN as u64;
    for (index, size) in sizes.iter().enumerate() {
        put(OFFSETS_OFFSET + 8 * index, &offset.to_be_bytes());
        put(SIZES_OFFSET + 8 * index, &size.to_be_bytes());
        offset += SECTION_HEADER_LEN as u64 + size;
    }
    header
}

impl Section {
    const ALL: [Self; 5] =
        [Self::Kernel, Self::Cmdline, Self::Ramdisk, Self::Signature, Self::Metadata];

    pub(super) fn encode(self, size: u64) -> Vec<u8> {
        [&(self as u16).to_be_bytes()[..], &[0; 2], &size.to_be_bytes()].concat()
    }

    /// Reads the header of section `index`, to which the table gives `listed` bytes.
    pub(super) fn parse(
        bytes: &[u8; SECTION_HEADER_LEN],
        index: usize,
        listed: u64,
    ) -> Result<Self, Corrupt> {
        let kind = number(&bytes[..2]);
        let own = number(&bytes[4..]);
        if own != listed {
            return Err(Corrupt::SizesDisagree { index, listed, own });
        }
        let section = Self::ALL.into_iter().find(|&section| section as u64 == kind);
        section.ok_or(Corrupt::SectionType { index, kind })
    }
}

fn number(big_endian: &[u8]) -> u64 {
    big_endian.iter().fold(0, |number, &byte| (number << 8) | u64::from(byte))
}
