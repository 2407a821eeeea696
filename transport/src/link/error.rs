//! Why a link ends, or a stream cannot open.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::hello::FIRST_WINDOWS;

/// Why a link did not open, or ended other than by retiring.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the peer closed the link")]
    Closed,
    #[error("the peer was silent for {0:?}")]
    Silent(Duration),
    #[error("the peer does not speak the link protocol: it began with \"{greeting}\"")]
    NotALink { greeting: String },
    #[error(
        "the peer speaks link versions {} to {}, and we speak {} to {}: upgrade the older side",
        theirs.start(), theirs.end(), ours.start(), ours.end()
    )]
    Version { ours: RangeInclusive<u8>, theirs: RangeInclusive<u8> },
    #[error("the peer's hello has only {length} bytes of fields")]
    ShortHello { length: usize },
    #[error("a first window of {bytes} bytes is outside {FIRST_WINDOWS:?}")]
    FirstWindow { bytes: u32 },
    #[error("the peer broke the link protocol: {0}")]
    Violation(#[from] Violation),
}

/// What a peer did that ends its link.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Violation {
    #[error("a frame of version {version} and type {kind}")]
    UnknownFrame { version: u8, kind: u8 },
    #[error("it opened stream {stream}, which is not its to open")]
    BadOpen { stream: u32 },
    #[error("{length} bytes on stream {stream}, which had credit for {credit}")]
    WindowExceeded { stream: u32, length: u32, credit: u32 },
    #[error("data on stream {stream} after its end")]
    DataAfterEnd { stream: u32 },
    #[error("more than 4 GiB of credit on stream {stream}")]
    CreditOverflow { stream: u32 },
    #[error("it asked for {bytes} bytes of answers and read none")]
    UnreadAnswers { bytes: usize },
    #[error("a flood of {of}")]
    Flood { of: &'static str },
    #[error("it gave up with error code {code}")]
    GaveUp { code: u32 },
}

/// Why a link takes no new stream now. Another link may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The link has ended, or is retiring.
    #[error("the link takes no more streams")]
    Closed,
    /// The link has its most streams, or the peer is far behind with it.
    #[error("the link is full")]
    Full,
    /// The process's [`Budget`](super::Budget) cannot cover a first window.
    #[error("the memory budget for streams is spent")]
    NoMemory,
    /// The opening bytes do not fit in the first window.
    #[error("the stream's opening bytes exceed its first window")]
    TooLong,
}
