//! Why a link ends.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::yamux::{FIRST_WINDOWS, Violation};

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
