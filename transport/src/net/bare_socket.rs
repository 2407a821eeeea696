//! One connected socket type for TCP, VSOCK and Unix, whose calls never wait. Every write passes the
//! cap here.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use rustix::pipe::{SpliceFlags, splice};
use socket2::Domain;
use tokio::io::ReadBuf;

use super::small_writes::SmallWrites;
use super::sys;
use crate::buffer::{MAX_SLICES, first_bytes};

/// AWS forgets a flow that is idle for 350 s.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// A connected stream socket that belongs to no runtime, so that any worker can take it.
#[derive(Debug)]
pub struct BareSocket {
    socket: socket2::Socket,
    options: Options,
    peer: Option<SocketAddr>,
    /// TCP reports a reset once. After the call that gets it, reads show a clean end.
    saw_reset: AtomicBool,
    small_writes: SmallWrites,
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

impl BareSocket {
    /// `socket` must be non-blocking.
    pub(crate) fn new(socket: socket2::Socket, options: Options, peer: Option<SocketAddr>) -> Self {
        Self {
            socket,
            options,
            peer,
            saw_reset: false.into(),
            small_writes: SmallWrites::default(),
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
        self.socket.local_addr().ok()?.as_socket()
    }

    pub(crate) fn duplicate(&self) -> io::Result<socket2::Socket> {
        self.socket.try_clone()
    }

    /// Asks for `bytes` to be allowed in flight on a VSOCK or Unix socket. Both ends should ask.
    pub(crate) fn set_buffer_size(&self, bytes: usize) -> io::Result<()> {
        match self.socket.local_addr()?.domain() {
            Domain::VSOCK => sys::set_vsock_buffer(&self.socket, bytes),
            // Linux doubles this.
            Domain::UNIX => self.socket.set_send_buffer_size(bytes / 2),
            _ => Ok(()),
        }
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
        self.socket.shutdown(Shutdown::Write)
    }

    fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        match self.kind() {
            Kind::Tcp => self.socket.set_linger(linger),
            Kind::Vsock | Kind::Unix => Ok(()),
        }
    }

    /// How many written bytes a TCP peer may still receive and has not acknowledged.
    pub(crate) fn undelivered(&self) -> usize {
        if self.kind() != Kind::Tcp {
            return 0;
        }
        // After a reset the kernel keeps its count, but the socket has no peer.
        self.socket.peer_addr().and_then(|_| sys::unacknowledged(&self.socket)).unwrap_or(0)
    }

    /// Reads into `buffer`, which must not be empty. Zero means a clean end.
    pub(crate) fn try_receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.check_read((&self.socket).read(buffer))
    }

    /// As [`Self::try_receive`], into a buffer that need not be initialised.
    #[inline]
    pub(crate) fn try_receive_into(&self, buffer: &mut ReadBuf<'_>) -> io::Result<usize> {
        self.check_read(sys::receive(&self.socket, buffer))
    }

    /// Moves up to `limit` bytes into an empty pipe.
    pub(crate) fn try_splice_out(&self, pipe: BorrowedFd<'_>, limit: usize) -> io::Result<usize> {
        self.check_read(Ok(splice(self, None, pipe, None, limit, SpliceFlags::NONBLOCK)?))
    }

    /// Whether a read would find bytes or an end. It asks the kernel, and not a record of readiness.
    pub(crate) fn has_input(&self) -> bool {
        let mut watched = [PollFd::new(self, PollFlags::IN)];
        rustix::event::poll(&mut watched, Some(&Timespec::default())) != Ok(0)
    }

    /// Whether the peer has ended its direction, however much of its input is unread. It fails
    /// once the peer is known to take no more either.
    pub fn has_peer_finished(&self) -> io::Result<bool> {
        if self.end_events().is_empty() {
            return Ok(false);
        }
        self.check_writable().map(|()| true)
    }

