//! One stream's side of the protocol: its two windows and how each direction ended.

use std::io;
use std::task::{Poll, Waker};

use bytes::Bytes;

use super::error::Violation;
use super::frame::{FIN, FrameKind, Header, RETURN, RST};
use super::scheduler::QueueState;
use super::window::ReceiveWindow;
use crate::buffer::{ByteQueue, MAX_SLICES};

/// Below this, a copy costs less than a loan.
const WORTH_BORROWING: usize = 4 * 1024;

#[derive(Debug)]
pub(crate) struct StreamState {
    pub(super) received: ByteQueue,
    pub(super) window: ReceiveWindow,
    pub(super) send_credit: u32,
    /// We have told the peer that we wait for credit, and have got none since.
    pub(super) sent_blocked: bool,
    pub(super) queue_state: QueueState,
    pub(super) sent_end: bool,
    pub(crate) received_end: bool,
    abort: Option<Abort>,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    watcher: Option<Waker>,
    /// What an event loop knows it by. It is then told through [`Session::changed`](super::Session).
    pub(crate) token: Option<u32>,
}

/// Why a stream can carry no more. What it had received stays readable.
#[derive(Clone, Copy, Debug)]
pub(super) enum Abort {
    Reset,
    LinkEnded,
}

impl StreamState {
    pub(super) fn new(window: ReceiveWindow) -> Self {
        Self {
            received: ByteQueue::default(),
            send_credit: window.credit(),
            window,
            sent_blocked: false,
            queue_state: QueueState::default(),
            sent_end: false,
            received_end: false,
            abort: None,
            reader: None,
            writer: None,
            watcher: None,
            token: None,
        }
    }

    pub(super) fn begin_frame(&mut self, header: Header) -> Result<(), Violation> {
        let Header { stream, value, .. } = header;
        let credit = self.window.credit();
        match header.kind {
            FrameKind::Data if value > 0 && self.received_end => {
                return Err(Violation::DataAfterEnd { stream });
            }
            FrameKind::Data if value > credit => {
                return Err(Violation::WindowExceeded { stream, length: value, credit });
            }
            // A closed window has taken back all its credit.
            FrameKind::WindowUpdate if header.has(RETURN) && !self.may_receive() => {}
            FrameKind::WindowUpdate if header.has(RETURN) && value > credit => {
                return Err(Violation::CreditUnderflow { stream, returned: value, credit });
            }
            FrameKind::WindowUpdate if header.has(RETURN) => self.window.take_back(value),
            FrameKind::WindowUpdate if value > 0 => {
                if self.send_credit == 0 {
                    wake(&mut self.writer);
                }
                let sum = self.send_credit.checked_add(value);
                self.send_credit = sum.ok_or(Violation::CreditOverflow { stream })?;
                self.sent_blocked = false;
            }
            FrameKind::WindowUpdate if header.flags == 0 => self.window.mark_peer_blocked(),
            _ => {}
        }
        Ok(())
    }

    /// Takes `bytes`, which lie in `block`. Returns true if it has begun to borrow from the block.
    pub(super) fn receive_body(&mut self, bytes: &[u8], block: &Bytes) -> bool {
        self.window.spend(length(bytes.len()));
        if self.abort.is_some() {
            return false;
        }
        wake(&mut self.reader);
        // A push would copy the loans before it, so a few short pieces are borrowed too.
        let loans = self.received.loan_count();
        if bytes.len() >= WORTH_BORROWING || (1..MAX_SLICES).contains(&loans) {
            self.received.borrow(block.slice_ref(bytes));
            return loans == 0;
        }
        self.received.push(bytes);
        false
    }

    /// Flags act after their frame's body.
    pub(super) fn end_frame(&mut self, header: Header) {
        if header.has(RST) {
            self.abort(Abort::Reset);
        }
        if header.has(FIN) && self.abort.is_none() {
            self.received_end = true;
            wake(&mut self.reader);
        }
    }

    pub(super) fn abort(&mut self, abort: Abort) {
        self.abort.get_or_insert(abort);
        wake(&mut self.reader);
        wake(&mut self.writer);
        wake(&mut self.watcher);
    }

    /// All that is unread, if it lies in one piece and nothing but more bytes can follow it.
    pub(super) fn sole_slice(&self) -> Option<&[u8]> {
        let first = self.received.slices().next()?;
        (first.len() == self.received.len() && self.may_receive()).then_some(first)
    }

    pub(super) fn report_change(&self, changed: &mut Vec<u32>) {
        changed.extend(self.token.filter(|token| changed.last() != Some(token)));
    }

    pub(crate) fn unread(&self) -> usize {
        self.received.len()
    }

    pub(crate) fn poll_aborted(&mut self, waker: &Waker) -> Poll<()> {
        if self.abort.is_some() {
            return Poll::Ready(());
        }
        self.watcher.get_or_insert_with(|| waker.clone()).clone_from(waker);
        Poll::Pending
    }

    /// The credit to send to the peer now, if any.
    pub(super) fn grant(&mut self) -> Option<u32> {
        let unread = length(self.received.len());
        if !self.may_receive() {
            self.window.close(unread);
            return None;
        }
        self.window.grant(unread)
    }

    /// Gives up the send credit beyond a first window, and says how much that was.
    pub(super) fn give_up_credit(&mut self) -> u32 {
        let spare = self.send_credit.saturating_sub(self.window.first());
        self.send_credit -= spare;
        spare
    }

    fn may_receive(&self) -> bool {
        !self.received_end && self.abort.is_none()
    }

    /// Ready with bytes in `received`, or with none at a clean end.
    pub(super) fn poll_readable(&mut self, waker: &Waker) -> Poll<io::Result<()>> {
        if !self.received.is_empty() || self.received_end {
            return Poll::Ready(Ok(()));
        }
        if let Some(abort) = self.abort {
            return Poll::Ready(Err(abort.error(io::ErrorKind::ConnectionReset)));
        }
        self.reader = Some(waker.clone());
        Poll::Pending
    }

    /// As in TCP, the error is `BrokenPipe` if the peer ended cleanly before it left.
    pub(super) fn check_writable(&self) -> io::Result<()> {
        match self.abort {
            Some(abort) if self.received_end => Err(abort.error(io::ErrorKind::BrokenPipe)),
            Some(abort) => Err(abort.error(io::ErrorKind::ConnectionReset)),
            None if self.sent_end => Err(io::ErrorKind::BrokenPipe.into()),
            None => Ok(()),
        }
    }

    /// Whether the peer still expects something of this stream, so that leaving needs a reset.
    pub(super) fn is_open(&self) -> bool {
        self.abort.is_none() && !(self.sent_end && self.received_end && self.received.is_empty())
    }
}

impl Abort {
    fn error(self, kind: io::ErrorKind) -> io::Error {
        match self {
            Self::Reset => io::Error::new(kind, "the peer reset the stream"),
            Self::LinkEnded => io::Error::new(kind, "the stream's link ended"),
        }
    }
}

pub(super) fn wake(waiting: &mut Option<Waker>) {
    if let Some(waker) = waiting.take() {
        waker.wake();
    }
}

/// A count of bytes within one window, as frames state it.
pub(super) fn length(count: usize) -> u32 {
    u32::try_from(count).expect("windows are 32 bits wide")
}
