//! What is known of a socket from edge-triggered events, and from the calls made since.

use std::io;
use std::task::Poll;

/// Events set the flags, and a call that would block clears `readable` or `writable`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    /// A short read proves nothing: an end waits behind the data, or TCP has had an urgent byte, at
    /// which it stops a read.
    pub(crate) must_drain: bool,
    /// Both directions are closed, or there is an error.
    pub(crate) hung_up: bool,
}

impl Readiness {
    /// Both calls are worth a try.
    pub(crate) const UNKNOWN: Self =
        Self { readable: true, writable: true, must_drain: false, hung_up: false };

    /// Makes a read, unless it is known to block.
    pub(crate) fn read<T>(&mut self, call: impl FnOnce() -> io::Result<T>) -> Poll<io::Result<T>> {
        attempt(&mut self.readable, call)
    }

    /// Makes a write, unless it is known to block.
    pub(crate) fn write<T>(&mut self, call: impl FnOnce() -> io::Result<T>) -> Poll<io::Result<T>> {
        attempt(&mut self.writable, call)
    }

    /// A short read has emptied the socket, so asking again would waste a call.
    pub(crate) fn observe_read(&mut self, count: usize, capacity: usize) {
        if 0 < count && count < capacity && !self.must_drain {
            self.readable = false;
        }
    }
}

#[inline]
fn attempt<T>(is_ready: &mut bool, call: impl FnOnce() -> io::Result<T>) -> Poll<io::Result<T>> {
    if !*is_ready {
        return Poll::Pending;
    }
    match call() {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            *is_ready = false;
            Poll::Pending
        }
        result => Poll::Ready(result),
    }
}
