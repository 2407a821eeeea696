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
pub use signature::Signer;
pub(crate) use write::{Sections, write};