    /// Fails if the peer takes no more. VSOCK shows that only to a write, so this writes nothing.
    pub(crate) fn check_writable(&self) -> io::Result<()> {
        match self.try_send(&[]) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    /// Which of an end, a hang-up and an error the kernel reports now.
    fn end_events(&self) -> PollFlags {
        let mut watched = [PollFd::new(self, PollFlags::RDHUP)];
        let _ = rustix::event::poll(&mut watched, Some(&Timespec::default()));
        watched[0].revents()
    }

    /// Whether the next read would find a clean end. VSOCK cannot tell on Linux 4.14.
    pub(crate) fn try_has_ended(&self) -> io::Result<bool> {
        if self.kind() == Kind::Vsock {
            return Ok(false);
        }
        Ok(self.check_read(self.socket.peek(&mut [MaybeUninit::uninit()]))? == 0)
    }

    /// Why a connection that has hung up failed. It is `BrokenPipe` if the peer had ended its
    /// direction cleanly.
    pub(crate) fn failure(&self) -> io::Error {
        match self.socket.take_error() {
            Ok(Some(error)) | Err(error) => error,
            Ok(None) if self.saw_reset.load(Relaxed) => io::ErrorKind::ConnectionReset.into(),
            Ok(None) => io::ErrorKind::BrokenPipe.into(),
        }
    }

    /// Takes the result of any read, wherever it was made, so that a reset never becomes a clean end.
    #[inline]
    pub(crate) fn check_read(&self, read: io::Result<usize>) -> io::Result<usize> {
        match read {
            Ok(0) => self.end_of_input(),
            Ok(count) => {
                self.small_writes.note_read();
                Ok(count)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
            Err(error) => self.failed_read(error),
        }
    }

    fn end_of_input(&self) -> io::Result<usize> {
        if self.saw_reset.load(Relaxed) {
            Err(io::ErrorKind::ConnectionReset.into())
        } else {
            Ok(0)
        }
    }

    #[cold]
    fn failed_read(&self, error: io::Error) -> io::Result<usize> {
        // Linux 4.14 says this once the peer has closed and all that it sent has been read.
        if error.kind() == io::ErrorKind::NotConnected
            && self.kind() == Kind::Vsock
            && self.end_events() - PollFlags::HUP == PollFlags::RDHUP
        {
            return self.end_of_input();
        }
        self.saw_reset.store(true, Relaxed);
        Err(error)
    }

    /// As [`Self::check_read`], for a write.
    #[inline]
    pub(crate) fn check_write(&self, written: rustix::io::Result<usize>) -> io::Result<usize> {
        use io::ErrorKind::{ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut};
        written.map_err(io::Error::from).inspect_err(|error| {
            // A reset that follows the peer's clean end is `BrokenPipe`, and loses nothing.
            if let ConnectionReset | HostUnreachable | NetworkUnreachable | TimedOut = error.kind()
            {
                self.saw_reset.store(true, Relaxed);
            }
        })
    }

    /// As much of `bytes` as one write may send.
    pub(crate) fn capped<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[..bytes.len().min(self.options.write_cap)]
    }

    #[inline]
    pub(crate) fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = self.capped(bytes);
        self.check_write(send(self, &bytes[..self.packet_len(bytes.len())], SendFlags::NOSIGNAL))
    }

    /// How much of a write of `length` bytes is to be sent now.
    fn packet_len(&self, length: usize) -> usize {
        if self.kind() == Kind::Vsock { self.small_writes.limit(length) } else { length }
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
        let length = capped[..count].iter().map(|slice| slice.len()).sum();
        let packet_len = self.packet_len(length);
        self.check_write(match &capped[..count] {
            all if packet_len < length => {
                let piece =
                    Vec::from_iter(all.iter().flat_map(|it| it.iter().copied()).take(packet_len));
                send(self, &piece, flags)
            }
            [only] => send(self, only, flags),
            all => sendmsg(self, all, &mut SendAncillaryBuffer::default(), flags),
        })
    }

    /// Moves up to `limit` bytes out of a pipe that holds at least as many.
    pub(crate) fn try_splice_in(&self, pipe: BorrowedFd<'_>, limit: usize) -> io::Result<usize> {
        let limit = limit.min(self.options.write_cap);
        self.check_write(splice(pipe, None, self, None, limit, SpliceFlags::NONBLOCK))
    }
}

pub(crate) fn tune_tcp(socket: &socket2::Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // Otherwise a byte that is sent as urgent would drop out of the stream.
    socket.set_out_of_band_inline(true)?;
    let keepalive = socket2::TcpKeepalive::new().with_time(KEEPALIVE_IDLE);
    socket.set_tcp_keepalive(&keepalive.with_interval(KEEPALIVE_INTERVAL))
}

impl AsFd for BareSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for BareSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
