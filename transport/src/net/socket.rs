//! One connected socket type for TCP, VSOCK and Unix. Every write passes the cap here.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use rustix::pipe::{SpliceFlags, splice};
use socket2::Domain;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use super::sys;
use super::write_readiness::WriteReadiness;
use crate::buffer::{MAX_SLICES, first_bytes};

const INPUT: Interest = Interest::READABLE.add(Interest::PRIORITY);

/// AWS forgets a flow that is idle for 350 s.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// A connected stream socket.
#[derive(Debug)]
pub struct Socket {
    fd: AsyncFd<socket2::Socket>,
    options: Options,
    peer: Option<SocketAddr>,
    /// TCP reports a reset once. If a write gets it, reads then show a clean end.
    write_saw_reset: AtomicBool,
}

/// Whose rules a socket follows. A simulated VSOCK socket is [`Kind::Vsock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// TCP, over IPv4 or IPv6.
    Tcp,
    /// VSOCK: writes are capped, and nothing is spliced out of it.
    Vsock,
    /// A Unix stream socket.
    Unix,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) kind: Kind,
    pub(crate) write_cap: usize,
}

impl Socket {
    pub(crate) fn register(
        socket: socket2::Socket,
        options: Options,
        peer: Option<SocketAddr>,
    ) -> io::Result<Self> {
        let fd = sys::register(socket, INPUT | Interest::WRITABLE)?;
        Ok(Self { fd, options, peer, write_saw_reset: false.into() })
    }

    /// Stops the socket from waking its thread each time that the peer reads. From here on only the
    /// [`WriteReadiness`] can wait until it is writable.
    pub(crate) fn split_write_readiness(self) -> io::Result<(Self, WriteReadiness)> {
        let socket = self.fd.into_inner();
        let readiness = WriteReadiness::new(socket.try_clone()?);
        Ok((Self { fd: sys::register(socket, INPUT)?, ..self }, readiness))
    }

    /// Asks for `bytes` to be allowed in flight on a VSOCK or Unix socket. Both ends should ask.
    pub(crate) fn set_buffer_size(&self, bytes: usize) -> io::Result<()> {
        let socket = self.fd.get_ref();
        match socket.local_addr()?.domain() {
            Domain::VSOCK => sys::set_vsock_buffer(socket, bytes),
            // Linux doubles this.
            Domain::UNIX => socket.set_send_buffer_size(bytes / 2),
            _ => Ok(()),
        }
    }

    /// Whose rules this socket follows.
    pub fn kind(&self) -> Kind {
        self.options.kind
    }

    /// The client's address, on a TCP connection that was accepted.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// The address that a TCP client connected to.
    pub fn local(&self) -> Option<SocketAddr> {
        self.fd.get_ref().local_addr().ok()?.as_socket()
    }

    /// Makes any close before a shutdown a reset, even if this process is killed.
    ///
    /// Only TCP can tell the two apart; other kinds are left alone.
    pub fn reset_unless_finished(&self) -> io::Result<()> {
        self.set_linger(Some(Duration::ZERO))
    }

    /// Ends our direction cleanly. The kernel then delivers what is queued, whatever becomes of us.
    pub(crate) fn finish(&self) -> io::Result<()> {
        self.set_linger(None)?;
        self.fd.get_ref().shutdown(Shutdown::Write)
    }

    fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        match self.kind() {
            Kind::Tcp => self.fd.get_ref().set_linger(linger),
            Kind::Vsock | Kind::Unix => Ok(()),
        }
    }

    /// How many written bytes a TCP peer may still receive and has not acknowledged.
    pub(crate) fn undelivered(&self) -> usize {
        let socket = self.fd.get_ref();
        // After a reset the kernel keeps its count, but the socket has no peer.
        socket.peer_addr().and_then(|_| sys::unacknowledged(socket)).unwrap_or(0)
    }

    pub(crate) fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.fd.poll_read_ready(cx).map_ok(drop)
    }

    /// Reads into `buffer`, which must not be empty. Zero means a clean end.
    pub(crate) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_read_with(cx, buffer.len(), |mut socket| socket.read(buffer))
    }

    fn poll_read_with(
        &self,
        cx: &mut Context<'_>,
        capacity: usize,
        mut read: impl FnMut(&socket2::Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.fd.poll_read_ready(cx))?;
            if let Ok(result) = ready.try_io(|fd| read(fd.get_ref())) {
                let count = self.checked_read(result?)?;
                if 0 < count && count < capacity && !self.has_had_urgent_data() {
                    // A short read emptied the socket, so asking again would waste a call.
                    ready.clear_ready();
                }
                return Poll::Ready(Ok(count));
            }
        }
    }

    /// Moves up to `limit` bytes into an empty pipe. Zero means a clean end.
    pub(crate) fn poll_splice_out(
        &self,
        cx: &mut Context<'_>,
        pipe: BorrowedFd<'_>,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.fd.poll_read_ready(cx))?;
            let moved =
                ready.try_io(|fd| Ok(splice(fd, None, pipe, None, limit, SpliceFlags::NONBLOCK)?));
            if let Ok(result) = moved {
                return Poll::Ready(self.checked_read(result?));
            }
        }
    }

    /// Whether a read would find bytes or an end. It asks the kernel, and not tokio's record.
    pub(crate) fn has_input(&self) -> bool {
        let mut watched = [PollFd::new(self, PollFlags::IN)];
        rustix::event::poll(&mut watched, Some(&Timespec::default())) != Ok(0)
    }

    /// Whether the next read would find a clean end. VSOCK cannot tell on Linux 4.14.
    pub(crate) fn has_ended(&self) -> io::Result<bool> {
        if self.kind() == Kind::Vsock {
            return Ok(false);
        }
        match self.fd.get_ref().peek(&mut [MaybeUninit::uninit()]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            peeked => Ok(self.checked_read(peeked?)? == 0),
        }
    }

    /// Waits for the connection to fail, without reading. The error is `BrokenPipe` if the peer had
    /// ended its direction cleanly.
    pub(crate) async fn failure(&self) -> io::Error {
        if let Err(error) = self.fd.ready(Interest::ERROR).await {
            return error;
        }
        match self.fd.get_ref().take_error() {
            Ok(Some(error)) | Err(error) => error,
            Ok(None) if self.write_saw_reset.load(Relaxed) => io::ErrorKind::ConnectionReset.into(),
            Ok(None) => io::ErrorKind::BrokenPipe.into(),
        }
    }

    /// TCP stops a read at an urgent byte, so a short read then does not mean an empty socket.
    fn has_had_urgent_data(&self) -> bool {
        self.fd.try_io(Interest::PRIORITY, |_| Ok(())).is_ok()
    }

    fn checked_read(&self, count: usize) -> io::Result<usize> {
        if count == 0 && self.write_saw_reset.load(Relaxed) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(count)
    }

    /// Repeats one of the `try_` writes until it does not report `WouldBlock`.
    pub(crate) fn poll_send<T>(
        &self,
        cx: &mut Context<'_>,
        mut attempt: impl FnMut(&Self) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            ready!(self.fd.poll_write_ready(cx).map_ok(drop))?;
            match attempt(self) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    pub(crate) fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(self.options.write_cap)];
        self.try_write(|socket| Ok(send(socket, bytes, SendFlags::NOSIGNAL)?))
    }

    /// `is_last` says that [`Self::finish`] follows as soon as all have gone. TCP then sends the last
    /// bytes and the end in one segment.
    pub(crate) fn try_send_slices<'a>(
        &self,
        slices: impl Iterator<Item = &'a [u8]>,
        is_last: bool,
    ) -> io::Result<usize> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::MORE, is_last && self.kind() == Kind::Tcp);
        let mut capped = [IoSlice::new(&[]); MAX_SLICES];
        let mut count = 0;
        for (slot, slice) in capped.iter_mut().zip(first_bytes(slices, self.options.write_cap)) {
            *slot = IoSlice::new(slice);
            count += 1;
        }
        self.try_write(|socket| match &capped[..count] {
            [only] => Ok(send(socket, only, flags)?),
            all => Ok(sendmsg(socket, all, &mut SendAncillaryBuffer::default(), flags)?),
        })
    }

    /// Moves up to `limit` bytes out of a pipe that holds at least as many.
    pub(crate) fn try_splice_in(&self, pipe: BorrowedFd<'_>, limit: usize) -> io::Result<usize> {
        let limit = limit.min(self.options.write_cap);
        self.try_write(|socket| Ok(splice(pipe, None, socket, None, limit, SpliceFlags::NONBLOCK)?))
    }

    fn try_write(
        &self,
        write: impl Fn(&socket2::Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        use io::ErrorKind::{ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut};
        let mut was_tried = false;
        let on_record = self.fd.try_io(Interest::WRITABLE, |socket| {
            was_tried = true;
            write(socket)
        });
        // tokio has no write readiness for a new socket, or after `split_write_readiness`.
        let written = if was_tried { on_record } else { write(self.fd.get_ref()) };
        written.inspect_err(|error| {
            // A reset that follows the peer's clean end is `BrokenPipe`, and loses nothing.
            if let ConnectionReset | HostUnreachable | NetworkUnreachable | TimedOut = error.kind()
            {
                self.write_saw_reset.store(true, Relaxed);
            }
        })
    }
}

pub(crate) fn tune_tcp(socket: &socket2::Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // Otherwise a byte that is sent as urgent would drop out of the stream.
    socket.set_out_of_band_inline(true)?;
    let keepalive = socket2::TcpKeepalive::new().with_time(KEEPALIVE_IDLE);
    socket.set_tcp_keepalive(&keepalive.with_interval(KEEPALIVE_INTERVAL))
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
        self.poll_read_with(cx, buffer.remaining(), |socket| sys::receive(socket, buffer))
            .map_ok(drop)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |socket| socket.try_send(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let slices = slices.iter().map(|slice| &**slice);
        self.poll_send(cx, |socket| socket.try_send_slices(slices.clone(), false))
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
