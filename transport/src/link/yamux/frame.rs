//! Yamux frames: a 12-byte header, and a body if the frame carries data.

use super::error::Violation;

pub(crate) const HEADER_LEN: usize = 12;

pub(super) const SYN: u16 = 1;
pub(super) const ACK: u16 = 2;
pub(super) const FIN: u16 = 4;
pub(super) const RST: u16 = 8;

/// Ours, on a window update of 0: asks for the credit beyond a first window. A peer that does not
/// know it sees an update that grants nothing.
pub(super) const RECALL: u16 = 16;
/// Ours, and sent only in answer to [`RECALL`]: the value is credit that the sender gives up.
pub(super) const RETURN: u16 = 32;

const YAMUX_VERSION: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) kind: FrameKind,
    pub(super) flags: u16,
    pub(super) stream: u32,
    /// The body's length, the credit granted, the ping's value or the reason to go away.
    pub(super) value: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameKind {
    Data = 0,
    WindowUpdate = 1,
    Ping = 2,
    GoAway = 3,
}

impl Header {
    pub(super) fn data(stream: u32, flags: u16, length: u32) -> Self {
        Self { kind: FrameKind::Data, flags, stream, value: length }
    }

    pub(super) fn window_update(stream: u32, flags: u16, credit: u32) -> Self {
        Self { kind: FrameKind::WindowUpdate, flags, stream, value: credit }
    }

    pub(super) fn ping(flags: u16, value: u32) -> Self {
        Self { kind: FrameKind::Ping, flags, stream: 0, value }
    }

    pub(super) fn go_away() -> Self {
        Self { kind: FrameKind::GoAway, flags: 0, stream: 0, value: 0 }
    }

    pub(super) fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn encode(&self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        bytes[..2].copy_from_slice(&[YAMUX_VERSION, self.kind as u8]);
        bytes[2..4].copy_from_slice(&self.flags.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.stream.to_be_bytes());
        bytes[8..].copy_from_slice(&self.value.to_be_bytes());
        bytes
    }

    fn decode(bytes: [u8; HEADER_LEN]) -> Result<Self, Violation> {
        let [version, kind, f0, f1, s0, s1, s2, s3, value @ ..] = bytes;
        let kind = match (version, kind) {
            (YAMUX_VERSION, 0) => FrameKind::Data,
            (YAMUX_VERSION, 1) => FrameKind::WindowUpdate,
            (YAMUX_VERSION, 2) => FrameKind::Ping,
            (YAMUX_VERSION, 3) => FrameKind::GoAway,
            _ => return Err(Violation::UnknownFrame { version, kind }),
        };
        Ok(Self {
            kind,
            flags: u16::from_be_bytes([f0, f1]),
            stream: u32::from_be_bytes([s0, s1, s2, s3]),
            value: u32::from_be_bytes(value),
        })
    }
}

/// Splits a byte stream into frames, however the reads fall. It never holds on to a body.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    partial: [u8; HEADER_LEN],
    filled: usize,
    /// The frame that has begun, and how much of its body is still to come.
    current: Option<(Header, usize)>,
}

/// Every frame is a `Begin`, any number of `Body` pieces, and an `End`.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece<'a> {
    Begin(Header),
    Body { stream: u32, bytes: &'a [u8] },
    End(Header),
}

impl Decoder {
    /// Whether more of the latest piece's body is still to come.
    pub(super) fn is_within_body(&self) -> bool {
        matches!(self.current, Some((_, 1..)))
    }

    /// Takes the next piece off the front of `input`. `None` asks for more input.
    // Inlined, so that the session's loop over pieces does not depend on how the crate is split.
    #[inline]
    pub(super) fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<Piece<'a>>, Violation> {
        match self.current {
            Some((header, 0)) => {
                self.current = None;
                Ok(Some(Piece::End(header)))
            }
            Some((header, left)) => {
                let bytes = take(input, left);
                self.current = Some((header, left - bytes.len()));
                Ok((!bytes.is_empty()).then_some(Piece::Body { stream: header.stream, bytes }))
            }
            None => {
                let bytes = take(input, HEADER_LEN - self.filled);
                self.partial[self.filled..][..bytes.len()].copy_from_slice(bytes);
                self.filled += bytes.len();
                if self.filled < HEADER_LEN {
                    return Ok(None);
                }
                self.filled = 0;
                let header = Header::decode(self.partial)?;
                let body = if header.kind == FrameKind::Data { header.value } else { 0 };
                self.current = Some((header, body as usize));
                Ok(Some(Piece::Begin(header)))
            }
        }
    }
}

fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(most.min(input.len()));
    *input = rest;
    taken
}
