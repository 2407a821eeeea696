//! The ways in which one request can fail.

use std::io;
use std::time::Duration;

/// Why a request does not count. Requests that fail alike display alike, and are tallied so.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Connect(String),
    /// A document did not vouch for the connection.
    #[error("{0}")]
    Refused(String),
    #[error("connection lost: {0}")]
    Lost(#[from] io::Error),
    #[error("connection closed before the reply was complete")]
    Truncated,
    #[error("HTTP/2: {0}")]
    Http2(String),
    /// An HTTP/2 server said that it had not acted on the request.
    #[error("HTTP/2: the server declined the request")]
    Declined,
    #[error("timed out")]
    TimedOut,
    #[error("malformed reply: {0}")]
    Malformed(&'static str),
    #[error("status {0}")]
    Status(u16),
    #[error("wrong body")]
    WrongBody,
    #[error("a body of {actual} bytes, not {expected}")]
    WrongLength { expected: u64, actual: u64 },
    /// The attestation queue was full. That is the server's bound at work, and is counted apart.
    #[error("status 503")]
    Busy,
    #[error("{0}")]
    Device(String),
    #[error("not sent: every client was still waiting a whole time-out after it was due")]
    Overdue,
    #[error("not sent: the server had stopped answering")]
    Abandoned,
}

impl Failure {
    /// Whether the request got no whole reply at all, right or wrong.
    pub(super) fn is_unanswered(&self) -> bool {
        use Failure::{Connect, Http2, Lost, Refused, TimedOut, Truncated};
        matches!(self, Connect(_) | Refused(_) | Lost(_) | Http2(_) | Truncated | TimedOut)
    }

    /// How long the client holds off, so that it does not spin on an instant refusal.
    pub(super) fn pause(&self) -> Option<Duration> {
        match self {
            Self::Connect(_) | Self::Refused(_) => Some(Duration::from_millis(10)),
            Self::Busy => Some(Duration::from_millis(100)),
            _ => None,
        }
    }
}
