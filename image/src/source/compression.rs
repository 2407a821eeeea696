//! Unpacking gzip and zstd into temporary files, so that their members can be read in any order.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};

use crate::content::{CHUNK_LEN, Content, Sink};
use crate::error::{ArchiveFault, Error, Result};
use crate::progress::{Event, Observer};

const MAX_UNPACKED: u64 = 64 << 30;

/// Unpacks the parts of one archive, up to a limit on their sum.
pub(crate) struct Unpacker<'a> {
    scratch: &'a Path,
    remaining: u64,
}

impl<'a> Unpacker<'a> {
    pub(crate) fn new(scratch: &'a Path) -> Self {
        Self { scratch, remaining: MAX_UNPACKED }
    }

    /// The plain bytes of `content`, which is returned as it is if it is not compressed.
    pub(crate) fn unpack(
        &mut self,
        content: &Content,
        name: &str,
        observer: Observer<'_>,
    ) -> Result<Content> {
        let decode = match content.read_at(0, 4)?[..] {
            [0x1f, 0x8b, ..] => gzip,
            [0x28, 0xb5, 0x2f, 0xfd] => zstd,
            _ => return Ok(content.clone()),
        };
        observer(Event::Stage { name: &format!("unpacking {name}"), bytes: content.len() });
        let mut input =
            BufReader::with_capacity(CHUNK_LEN, ProgressReader(content.open()?, observer));
        let mut file = tempfile::tempfile_in(self.scratch).map_err(Error::write(self.scratch))?;
        let remaining_before = self.remaining;
        let mut sink = |bytes: &[u8]| {
            let remaining = self.remaining.checked_sub(bytes.len() as u64);
            self.remaining =
                remaining.ok_or_else(|| ArchiveFault::Limit("64 GiB unpacked").within(content))?;
            file.write_all(bytes).map_err(Error::write(self.scratch))
        };
        decode(&mut input, &mut sink, content)?;
        Ok(content.derived(file, remaining_before - self.remaining))
    }
}

fn gzip(input: &mut dyn BufRead, sink: Sink<'_>, archive: &Content) -> Result<()> {
    copy_decoded(MultiGzDecoder::new(input), sink, archive)
}

/// A stream is a series of frames, and `zstd:chunked` layers have an index in skippable ones.
fn zstd(mut input: &mut dyn BufRead, sink: Sink<'_>, archive: &Content) -> Result<()> {
    while !input.fill_buf().map_err(Error::read(&archive.origin))?.is_empty() {
        let skipped = match StreamingDecoder::new(&mut input) {
            Ok(frame) => copy_decoded(frame, sink, archive).map(|()| 0)?,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => length,
            Err(cause) => return Err(ArchiveFault::Compression(cause.to_string()).within(archive)),
        };
        io::copy(&mut (&mut input).take(skipped.into()), &mut io::sink())
            .map_err(Error::read(&archive.origin))?;
    }
    Ok(())
}

fn copy_decoded(mut decoder: impl Read, sink: Sink<'_>, archive: &Content) -> Result<()> {
    let mut buffer = vec![0; CHUNK_LEN];
    loop {
        match decoder.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => sink(&buffer[..count])?,
            Err(cause) => return Err(ArchiveFault::Compression(cause.to_string()).within(archive)),
        }
    }
}

/// Reports how far a reader has come.
struct ProgressReader<'a, R>(R, Observer<'a>);

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1(Event::Advanced(count as u64)))
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn the_limit_is_on_the_sum_of_all_that_is_unpacked() {
        let mut packed = Vec::new();
        GzEncoder::new(&[0; 600][..], Compression::fast()).read_to_end(&mut packed).unwrap();
        let packed = Content::of_bytes(packed);
        let scratch = tempfile::tempdir().unwrap();
        let mut unpacker = Unpacker { scratch: scratch.path(), remaining: 1000 };
        assert_eq!(unpacker.unpack(&packed, "one", &mut |_| {}).unwrap().len(), 600);
        let Error(second) = unpacker.unpack(&packed, "two", &mut |_| {}).unwrap_err();
        assert!(matches!(second, ErrorKind::Archive { fault: ArchiveFault::Limit(_), .. }));
    }
}
