//! The enclave image format. All numbers are big-endian.
//!
//! A header has a table of up to 32 sections, and a CRC-32 of the rest of the file. Each section
//! then repeats its own size. We write the kernel, its command line, metadata, two ramdisks and
//! perhaps a signature, in that order, as nitro-cli does.

mod header;
mod pcr;
mod read;
mod signature;
mod validity;
mod write;

pub use pcr::{Measurements, Pcr};
pub use read::{Corrupt, measure};
pub use signature::{SignatureFault, Signer};
pub use validity::{OutsideValidity, Validity};
pub(crate) use write::{Parts, write};
