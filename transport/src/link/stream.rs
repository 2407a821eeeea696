//! The handle to one stream of a link.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::shared::Shared;
use super::yamux::{BULK_SIZE, HEADER_LEN, Traffic};
use crate::buffer::{ByteQueue, first_bytes};
use crate::pipe::Pipe;

/// With its header, this fills one write of the default cap, so the copy leaves while it is still
/// in the cache.
const COPIED_BODY: usize = 28 * 1024 - HEADER_LEN;

/// One two-way byte stream on a link.
///
/// A read of zero bytes means that the peer shut its direction down: an aborted stream gives
/// `ConnectionReset` instead, after the bytes that did arrive. Dropping a stream that is still
/// open resets it, behind all that was written to it.
#[derive(Debug)]
pub struct Stream {
    pub(crate) shared: Shared,
    pub(crate) id: u32,
}

impl Stream {
    /// Ends our direction cleanly, as `shutdown` does. It never has to wait.
    pub fn finish(&self) -> io::Result<()> {
        self.shared.change().session.finish(self.id)
    }

    /// A handle that stays with the caller when the stream itself is given away.
    pub fn watch(&self) -> StreamWatch {
        StreamWatch { shared: self.shared.clone(), id: self.id }
    }

    /// Shows `take` what has arrived and whether a clean end follows it, and consumes as many bytes
    /// as it says. At that end it is not called, and the result is `None`. The outer error is the
    /// stream's, the inner `take`'s.
    pub(crate) fn poll_received<E>(
        &self,
        waker: &Waker,
        take: impl FnOnce(&ByteQueue, bool) -> Poll<Result<usize, E>>,
    ) -> Poll<io::Result<Option<Result<usize, E>>>> {
        let mut core = self.shared.change();
        let is_last = core.session.has_received_end(self.id);
        let received = ready!(core.session.poll_readable(self.id, waker))?;
        if received.is_empty() {
            return Poll::Ready(Ok(None));
        }
        let taken = ready!(take(received, is_last));
        if let Ok(count) = taken {
            core.session.consume(self.id, count);
        }
        Poll::Ready(Ok(Some(taken)))
    }

    /// Has the session list `token` whenever this stream may be able to go on.
    pub(crate) fn set_token(&self, token: u32) {
        self.shared.lock().session.find(self.id).expect("a stream outlives its handle").token =
            Some(token);
    }

    /// Fails once the stream can send no more, and wakes the task at that moment.
    pub(crate) fn watch_writable(&self, waker: &Waker) -> io::Result<()> {
        self.shared.lock().session.watch_writable(self.id, waker)
    }

    /// Waits until one frame may be sent, and returns the most that it may hold.
    pub(crate) fn poll_capacity(&self, waker: &Waker, traffic: Traffic) -> Poll<io::Result<usize>> {
        self.shared.change().session.poll_capacity(self.id, traffic, waker)
    }

    pub(crate) fn send(&self, bytes: &[u8]) {
        self.shared.change().send(self.id, [bytes].into_iter(), bytes.len());
    }

    pub(crate) fn send_pipe(&self, pipe: Pipe) {
        self.shared.change().send_pipe(self.id, pipe);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shared.change().session.release(self.id);
    }
}

/// Watches a [`Stream`] that something else reads and writes. It does not keep the stream open.
#[derive(Debug)]
pub struct StreamWatch {
    shared: Shared,
    id: u32,
}

impl StreamWatch {
    /// How many bytes have arrived and wait to be read.
    pub fn unread(&self) -> usize {
        self.shared.lock().session.find(self.id).map_or(0, |state| state.unread())
    }

    /// Whether the peer has ended its direction cleanly, however much of its input is unread.
    pub fn has_peer_finished(&self) -> bool {
        self.shared.lock().session.find(self.id).is_some_and(|state| state.received_end)
    }

    /// Waits until the peer resets the stream or its link ends. After the stream has been dropped,
    /// it waits for ever.
    pub async fn aborted(&mut self) {
        poll_fn(|cx| match self.shared.lock().session.find(self.id) {
            Some(state) => state.poll_aborted(cx.waker()),
            None => Poll::Pending,
        })
        .await;
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let copy = |received: &ByteQueue, _| {
            let count = received.len().min(buffer.remaining());
            first_bytes(received.slices(), count).for_each(|slice| buffer.put_slice(slice));
            Poll::Ready(Ok::<_, std::convert::Infallible>(count))
        };
        self.poll_received(cx.waker(), copy).map_ok(drop)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let offered = slices.iter().fold(0, |sum: usize, slice| sum.saturating_add(slice.len()));
        if offered == 0 {
            return Poll::Ready(Ok(0));
        }
        // A writer that is never blocked must still let the worker's other tasks run.
        let coop = ready!(tokio::task::coop::poll_proceed(cx));
        let traffic = if offered < BULK_SIZE { Traffic::Small } else { Traffic::Bulk };
        let mut core = self.shared.change();
        let capacity = ready!(core.session.poll_capacity(self.id, traffic, cx.waker()))?;
        let count = offered.min(capacity).min(COPIED_BODY);
        core.send(self.id, slices.iter().map(|slice| &**slice), count);
        coop.made_progress();
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// The link writes as soon as the worker has nothing else to do, with or without this.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.finish())
    }
}
