//! HTTP/2 targets that hyper would refuse, such as `/?filter={"a":1}`.
//!
//! They are moved before hyper sees them: `:path` gets a stand-in, and a header of ours the bytes.
//! The stand-in is shorter than any such target, so hyper's HPACK table forgets no entry before the
//! client's does. Both number their entries from the newest, so the numbers still agree.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use httlib_huffman::DecoderSpeed;
use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};
use tokio::io::{AsyncRead, ReadBuf};

use crate::http1::{Reader, is_target};

pub(super) const HEADER: &str = "vestibule-target";
const STAND_IN: &str = "?";

const PREFACE_LEN: usize = 24;
const FRAME_HEADER_LEN: usize = 9;
/// hyper refuses a larger frame.
const MAX_FRAME_LEN: usize = 16 * 1024;
/// Twice the frames that the largest head needs. A block that has more is left to hyper.
const MAX_FRAMES: usize = 8;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

/// The static table's two entries for `:path`, and the number of the newest dynamic one.
const PATH_INDICES: [usize; 2] = [4, 5];
const FIRST_DYNAMIC_INDEX: usize = 62;
/// The table has 4,096 bytes, and an entry takes at least 32.
const MAX_ENTRIES: usize = 128;

/// The target that the client sent, given the value of [`HEADER`].
pub(super) fn choose<'a>(uri: &'a Uri, raw: Option<&'a HeaderValue>) -> Option<&'a [u8]> {
    let target = match uri.path_and_query()?.as_str() {
        STAND_IN => raw?.as_bytes(),
        target => target.as_bytes(),
    };
    is_target(target).then_some(target)
}

/// A client's HTTP/2 input, with those targets moved.
pub(super) struct RawTargets<R> {
    reader: Reader<R>,
    /// How much of the reader's input may be given out as it is.
    checked: usize,
    /// It goes out before that.
    rewritten: Bytes,
    table: Table,
}

/// For each entry of the dynamic table, newest first, the target that it stands in for.
#[derive(Default)]
struct Table(VecDeque<Option<Bytes>>);

impl<R: AsyncRead + Unpin> RawTargets<R> {
    pub(super) fn new(reader: Reader<R>) -> Self {
        Self { reader, checked: PREFACE_LEN, rewritten: Bytes::new(), table: Table::default() }
    }

    /// Looks at the frame that the input begins with, and at any that continue its headers. `None`
    /// means that more input is needed.
    fn check_frame(&mut self) -> Option<()> {
        let input = &mut self.reader.input;
        let first = FrameHeader::parse(input)?;
        let mut end = FRAME_HEADER_LEN + first.length;
        if first.kind != HEADERS {
            self.checked = end;
            return Some(());
        }
        let mut frame = first;
        let mut frames = 1;
        while frame.flags & END_HEADERS == 0 && frame.length <= MAX_FRAME_LEN && frames < MAX_FRAMES
        {
            frame = FrameHeader::parse(input.get(end..)?)?;
            end += FRAME_HEADER_LEN + frame.length;
            frames += 1;
        }
        if frame.flags & END_HEADERS == 0 || frame.length > MAX_FRAME_LEN {
            self.table.0.clear();
        } else if let Some(frames) = self.table.rewrite_frames(input.get(..end)?) {
            self.rewritten = frames.into();
            input.advance(end);
            return Some(());
        }
        self.checked = end;
        Some(())
    }
}

#[derive(Clone, Copy)]
struct FrameHeader {
    length: usize,
    kind: u8,
    flags: u8,
    stream: [u8; 4],
}

