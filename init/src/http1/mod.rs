//! HTTP/1 as a proxy needs it: names and targets stay as they were spelt, and what nginx passes, passes.
//!
//! hyper lower-cases names and refuses some targets, so the reverse proxy reads and writes messages
//! here. No framing is ever passed on: each body is decoded, and framed again.

mod body;
mod head;
mod reader;
mod writer;

pub(crate) use self::head::{Field, Framing, Head, Kind, RequestLine, StatusLine, Summary};
pub(crate) use self::head::{is_target, unfold};
pub(crate) use self::reader::Reader;
pub(crate) use self::writer::{Failure, flushing, write_field, write_message};

/// What is wrong with a message. It holds nothing of the message, so it may be logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("its first line is not HTTP/1")]
    StartLine,
    #[error("its head is over 64 KiB or has over 1,000 headers")]
    TooLarge,
    #[error("a header has a space or a control character where none may be")]
    Field,
    #[error("its length is not one number, or it is chunked as well")]
    Length,
    #[error("it has a transfer coding other than chunked")]
    Coding,
    #[error("a chunk is malformed")]
    Chunk,
    #[error("it names several hosts")]
    Host,
    #[error("its target cannot be passed on")]
    Target,
}

/// Why a message could not be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("the message is malformed: {0}")]
    Malformed(Malformed),
    #[error("the connection closed before the end of the message")]
    Closed,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<Malformed> for ReadError {
    fn from(fault: Malformed) -> Self {
        Self::Malformed(fault)
    }
}
