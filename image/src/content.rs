//! Bytes that stay where they are until they are needed.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use crate::error::{Error, Result};

pub(crate) const CHUNK_LEN: usize = 256 * 1024;
/// Of a key, a certificate or a command line.
pub(crate) const MAX_TEXT_LEN: u64 = 64 * 1024;

/// Takes a stream, piece by piece.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A file, a part of one, or a few bytes of our own.
#[derive(Clone, Debug)]
pub(crate) struct Content {
    /// The file that an error names.
    pub(crate) origin: Rc<Path>,
    store: Store,
    start: u64,
    len: u64,
}

#[derive(Clone, Debug)]
enum Store {
    Memory(Rc<[u8]>),
    /// Opened when it is read, since a tree has more files than a process has descriptors.
    Origin {
        file_len: u64,
    },
    Open(Rc<File>),
}

pub(crate) trait Reader: Read + Seek {}
impl<T: Read + Seek> Reader for T {}

impl Content {
    pub(crate) fn of_file(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(Error::read(path))?;
        if !metadata.is_file() {
            return Err(Error::unsuitable(path, "it is not a regular file"));
        }
        let len = metadata.len();
        Ok(Self { origin: path.into(), store: Store::Origin { file_len: len }, start: 0, len })
    }

    pub(crate) fn of_bytes(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let origin = Path::new("").into();
        Self { origin, store: Store::Memory(bytes.into()), start: 0, len: bytes.len() as u64 }
    }

    /// The `len` bytes of `file`, which were derived from this content.
    pub(crate) fn derived(&self, file: File, len: u64) -> Self {
        Self { origin: self.origin.clone(), store: Store::Open(file.into()), start: 0, len }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// A part, unless it would reach past the end.
    pub(crate) fn slice(&self, offset: u64, len: u64) -> Option<Self> {
        let fits = offset.checked_add(len)? <= self.len;
        fits.then(|| Self { start: self.start + offset, len, ..self.clone() })
    }

    pub(crate) fn open(&self) -> Result<Box<dyn Reader>> {
        let file = match &self.store {
            Store::Memory(bytes) => {
                let part = bytes.iter().skip(index(self.start)).take(index(self.len));
                return Ok(Box::new(Cursor::new(part.copied().collect::<Vec<_>>())));
            }
            &Store::Origin { file_len } => {
                open_unchanged(&self.origin, file_len).map_err(Error::read(&self.origin))?.into()
            }
            Store::Open(file) => file.clone(),
        };
        Ok(Box::new(FileRange { file, start: self.start, len: self.len, position: 0 }))
    }

    /// Up to `limit` bytes from `offset`: fewer at the end, and none past it.
    pub(crate) fn read_at(&self, offset: u64, limit: u64) -> Result<Vec<u8>> {
        let mut reader = self.open()?;
        let mut bytes = Vec::new();
        (reader.seek(SeekFrom::Start(offset)))
            .and_then(|_| reader.take(limit).read_to_end(&mut bytes))
            .map_err(Error::read(&self.origin))?;
        Ok(bytes)
    }

    pub(crate) fn stream(&self, sink: Sink<'_>) -> Result<()> {
        let mut reader = self.open()?;
        let mut buffer = vec![0; index(self.len).min(CHUNK_LEN)];
        loop {
            match reader.read(&mut buffer).map_err(Error::read(&self.origin))? {
                0 => return Ok(()),
                count => sink(&buffer[..count])?,
            }
        }
    }
}

fn open_unchanged(path: &Path, len: u64) -> io::Result<File> {
    let file = File::open(path)?;
    let is_unchanged = file.metadata()?.len() == len;
    is_unchanged.then_some(file).ok_or_else(|| io::Error::other("it changed while it was in use"))
}

/// Reads a small text file, without the byte order mark and the line ends of Windows.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text =
        vestibule_manifest::file::read_text(path, MAX_TEXT_LEN).map_err(Error::read(path))?;
    Ok(unix_text(&text))
}

pub(crate) fn unix_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// A length as a bound for something that is in memory.
pub(crate) fn index(len: u64) -> usize {
    len.try_into().unwrap_or(usize::MAX)
}

/// A part of a file, with a position of its own.
struct FileRange {
    file: Rc<File>,
    start: u64,
    len: u64,
    position: u64,
}

impl Read for FileRange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = index(self.len.saturating_sub(self.position)).min(buffer.len());
        if wanted == 0 {
            return Ok(0);
        }
        match self.file.read_at(&mut buffer[..wanted], self.start + self.position)? {
            0 => Err(io::Error::other("it shrank while it was being read")),
            count => {
                self.position += count as u64;
                Ok(count)
            }
        }
    }
}

impl Seek for FileRange {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.len.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_file_that_grows_or_shrinks_is_not_stored_in_part() {
        for later in ["a", "abc"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, "ab").unwrap();
            let content = Content::of_file(file.path()).unwrap();
            std::fs::write(&file, later).unwrap();
            assert!(matches!(content.stream(&mut |_| Ok(())), Err(Error(ErrorKind::Read { .. }))));
        }
    }
}
