//! A socket that reports to its connection's tracker, and fails once the connection is aborted.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use atomic_waker::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use vestibule_transport::link::Stream;
use vestibule_transport::{Kind, Socket};

use super::{Gate, Shutdown, Tracker, departure};

pub(crate) const ABORTED: &str =
    "the connection was cut: it timed out, its client left, or memory ran out";

/// What a read is charged beyond its bytes, for the buffers and the state that it makes TLS and
/// hyper allocate.
const READ_OVERHEAD: u64 = 4096;

/// What a client's bytes arrive on.
pub(crate) trait ClientSocket: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// Sees to it that dropping it now is a clean end, or a reset.
    fn prepare_drop(&mut self, is_clean: bool);

    /// Whether input that arrives after a close would destroy output that is still on its way.
    fn must_linger(&self) -> bool;

    /// Whether the client has sent its FIN. It may fail once the client is gone.
    fn has_client_finished(&mut self, cx: &mut Context<'_>) -> io::Result<bool>;
}

impl ClientSocket for Stream {
    fn prepare_drop(&mut self, is_clean: bool) {
        if is_clean {
            let _ = self.finish();
        }
    }

    fn must_linger(&self) -> bool {
        false
    }

    fn has_client_finished(&mut self, _: &mut Context<'_>) -> io::Result<bool> {
        Ok(self.watch().has_peer_finished())
    }
}

impl ClientSocket for Socket {
    fn prepare_drop(&mut self, is_clean: bool) {
        if !is_clean {
            let _ = self.reset_unless_finished();
        }
    }

    fn must_linger(&self) -> bool {
        self.kind() == Kind::Tcp
    }

    fn has_client_finished(&mut self, _: &mut Context<'_>) -> io::Result<bool> {
        self.has_peer_finished()
    }
}

pub(crate) struct Metered<T: ClientSocket> {
    io: T,
    tracker: Arc<Tracker>,
    read_gate: Gate,
    is_flushing: bool,
    is_shut_down: bool,
    /// It has been written to since its client's FIN.
    is_probed: bool,
    /// An app that takes over an upgraded connection ends it by dropping it, as it would a socket.
    /// The supervisor drops one only when the program's end has been cut.
    drop_ends_upgrade: bool,
}

impl<T: ClientSocket> Drop for Metered<T> {
    fn drop(&mut self) {
        let is_clean = self.is_shut_down || self.is_ended_by_drop();
        self.io.prepare_drop(is_clean);
    }
}

impl<T: ClientSocket> Metered<T> {
    pub(crate) fn new(io: T, tracker: Arc<Tracker>, drop_ends_upgrade: bool) -> Self {
        let read_gate = Gate::default();
        Self {
            io,
            tracker,
            read_gate,
            is_flushing: false,
            is_shut_down: false,
            is_probed: false,
            drop_ends_upgrade,
        }
    }

    pub(crate) fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    /// Whether dropping it now is the app's way to end the connection cleanly.
    pub(crate) fn is_ended_by_drop(&self) -> bool {
        self.drop_ends_upgrade
            && !self.is_shut_down
            && self.tracker.is_upgraded()
            && self.tracker.shutdown() != Some(Shutdown::Abort)
            && !std::thread::panicking()
    }

    /// Looks for the client's [`departure`], if that is due. `probe` queues a message that the
    /// client will ignore, or says that there is none.
    pub(crate) fn check_client(
        &mut self,
        cx: &mut Context<'_>,
        probe: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        if self.tracker.take_client_check() && self.io.has_client_finished(cx)? && !self.is_probed {
            self.is_probed = probe();
            departure::follow_up(&self.tracker, self.is_probed);
        }
        Ok(())
    }

    /// After an upgrade no task of ours is left to end the connection, so the app's reads and writes fail.
    fn check_abort(&self, slot: &AtomicWaker, cx: &Context<'_>) -> io::Result<()> {
        if self.tracker.is_upgraded() {
            slot.register(cx.waker());
            if self.tracker.shutdown() == Some(Shutdown::Abort) {
                return Err(io::Error::new(io::ErrorKind::ConnectionAborted, ABORTED));
            }
        }
        Ok(())
    }

    /// A WebSocket takes a write that it cannot send yet, so there it is the flush that is blocked.
    fn note_flush(&mut self, outcome: Poll<io::Result<()>>) -> Poll<io::Result<()>> {
        if std::mem::replace(&mut self.is_flushing, outcome.is_pending()) || outcome.is_pending() {
            self.tracker.write_blocked.store(outcome.is_pending(), Relaxed);
        }
        outcome
    }

    fn count_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.tracker.write_blocked.store(outcome.is_pending(), Relaxed);
        if let Poll::Ready(Ok(count)) = outcome {
            self.tracker.written.fetch_add(count as u64, Relaxed);
            // A WebSocket has no requests, but an app that writes has dealt with what it read.
            if self.tracker.is_upgraded() {
                self.tracker.settle();
            }
        }
        outcome
    }
}

impl<T: ClientSocket> AsyncRead for Metered<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_abort(&self.tracker.reader, cx)?;
        let this = &mut *self;
        ready!(this.tracker.account.poll_ready(&mut this.read_gate, cx));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        let bytes = &buffer.filled()[before..];
        self.tracker.account.charge(READ_OVERHEAD + bytes.len() as u64);
        if self.tracker.read.fetch_add(bytes.len() as u64, Relaxed) == 0
            && bytes.starts_with(b"PRI ")
        {
            self.tracker.mark_http2();
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: ClientSocket> AsyncWrite for Metered<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_abort(&self.tracker.writer, cx)?;
        let outcome = Pin::new(&mut self.io).poll_write_vectored(cx, slices);
        self.count_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    /// An HTTP/1 server flushes whenever its task is woken.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_client(cx, || false)?;
        let flushed = Pin::new(&mut self.io).poll_flush(cx);
        self.note_flush(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_abort(&self.tracker.writer, cx)?;
        if !self.is_shut_down {
            let ended = Pin::new(&mut self.io).poll_shutdown(cx);
            ready!(self.note_flush(ended))?;
            self.is_shut_down = true;
        }
        // An HTTP/2 client sends window updates for as long as it reads.
        while self.io.must_linger() && self.tracker.is_http2() {
            let mut storage = [0; 256];
            let mut unwanted = ReadBuf::new(&mut storage);
            ready!(Pin::new(&mut self.io).poll_read(cx, &mut unwanted))?;
            if unwanted.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
