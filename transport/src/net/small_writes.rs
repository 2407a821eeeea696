//! Keeps small writes from overflowing a VSOCK receiver that counts packets.
//!
//! Linux 6.12.94 to 6.12.100 reset a connection whose unread packets number more than its buffer's
//! size over 576, which is 455 by default, whatever credit it has given. They join a packet of up to
//! 128 bytes to the one before it. So once small writes have far outnumbered reads, and the peer may
//! have stopped reading, the next ones are sent in pieces of that size.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const JOINED: usize = 128;
/// The default buffer holds 256 packets of this size.
const LARGE: usize = 1024;
/// With those, these stay under 455.
const SENT_WHOLE: u8 = 128;
/// A peer that sends may still not be reading, so a read excuses only as many as a reply needs.
const EXCUSED_BY_A_READ: u8 = 8;

/// How many there have been that no read has excused.
#[derive(Debug, Default)]
pub(super) struct SmallWrites(AtomicU8);

impl SmallWrites {
    /// Counts a write of `length` bytes, and says how many of them to send.
    pub(super) fn limit(&self, length: usize) -> usize {
        if length <= JOINED || length >= LARGE {
            return length;
        }
        match self.0.load(Relaxed) {
            SENT_WHOLE.. => JOINED,
            count => {
                self.0.store(count + 1, Relaxed);
                length
            }
        }
    }

    #[inline]
    pub(super) fn note_read(&self) {
        self.0.store(self.0.load(Relaxed).saturating_sub(EXCUSED_BY_A_READ), Relaxed);
    }
}
