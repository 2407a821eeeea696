//! The enclave image format. All numbers are big-endian.
//!
//! A header has a table of up to 32 sections, and a CRC-32 of the rest of the file. Each section
//! then repeats its own size. We write the kernel, its command line, metadata, two ramdisks and
//! perhaps a signature, in that order, as nitro-cli does.

mod header;
mod pcr;
mod read;
mod signature;
mod write;

pub use pcr::Measurements;
pub use read::measure;
pub(crate) use read::read;
pub use signature::Signer;
pub(crate) use write::{Sections, write};

/// The least memory with which nitro-cli launches an image of `len` bytes: four times that, and
/// never under 64 MiB, in pages of 2 MiB.
///
/// ```
/// assert_eq!(vestibule_image::least_memory_mib(10 << 20), 64);
/// assert_eq!(vestibule_image::least_memory_mib((100 << 20) + 1), 402);
/// ```
pub fn least_memory_mib(len: u64) -> u64 {
    len.div_ceil(1 << 18).max(64).next_multiple_of(2)
}
