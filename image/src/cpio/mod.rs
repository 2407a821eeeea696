//! Ramdisks, in the `newc` form of cpio that Linux unpacks.

mod read;
mod write;

pub(crate) use read::{Entry, entries};
pub(crate) use write::Ramdisk;

const HEADER_LEN: usize = 110;
const TRAILER: &[u8] = b"TRAILER!!!";
