//! A socket that reports to its connection's tracker, and obeys an order to cut.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use atomic_waker::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Order, Tracker};

#[derive(Debug)]
pub(crate) struct Metered<T> {
    io: T,
    tracker: Arc<Tracker>,
}

impl<T> Metered<T> {
    pub(crate) fn new(io: T, tracker: Arc<Tracker>) -> Self {
        Self { io, tracker }
    }

    /// After an upgrade no task of ours is left to obey, so the app's reads and writes fail.
    fn obey(&self, slot: &AtomicWaker, cx: &Context<'_>) -> io::Result<()> {
        if self.tracker.is_upgraded() {
            slot.register(cx.waker());
            if self.tracker.order() == Some(Order::Cut) {
                return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "cut at a limit"));
            }
        }
        Ok(())
    }

    fn count_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.tracker.write_blocked.store(outcome.is_pending(), Relaxed);
        if let Poll::Ready(Ok(count)) = outcome {
            self.tracker.written.fetch_add(count as u64, Relaxed);
        }
        outcome
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Metered<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.obey(&self.tracker.reader, cx)?;
        let before = buffer.filled().len();
        std::task::ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        self.tracker.read.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Metered<T> {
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
        self.obey(&self.tracker.writer, cx)?;
        let outcome = Pin::new(&mut self.io).poll_write_vectored(cx, slices);
        self.count_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.obey(&self.tracker.writer, cx)?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
