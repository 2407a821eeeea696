//! Files, and standard input under the name `-`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::encoding::MAX_INPUT_LEN;
use vestibule_manifest::file;

use super::failure::Failure;

/// Reads all of a file, which may have at most `limit` bytes.
pub(super) fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    open(path).and_then(|input| file::read_from(input, limit)).map_err(unreadable(path))
}

/// Stops one byte past a document's limit, so that the decoder refuses it as it does any other
/// malformed document.
pub(super) fn read_document(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let limit = MAX_INPUT_LEN as u64 + 1;
    let read = open(path).and_then(|input| input.take(limit).read_to_end(&mut bytes));
    read.map_err(unreadable(path))?;
    Ok(bytes)
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::unusable(format!("cannot read {}: {error}", path.display()))
}