impl FrameHeader {
    fn parse(input: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, stream @ ..] =
            input.first_chunk::<FRAME_HEADER_LEN>()?;
        let length = usize::from(high) << 16 | usize::from(middle) << 8 | usize::from(low);
        Some(Self { length, kind, flags, stream })
    }

    /// Takes a whole frame, and gives its payload too.
    fn take<'a>(input: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let header = Self::parse(input.split_off(..FRAME_HEADER_LEN)?)?;
        Some((header, input.split_off(..header.length)?))
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for RawTargets<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = buffer.remaining();
        while buffer.remaining() > 0 {
            let input = &mut this.reader.input;
            if !this.rewritten.is_empty() {
                let count = this.rewritten.len().min(buffer.remaining());
                buffer.put_slice(&this.rewritten.split_to(count));
            } else if let count @ 1.. = this.checked.min(input.len()).min(buffer.remaining()) {
                buffer.put_slice(&input[..count]);
                input.advance(count);
                this.checked -= count;
            } else if this.checked > 0 || this.check_frame().is_none() {
                if buffer.remaining() < before {
                    break;
                }
                let filled = this.reader.poll_fill(cx);
                if filled.is_pending() && this.checked == 0 {
                    this.reader.shrink();
                }
                if ready!(filled)? == 0 {
                    break;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Table {
    /// `None` leaves a block's frames as they are, for hyper to take or refuse.
    fn rewrite_frames(&mut self, mut frames: &[u8]) -> Option<Vec<u8>> {
        let (first, mut payload) = FrameHeader::take(&mut frames)?;
        if first.flags & PADDED != 0 {
            let padding = usize::from(*payload.split_off_first()?);
            payload = &payload[..payload.len().checked_sub(padding)?];
        }
        let priority = payload.split_off(..if first.flags & PRIORITY != 0 { 5 } else { 0 })?;
        let mut block = Cow::from(payload);
        while let Some((next, payload)) = FrameHeader::take(&mut frames) {
            (next.kind == CONTINUATION && next.stream == first.stream).then_some(())?;
            block.to_mut().extend(payload);
        }
        let block = [priority, &self.rewrite_block(&block)?].concat();

        let mut rewritten = Vec::new();
        let mut kind_and_flags = [HEADERS, first.flags & !(PADDED | END_HEADERS)];
        let mut pieces = block.chunks(MAX_FRAME_LEN).peekable();
        while let Some(piece) = pieces.next() {
            kind_and_flags[1] |= if pieces.peek().is_none() { END_HEADERS } else { 0 };
            let length = u32::try_from(piece.len()).ok()?.to_be_bytes();
            rewritten.extend([&length[1..], &kind_and_flags, &first.stream, piece].concat());
            kind_and_flags = [CONTINUATION, 0];
        }
        Some(rewritten)
    }

    /// Follows the block's representations (RFC 7541, section 6).
    fn rewrite_block(&mut self, block: &[u8]) -> Option<Vec<u8>> {
        let mut rest = block;
        // The target, and where the value that is to be replaced lies, if in this block.
        let mut moved = None;
        while let Some(&first) = rest.first() {
            if first & 0x80 != 0 {
                let entry = integer(&mut rest, 7)?.checked_sub(FIRST_DYNAMIC_INDEX);
                let target = entry.and_then(|entry| self.0.get(entry)?.clone());
                moved = moved.or(target.map(|target| (target, None)));
                continue;
            }
            if first & 0xe0 == 0x20 {
                integer(&mut rest, 5)?;
                continue;
            }
            let is_indexed = first & 0x40 != 0;
            let name = integer(&mut rest, if is_indexed { 6 } else { 4 })?;
            if name == 0 {
                string(&mut rest)?;
            }
            let start = block.len() - rest.len();
            let value = string(&mut rest)?;
            let is_path = PATH_INDICES.contains(&name) && moved.is_none();
            let target = if is_path { refused_target(value) } else { None };
            if is_indexed {
                self.0.truncate(MAX_ENTRIES - 1);
                self.0.push_front(target.clone());
            }
            moved = moved.or(target.map(|target| (target, Some(start..block.len() - rest.len()))));
        }
        let (target, value) = moved?;
        let mut rewritten = block.to_vec();
        if let Some(value) = value {
            rewritten.splice(value, literal(STAND_IN.as_bytes()));
        }
        rewritten.extend([&[0][..], &literal(HEADER.as_bytes()), &literal(&target)].concat());
        Some(rewritten)
    }
}

fn refused_target((is_huffman, bytes): (bool, &[u8])) -> Option<Bytes> {
    let mut target = Vec::with_capacity(2 * bytes.len());
    match is_huffman {
        true => httlib_huffman::decode(bytes, &mut target, DecoderSpeed::FourBits).ok()?,
        false => target.extend(bytes),
    }
    let target = Bytes::from(target);
    let parsed = PathAndQuery::from_maybe_shared(target.clone());
    let is_taken_whole = parsed.is_ok_and(|parsed| parsed.as_str().len() == target.len());
    (!is_taken_whole && is_target(&target)).then_some(target)
}

/// Takes a number whose first byte has `bits` of it (RFC 7541, section 5.1).
fn integer(input: &mut &[u8], bits: u32) -> Option<usize> {
    let mask = (1 << bits) - 1;
    let mut number = usize::from(*input.split_off_first()?) & mask;
    if number < mask {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = usize::from(*input.split_off_first()?);
        number += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Takes a string, and says whether it is in Huffman's code.
fn string<'a>(input: &mut &'a [u8]) -> Option<(bool, &'a [u8])> {
    let is_huffman = input.first()? & 0x80 != 0;
    let length = integer(input, 7)?;
    Some((is_huffman, input.split_off(..length)?))
}

fn literal(bytes: &[u8]) -> Vec<u8> {
    let low_bits = |number: usize| number.to_le_bytes()[0] & 0x7f;
    let mut encoded = vec![low_bits(bytes.len().min(0x7f))];
    let mut rest = bytes.len().checked_sub(0x7f);
    while let Some(number) = rest {
        rest = (number >= 0x80).then_some(number >> 7);
        encoded.push(low_bits(number) | if rest.is_some() { 0x80 } else { 0 });
    }
    [&encoded, bytes].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[test]
    fn a_literal_of_any_length_reads_back() {
        for length in [0, 126, 127, 128, 254, 255, 256, 16_000, 17_000] {
            let bytes = vec![b'a'; length];
            assert_eq!(string(&mut &literal(&bytes)[..]), Some((false, &bytes[..])));
        }
    }

    proptest! {
        #[test]
        fn a_refused_target_is_decoded_exactly(start in "/[!-~]{0,12}", end in "[!-~é]{0,12}") {
            let target = format!("{start}<{end}");
            let mut encoded = Vec::new();
            httlib_huffman::encode(target.as_bytes(), &mut encoded).unwrap();
            prop_assert_eq!(refused_target((true, &encoded)), Some(target.into()));
        }

        #[test]
        fn frames_with_no_such_target_pass_unchanged_whatever_they_hold(
            frames in prop::collection::vec(
                (0..3_u8, any::<u8>().prop_map(|flags| flags | END_HEADERS), prop::collection::vec(prop_oneof![0..4_u8, 6..20_u8, 0x80..=0xff_u8], 0..40)),
                0..6,
            ),
            step in 1..100_usize,
        ) {
            let mut wire = vec![b'P'; PREFACE_LEN];
            for (kind, flags, payload) in frames {
                wire.extend([0, 0, payload.len().try_into().unwrap(), kind, flags, 0, 0, 0, 1]);
                wire.extend(payload);
            }
            let mut input = RawTargets::new(Reader::new(&wire[..]));
            let mut passed = Vec::new();
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            while runtime.block_on((&mut input).take(step as u64).read_buf(&mut passed)).unwrap() > 0 {}
            prop_assert_eq!(passed, wire);
        }
    }
}
