//! Files, and standard input under the name `-`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use vestibule_attest::encoding::MAX_INPUT_LEN;

use crate::failure::Failure;

/// Reads a document or a certificate. It stops one byte past the limit, which is enough for the
/// decoder to refuse the input.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    read_at_most(path, MAX_INPUT_LEN as u64 + 1)
}

pub(crate) fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => io::stdin().take(limit).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)),
    };
    read.map_err(|error| Failure::unusable(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes)
}
