//! The calls into the kernel that have no safe wrapper. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, ReadBuf};

/// Raises this process's limit on open descriptors to the most that it is allowed, and
/// returns the limit.
///
/// The usual default of 1,024 is a few hundred relayed connections.
pub fn raise_descriptor_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the descriptor limit");
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Hands a non-blocking socket to the current tokio runtime.
pub(crate) fn register(socket: socket2::Socket) -> io::Result<AsyncFd<socket2::Socket>> {
    let interest = Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY;
    // SAFETY: the socket owns its descriptor, and this crate never takes a mutable reference to
    // it, so the descriptor stays open and the same until the `AsyncFd` is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

/// Reads into `buffer` without zeroing it first, which hyper would have us do on every read.
pub(crate) fn receive(socket: &socket2::Socket, buffer: &mut ReadBuf<'_>) -> io::Result<usize> {
    // SAFETY: `recv` only ever stores initialised bytes.
    let count = socket.recv(unsafe { buffer.unfilled_mut() })?;
    // SAFETY: the kernel has just written that many.
    unsafe { buffer.assume_init(count) };
    buffer.advance(count);
    Ok(count)
}

/// How many bytes written to a TCP socket the peer has yet to acknowledge.
pub(crate) fn unacknowledged(socket: &socket2::Socket) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } < 0 {
        return Err(io::Error::last_os_error());
    }
    usize::try_from(count).map_err(io::Error::other)
}
