//! Frames that wait to be written, in the order in which they will go.
//!
//! Frames collect in an open batch. Control frames collect apart, and go ahead of every batch
//! that has not started. A spliced frame closes its batch: its header is the batch's last bytes,
//! and its body, which the caller holds in a pipe, follows with nothing between.

use std::collections::VecDeque;

use super::frame::{HEADER_LEN, Header};

/// A batch is written once it has this many frames. With larger batches the two sides take turns
/// instead of working at once.
const BATCH_FRAMES: usize = 32;

/// Or once it is this long, since it no longer fits in one write.
const BATCH_BYTES: usize = 28 * 1024;

/// A buffer that a backlog has grown shrinks back to this.
const KEPT_CAPACITY: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    sending: Batch,
    /// How many of `sending`'s bytes have gone.
    sent: usize,
    control: Vec<u8>,
    /// How many of the control frames acknowledge an open.
    acks: usize,
    closed: VecDeque<Batch>,
    open: Vec<u8>,
    open_frames: usize,
    /// All that waits, spliced bodies included.
    len: usize,
    /// The data frames in the batch that started last, until the caller takes the count.
    pub(crate) started_frames: usize,
}

#[derive(Debug, Default)]
struct Batch {
    bytes: Vec<u8>,
    spliced: usize,
    frames: usize,
}

/// What to write next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Transmit<'a> {
    Bytes(&'a [u8]),
    /// The rest of the oldest spliced body.
    Spliced,
}

impl Outbox {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether enough waits that it should go now, and not when the worker runs out of work.
    pub(crate) fn is_due(&self) -> bool {
        self.open_frames >= BATCH_FRAMES || self.len >= BATCH_BYTES || !self.closed.is_empty()
    }

    /// Queues a frame that may pass data.
    pub(super) fn push_control(&mut self, header: Header) {
        self.control.extend_from_slice(&header.encode());
        self.len += HEADER_LEN;
    }

    pub(super) fn push_ack(&mut self, header: Header) {
        self.push_control(header);
        self.acks += 1;
    }

    /// How many acknowledgements of opens the peer cannot have seen yet.
    pub(super) fn unsent_acks(&self) -> usize {
        self.acks
    }

    /// Queues a frame with no body that must not pass the data before it.
    pub(super) fn push_in_order(&mut self, header: Header) {
        self.open.extend_from_slice(&header.encode());
        self.len += HEADER_LEN;
    }

    pub(super) fn push_data<'a>(&mut self, header: Header, body: impl Iterator<Item = &'a [u8]>) {
        self.push_in_order(header);
        body.for_each(|slice| self.open.extend_from_slice(slice));
        self.open_frames += 1;
        self.len += header.value as usize;
    }

    /// Takes the rest of a frame that the caller began to write itself, while the outbox was empty.
    pub(crate) fn push_rest<'a>(
        &mut self,
        frame: impl Iterator<Item = &'a [u8]>,
        mut written: usize,
    ) {
        self.sending.bytes.clear();
        self.sent = 0;
        for slice in frame {
            let gone = written.min(slice.len());
            self.sending.bytes.extend_from_slice(&slice[gone..]);
            written -= gone;
        }
        self.len = self.sending.bytes.len();
    }

    pub(super) fn push_spliced(&mut self, header: Header) {
        self.push_in_order(header);
        let spliced = header.value as usize;
        // The open buffer keeps its capacity. What leaves it is usually a lone header.
        self.closed.push_back(Batch {
            bytes: self.open.clone(),
            spliced,
            frames: self.open_frames + 1,
        });
        self.open.clear();
        self.open_frames = 0;
        self.len += spliced;
    }

    pub(crate) fn next(&mut self) -> Option<Transmit<'_>> {
        if self.sent == self.sending.bytes.len() && self.sending.spliced == 0 {
            self.start_batch();
        }
        match &self.sending.bytes[self.sent..] {
            [] => (self.sending.spliced > 0).then_some(Transmit::Spliced),
            bytes => Some(Transmit::Bytes(bytes)),
        }
    }

    /// Records that `count` bytes of what [`Self::next`] returned have gone.
    pub(crate) fn advance(&mut self, count: usize) {
        if self.sent < self.sending.bytes.len() {
            self.sent += count;
        } else {
            self.sending.spliced -= count;
        }
        self.len -= count;
    }

    fn start_batch(&mut self) {
        let bytes = &mut self.sending.bytes;
        self.sent = 0;
        bytes.clear();
        bytes.shrink_to(KEPT_CAPACITY);
        bytes.append(&mut self.control);
        self.control.shrink_to(BATCH_BYTES);
        self.acks = 0;
        if let Some(batch) = self.closed.pop_front() {
            bytes.extend_from_slice(&batch.bytes);
            self.sending.spliced = batch.spliced;
            self.started_frames = batch.frames;
            return;
        }
        if bytes.is_empty() {
            std::mem::swap(bytes, &mut self.open);
        } else {
            bytes.append(&mut self.open);
        }
        self.started_frames = std::mem::take(&mut self.open_frames);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::yamux::frame::SYN;

    #[test]
    fn a_batch_is_due_after_a_few_frames() {
        let mut outbox = Outbox::default();
        for _ in 0..BATCH_FRAMES {
            assert!(!outbox.is_due());
            outbox.push_data(Header::data(1, 0, 2), [&b"hi"[..]].into_iter());
        }
        assert!(outbox.is_due());
        let whole = BATCH_FRAMES * (HEADER_LEN + 2);
        assert!(matches!(outbox.next(), Some(Transmit::Bytes(bytes)) if bytes.len() == whole));
    }

    #[test]
    fn control_frames_go_first_but_never_between_a_header_and_its_spliced_body() {
        let first = Header::data(1, 0, 100);
        let second = Header::data(3, 0, 50);
        let ping = Header::ping(SYN, 7);
        let mut outbox = Outbox::default();
        outbox.push_spliced(first);
        outbox.push_spliced(second);
        assert_eq!(outbox.next(), Some(Transmit::Bytes(&first.encode())));
        outbox.advance(HEADER_LEN);
        outbox.push_control(ping);
        for count in [60, 40] {
            assert_eq!(outbox.next(), Some(Transmit::Spliced));
            outbox.advance(count);
        }
        let rest = [ping.encode(), second.encode()].concat();
        assert_eq!(outbox.next(), Some(Transmit::Bytes(&rest)));
    }
}
