//! A connected socket on a tokio runtime.

use std::io::{self, IoSlice};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::bare_socket::{BareSocket, Kind};
use super::readiness::Readiness;
use super::sys;
use crate::lock;

/// A [`BareSocket`] on a tokio runtime.
#[derive(Debug)]
pub struct Socket {
    fd: AsyncFd<BareSocket>,
    /// Made when a write toward VSOCK first has to wait.
    recheck: Mutex<Option<Pin<Box<Sleep>>>>,
}

/// Linux 4.14 never wakes a blocked VSOCK writer when the peer closes, so it looks for itself.
pub(crate) const RECHECK_PERIOD: Duration = Duration::from_secs(1);

impl BareSocket {
    /// Moves the connection onto the current tokio runtime.
    pub fn register(self) -> io::Result<Socket> {
        sys::register(self, Interest::READABLE | Interest::PRIORITY | Interest::WRITABLE)
            .map(|fd| Socket { fd, recheck: Mutex::default() })
    }
}

impl Socket {
    /// Takes the connection off its runtime.
    pub fn deregister(self) -> BareSocket {
        self.fd.into_inner()
    }

    /// Moves tokio's events into `readiness`, and says whether there were any. If not, the task is
    /// woken by the next that could change it. A hang-up counts only if it `wants_hang_up`.
    #[inline]
    pub(crate) fn take_events(
        &self,
        cx: &mut Context<'_>,
        readiness: &mut Readiness,
        wants_hang_up: bool,
    ) -> io::Result<bool> {
        let mut has_changed = false;
        if !readiness.readable
            && let Poll::Ready(mut event) = self.fd.poll_read_ready(cx)?
        {
            readiness.readable = true;
            readiness.must_drain |= event.ready().is_read_closed() || self.has_had_urgent_data();
            event.clear_ready();
            has_changed = true;
        }
        if (!readiness.writable || (wants_hang_up && !readiness.hung_up))
            && let Poll::Ready(mut event) = self.fd.poll_write_ready(cx)?
        {
            readiness.writable = true;
            readiness.hung_up |= event.ready().is_write_closed();
            event.clear_ready();
            has_changed = true;
        }
        if !readiness.writable && self.poll_peer_closed(cx).is_ready() {
            readiness.writable = true;
            has_changed = true;
        }
        Ok(has_changed)
    }

    /// For a writer that waits. It gives the error that its next write would.
    #[cold]
    fn poll_peer_closed(&self, cx: &mut Context<'_>) -> Poll<io::Error> {
        if self.kind() != Kind::Vsock {
            return Poll::Pending;
        }
        let mut timer = lock(&self.recheck);
        let timer = timer.get_or_insert_with(|| Box::pin(sleep(RECHECK_PERIOD)));
        loop {
            ready!(timer.as_mut().poll(cx));
            if let Err(error) = self.check_writable() {
                return Poll::Ready(error);
            }
            timer.as_mut().reset(Instant::now() + RECHECK_PERIOD);
        }
    }

    pub(crate) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        let capacity = buffer.remaining();
        loop {
            let mut ready = ready!(self.fd.poll_read_ready(cx))?;
            if let Ok(result) = ready.try_io(|_| self.try_receive_into(buffer)) {
                let count = result?;
                if 0 < count && count < capacity && !self.has_had_urgent_data() {
                    // A short read emptied the socket, so asking again would waste a call.
                    ready.clear_ready();
                }
                return Poll::Ready(Ok(count));
            }
        }
    }

    /// TCP stops a read at an urgent byte, so a short read then does not mean an empty socket.
    fn has_had_urgent_data(&self) -> bool {
        self.fd.try_io(Interest::PRIORITY, |_| Ok(())).is_ok()
    }

    fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let Poll::Ready(mut ready) = self.fd.poll_write_ready(cx)? else {
                return self.poll_peer_closed(cx).map(Err);
            };
            if let Ok(result) = ready.try_io(|_| send()) {
                return Poll::Ready(result);
            }
        }
    }
}

impl Deref for Socket {
    type Target = BareSocket;

    fn deref(&self) -> &BareSocket {
        self.fd.get_ref()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.get_ref().as_fd()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if buffer.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        self.poll_receive(cx, buffer).map_ok(drop)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, || self.try_send(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, || self.try_send_slices(slices.iter().map(|slice| &**slice), false))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.finish())
    }
}
