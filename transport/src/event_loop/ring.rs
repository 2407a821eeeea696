//! Batches of reads or writes through io_uring. All of the ring's `unsafe` is here.
//!
//! No operation waits, and no call returns before the kernel has completed all that it was given. So
//! the kernel has a buffer or a descriptor only while we borrow it, and there is nothing to cancel.
//! A multishot receive is no faster, and would read clients that have no credit.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::squeue::Entry;
use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::io::Errno;

/// The most operations in one system call.
const ENTRIES: u32 = 256;

pub(super) struct Ring(IoUring);

impl Ring {
    pub(super) fn new() -> io::Result<Self> {
        // Linux 6.1 is the first to take these flags.
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_submit_all();
        let mut ring = builder.build(ENTRIES)?;
        // A filter may allow making a ring, and not using it.
        // SAFETY: this operation refers to nothing.
        unsafe { ring.submission().push(&opcode::Nop::new().build()) }.map_err(io::Error::other)?;
        ring.submit_and_wait(1)?;
        ring.completion().for_each(drop);
        Ok(Self(ring))
    }

    pub(super) fn receive_all(
        &mut self,
        reads: &mut [(BorrowedFd<'_>, &mut [u8])],
        results: &mut [rustix::io::Result<usize>],
    ) {
        let entries = reads.iter_mut().map(|(socket, buffer)| {
            let receive =
                opcode::Recv::new(Fd(socket.as_raw_fd()), buffer.as_mut_ptr(), len(buffer));
            receive.flags(libc::MSG_DONTWAIT).build()
        });
        // SAFETY: we borrow each descriptor, and each buffer mutably, until after the call.
        unsafe { self.complete_all(entries, results) }
    }

    pub(super) fn send_all(
        &mut self,
        writes: &[(BorrowedFd<'_>, &[u8])],
        results: &mut [rustix::io::Result<usize>],
    ) {
        let entries = writes.iter().map(|(socket, bytes)| {
            let send = opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), len(bytes));
            send.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build()
        });
        // SAFETY: we borrow each descriptor and buffer until after the call, and a send only reads.
        unsafe { self.complete_all(entries, results) }
    }

    /// Runs as many `entries` as there are `results`. Both queues are empty before and after.
    ///
    /// # Safety
    ///
    /// All that the entries refer to must stay valid until this returns.
    unsafe fn complete_all(
        &mut self,
        mut entries: impl Iterator<Item = Entry>,
        results: &mut [rustix::io::Result<usize>],
    ) {
        for results in results.chunks_mut(ENTRIES as usize) {
            let mut outstanding = 0;
            let mut queue = self.0.submission();
            for (index, entry) in (0..results.len() as u64).zip(&mut entries) {
                // SAFETY: the caller keeps the entry valid, and the loop below outlasts its use.
                let pushed = unsafe { queue.push(&entry.user_data(index)) };
                outstanding += usize::from(pushed.is_ok());
            }
            drop(queue);
            while outstanding > 0 {
                if let Err(error) = self.0.submit_and_wait(outstanding) {
                    abort_unless_transient(&error);
                }
                for completion in self.0.completion() {
                    let index = usize::try_from(completion.user_data()).unwrap_or(usize::MAX);
                    let result = completion.result();
                    if let Some(slot) = results.get_mut(index) {
                        *slot = result.try_into().map_err(|_| Errno::from_raw_os_error(-result));
                    }
                    outstanding -= 1;
                }
            }
        }
    }
}

fn len(bytes: &[u8]) -> u32 {
    u32::try_from(bytes.len()).unwrap_or(u32::MAX)
}

/// The kernel may still have our buffers, so neither returning nor unwinding would be sound.
fn abort_unless_transient(error: &io::Error) {
    let errno = Errno::from_io_error(error);
    if !matches!(errno, Some(Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM)) {
        eprintln!("io_uring has stopped working ({error}): use the epoll driver");
        std::process::abort();
    }
}
