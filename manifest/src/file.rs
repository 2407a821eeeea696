//! Reads whole files up to a limit, since a path that a user gives may be `/dev/zero` or a disk image.
//!
//! Errors name the limit. The caller adds the file's name, and what it is for.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The limit for a key, a certificate chain or an id.
pub const SMALL: u64 = 1 << 20;

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large(limit));
    }
    read_from(file, limit)
}

/// As [`read`], for UTF-8 text.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    String::from_utf8(read(path, limit)?).map_err(|_| {
        io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8")
    })
}

/// As [`read`], for an input that is already open.
pub fn read_from(input: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

fn too_large(limit: u64) -> io::Error {
    let (shift, unit) = match limit.trailing_zeros() {
        30.. => (30, "GiB"),
        20.. => (20, "MiB"),
        10.. => (10, "KiB"),
        _ => (0, "bytes"),
    };
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over {} {unit}", limit >> shift))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_whole_up_to_the_limit_and_refused_past_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "12345").unwrap();
        assert_eq!(read(file.path(), 5).unwrap(), b"12345");
        assert_eq!(read(file.path(), 4).unwrap_err().to_string(), "it is over 4 bytes");
        let endless = read(Path::new("/dev/zero"), 64 << 10);
        assert_eq!(endless.unwrap_err().to_string(), "it is over 64 KiB");
    }
}
