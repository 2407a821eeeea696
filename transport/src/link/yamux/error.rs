//! Why a session ends, or opens no stream.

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
    #[error("it returned {returned} bytes of credit on stream {stream}, which had {credit}")]
    CreditUnderflow { stream: u32, returned: u32, credit: u32 },
    #[error("it provoked {bytes} bytes of acknowledgements and read none")]
    UnreadAcks { bytes: usize },
    #[error("a flood of {of}")]
    Flood { of: &'static str },
    #[error("it went away with error code {code}")]
    GoAway { code: u32 },
}

/// Why a link takes no new stream now. Another link may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The link has ended, or is retiring.
    #[error("the link takes no more streams")]
    Closed,
    /// The peer is far behind with the link.
    #[error("the link is full")]
    Full,
    /// The opening bytes do not fit in the first window.
    #[error("the stream's opening bytes exceed its first window")]
    TooLong,
}
