//! The calls into the kernel that have no safe wrapper. All of the crate's `unsafe` is here, but for
//! the ring's.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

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

/// Hands a non-blocking socket, or an `Arc` of one, to the current tokio runtime.
pub(crate) fn register<T: AsFd + AsRawFd>(socket: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: this crate's sockets own their descriptors, and it never takes a mutable reference to
    // one that is registered, so the descriptor stays open and the same until the `AsyncFd` is dropped.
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

/// Sets how much a VSOCK socket's peer may send before we read.
pub(crate) fn set_vsock_buffer(socket: &socket2::Socket, bytes: usize) -> io::Result<()> {
    const SO_VM_SOCKETS_BUFFER_SIZE: libc::c_int = 0;
    const SO_VM_SOCKETS_BUFFER_MAX_SIZE: libc::c_int = 2;
    let bytes = bytes as u64;
    // The size is clamped to the maximum, so that goes first.
    for option in [SO_VM_SOCKETS_BUFFER_MAX_SIZE, SO_VM_SOCKETS_BUFFER_SIZE] {
        let value = (&raw const bytes).cast();
        // SAFETY: the descriptor is open, and the call reads the eight bytes of `bytes`.
        if unsafe { libc::setsockopt(socket.as_raw_fd(), libc::AF_VSOCK, option, value, 8) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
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
