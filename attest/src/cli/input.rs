//! Files, and standard input under the name `-`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use vestibule_manifest::file;

use super::failure::Failure;

/// Reads all of a file, which may have at most `limit` bytes.
pub(super) fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    let bytes = open(path).and_then(|input| file::read_from(input, limit));
    bytes.map_err(|error| Failure::unusable(format!("cannot read {}: {error}", path.display())))
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}
