//! Taking a body's framing off.

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use hyper::body::Frame;

use super::Malformed;
use super::head::{Framing, Head, Kind, find_end, take_line};

/// Of a chunk's first line, and of the last one's with all the trailers.
const MAX_CHUNK_HEAD: usize = 16 * 1024;

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decoder {
    /// This many bytes, and then the end.
    Length(u64),
    UntilClose,
    ChunkSize,
    /// This many bytes, and then a line's ending.
    Chunk(u64),
}

impl From<Framing> for Decoder {
    fn from(framing: Framing) -> Self {
        match framing {
            Framing::Length(length) => Self::Length(length),
            Framing::Chunked => Self::ChunkSize,
            Framing::UntilClose => Self::UntilClose,
        }
    }
}

impl Decoder {
    pub(super) const DONE: Self = Self::Length(0);

    /// Takes the next frame off `input`. `None` means that it is done, or needs more.
    pub(super) fn decode(
        &mut self,
        input: &mut BytesMut,
    ) -> Result<Option<Frame<Bytes>>, Malformed> {
        while *self != Self::DONE && !input.is_empty() {
            let mut rest = &input[..];
            match self {
                Self::UntilClose => return Ok(Some(Frame::data(input.split().freeze()))),
                Self::Chunk(0) => match take_line(&mut rest) {
                    Some([]) => *self = Self::ChunkSize,
                    None if rest == b"\r" => break,
                    _ => return Err(Malformed::Chunk),
                },
                Self::Length(left) | Self::Chunk(left) => {
                    let count = input.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                    *left -= count as u64;
                    return Ok(Some(Frame::data(input.split_to(count).freeze())));
                }
                Self::ChunkSize => {
                    let bounded = &input[..input.len().min(MAX_CHUNK_HEAD)];
                    let size = take_line(&mut rest).map(chunk_size).transpose()?;
                    match (size, size.filter(|&size| size == 0).and_then(|_| find_end(bounded, 0)))
                    {
                        (_, Some(end)) => {
                            *self = Self::DONE;
                            return trailers(&input.split_to(end));
                        }
                        (Some(size @ 1..), _) => *self = Self::Chunk(size),
                        _ if input.len() < MAX_CHUNK_HEAD => break,
                        _ => return Err(Malformed::Chunk),
                    }
                }
            }
            input.advance(input.len() - rest.len());
        }
        Ok(None)
    }
}

/// Extensions are dropped.
fn chunk_size(line: &[u8]) -> Result<u64, Malformed> {
    let (digits, rest) = line.split_at(line.iter().take_while(|it| it.is_ascii_hexdigit()).count());
    let size = str::from_utf8(digits).ok().and_then(|it| u64::from_str_radix(it, 16).ok());
    size.filter(|_| matches!(rest.trim_ascii_start(), [] | [b';', ..])).ok_or(Malformed::Chunk)
}

/// `bytes` begin with the last chunk's line, which stands where a head has its first.
fn trailers(bytes: &[u8]) -> Result<Option<Frame<Bytes>>, Malformed> {
    let mut trailers = HeaderMap::new();
    for field in Head::of_reply(bytes)?.fields.iter().filter(|field| field.kind == Kind::Other) {
        let Ok(name) = HeaderName::from_bytes(field.name) else { continue };
        trailers.append(name, HeaderValue::from_bytes(field.value).map_err(|_| Malformed::Field)?);
    }
    Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The body and what follows it, if `wire` holds a whole one. It arrives `step` bytes at a time.
    fn dechunk(wire: &[u8], step: usize) -> Result<Option<[Vec<u8>; 2]>, Malformed> {
        let mut decoder = Decoder::ChunkSize;
        let mut input = BytesMut::new();
        let mut body = Vec::new();
        for piece in wire.chunks(step) {
            input.extend(piece);
            while let Some(frame) = decoder.decode(&mut input)? {
                body.extend(frame.into_data().unwrap_or_default());
            }
        }
        Ok((decoder == Decoder::DONE).then(|| [body, input.to_vec()]))
    }

    #[test]
    fn a_malformed_or_endless_chunk_is_refused() {
        let endless =
            [format!("1;{}", "x".repeat(20_000)), format!("0\r\n{}", "a: b\r\n".repeat(3000))];
        let malformed =
            ["\r\n", "+1\r\n", "0x1\r\n", "1 1\r\n", "1\r\nab", "10000000000000000\r\n"];
        for wire in malformed.into_iter().chain(endless.iter().map(String::as_str)) {
            assert_eq!(dechunk(wire.as_bytes(), 1000), Err(Malformed::Chunk), "{wire:.20}");
        }
    }

    proptest! {
        #[test]
        fn chunks_give_their_bytes_however_they_arrive_and_no_part_is_taken_for_the_whole(
            chunks in prop::collection::vec("[a0\r\n]{1,20}", 0..4),
            ending in "\r?\n",
            extension in "( ?;a=b)?",
            has_trailer: bool,
            step in 1..40_usize,
            cut: prop::sample::Index,
        ) {
            let framed = |it: &String| format!("{:02X}{extension}{ending}{it}{ending}", it.len());
            let trailer = if has_trailer { format!("a: b{ending}") } else { String::new() };
            let wire = format!("{}0{ending}{trailer}{ending}", String::from_iter(chunks.iter().map(framed)));
            let whole = [chunks.concat().into_bytes(), b"GET".to_vec()];
            prop_assert_eq!(dechunk(format!("{wire}GET").as_bytes(), step), Ok(Some(whole)));
            prop_assert_eq!(dechunk(&wire.as_bytes()[..cut.index(wire.len())], step), Ok(None));
        }
    }
}
