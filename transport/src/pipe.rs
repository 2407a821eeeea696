//! Pooled pipes, which carry bytes from one socket to another without a trip through our memory.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use crate::buffer::ByteQueue;
use crate::{BareSocket, Method};

pub(crate) const PIPE_SIZE: usize = 512 * 1024;

/// Slow readers hold pipes. Past this many in the process, flows copy instead, which keeps
/// descriptors for clients and stays under the kernel's default quota of 64 MiB for a user.
pub const MAX_PIPES: usize = 96;

/// The most spare pipes that a thread keeps.
const POOLED_PIPES: usize = 8;

/// After the kernel refuses a pipe, this many requests fail without asking it again.
const REFUSALS_REMEMBERED: u32 = 256;

static OPEN_PIPES: AtomicUsize = AtomicUsize::new(0);
static PIPE_LIMIT: AtomicUsize = AtomicUsize::new(MAX_PIPES);

thread_local! {
    static POOL: RefCell<Vec<Ends>> = const { RefCell::new(Vec::new()) };
    static REFUSALS_LEFT: Cell<u32> = const { Cell::new(0) };
}

/// Has the process open fewer than [`MAX_PIPES`], each of which takes two descriptors.
pub fn limit_pipes(limit: usize) {
    PIPE_LIMIT.store(limit.min(MAX_PIPES), Relaxed);
}

/// A pipe and the count of what is in it. Only an empty one goes back to the pool.
#[derive(Debug)]
pub(crate) struct Pipe {
    ends: Ends,
    len: usize,
    /// The contents, if the sink refused to splice.
    spilled: ByteQueue,
}

impl Pipe {
    /// An empty pipe, unless there is none to be had.
    pub(crate) fn take() -> Option<Self> {
        let ends = POOL.with_borrow_mut(Vec::pop).or_else(Ends::open)?;
        Some(Self { ends, len: 0, spilled: ByteQueue::default() })
    }

    /// Gives the pipe to the next flow, or closes it if bytes are left in it.
    pub(crate) fn recycle(self) {
        POOL.with_borrow_mut(|pool| {
            if self.len == 0 && pool.len() < POOLED_PIPES {
                pool.push(self.ends);
            }
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Fills an empty pipe with up to `limit` bytes. Zero means that `source` ended cleanly.
    pub(crate) fn try_fill(&mut self, source: &BareSocket, limit: usize) -> io::Result<usize> {
        self.len = source.try_splice_out(self.ends.write.as_fd(), limit)?;
        Ok(self.len)
    }

    /// Makes one write to `sink`, and says how many bytes went and by which method.
    pub(crate) fn try_drain(&mut self, sink: &BareSocket) -> io::Result<(usize, Method)> {
        if self.spilled.is_empty() {
            match sink.try_splice_in(self.ends.read.as_fd(), self.len) {
                Ok(count) => {
                    self.len -= count;
                    return Ok((count, Method::Spliced));
                }
                Err(error) if is_refusal(&error) => self.spill()?,
                Err(error) => return Err(error),
            }
        }
        let count = sink.try_send_slices(self.spilled.slices(), false)?;
        self.spilled.consume(count);
        self.len -= count;
        Ok((count, Method::Copied))
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut contents = vec![0; self.len];
        // A read takes all that a pipe holds.
        if rustix::io::read(&self.ends.read, &mut contents)? != self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.spilled.push(&contents);
        Ok(())
    }
}

/// Whether the kernel or a seccomp filter declined to splice, with the connection still sound.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::INVAL | Errno::NOSYS | Errno::PERM | Errno::OPNOTSUPP)
    )
}

#[derive(Debug)]
struct Ends {
    read: OwnedFd,
    write: OwnedFd,
    _slot: Slot,
}

impl Ends {
    fn open() -> Option<Self> {
        if let Some(left) = REFUSALS_LEFT.get().checked_sub(1) {
            REFUSALS_LEFT.set(left);
            return None;
        }
        let slot = Slot::take()?;
        let open = || {
            let (read, write) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            let ends = Self { read, write, _slot: slot };
            // Past the user's quota a new pipe is tiny and cannot grow. Copying is faster then.
            fcntl_setpipe_size(&ends.write, PIPE_SIZE).map(|_| ends)
        };
        open().inspect_err(|_| REFUSALS_LEFT.set(REFUSALS_REMEMBERED)).ok()
    }
}

/// A place under the limit, taken before a pipe opens and held until it has closed.
#[derive(Debug)]
struct Slot;

impl Slot {
    fn take() -> Option<Self> {
        let others = OPEN_PIPES.fetch_add(1, Relaxed);
        let slot = Self;
        (others < PIPE_LIMIT.load(Relaxed)).then_some(slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        OPEN_PIPES.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pooled_pipe_is_always_empty() {
        let mut abandoned = Pipe::take().unwrap();
        abandoned.len = rustix::io::write(&abandoned.ends.write, b"another client's").unwrap();
        abandoned.recycle();
        let next = Pipe::take().unwrap();
        assert_eq!(rustix::io::read(&next.ends.read, &mut [0; 16]), Err(Errno::AGAIN));
        next.recycle();
        assert_eq!(POOL.with_borrow(Vec::len), 1);
    }
}
