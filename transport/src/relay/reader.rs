//! Reading a flow's source: into shared memory while its messages are small, into a pipe once
//! they are not.

use std::io;
use std::task::{Poll, ready};

use crate::link::{BULK_SIZE, Traffic};
use crate::net::readiness::Readiness;
use crate::pipe::{self, PIPE_SIZE, Pipe};
use crate::{BareSocket, Kind};

/// Below this, a pipe's extra system call costs more than the copy that it saves.
const WORTH_SPLICING: usize = 4 * 1024;

/// The most that one read copies, and so the most that a flow keeps for a slow sink.
const BULK_READ: usize = 256 * 1024;

#[derive(Debug)]
pub(super) struct Reader {
    traffic: Traffic,
    may_splice: bool,
}

#[derive(Debug)]
pub(super) enum Chunk<'a> {
    Bytes(&'a [u8]),
    Piped(Pipe),
    End,
}

impl Chunk<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Piped(pipe) => pipe.len(),
            Self::End => 0,
        }
    }
}

impl Reader {
    pub(super) fn new(source: &BareSocket) -> Self {
        // VSOCK has no `splice_read`: the kernel would copy, and more slowly than we do.
        Self { traffic: Traffic::Small, may_splice: source.kind() != Kind::Vsock }
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// Takes up to `limit` bytes from `source`. The limit is not zero.
    pub(super) fn poll_read<'a>(
        &mut self,
        source: &BareSocket,
        readiness: &mut Readiness,
        limit: usize,
        scratch: &'a mut [u8],
    ) -> Poll<io::Result<Chunk<'a>>> {
        if self.traffic == Traffic::Bulk
            && self.may_splice
            && limit >= WORTH_SPLICING
            && let Some(mut pipe) = Pipe::take()
        {
            let filled = readiness.read(|| pipe.try_fill(source, limit.min(PIPE_SIZE)));
            if let Poll::Ready(Ok(count @ 1..)) = filled {
                self.observe(count, limit);
                return Poll::Ready(Ok(Chunk::Piped(pipe)));
            }
            pipe.recycle();
            match ready!(filled) {
                // Splice also gives zero at TCP's urgent mark, so only a read can tell an end.
                Ok(_) => {}
                Err(error) if pipe::is_refusal(&error) => self.may_splice = false,
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        let most = if self.traffic == Traffic::Bulk { BULK_READ } else { BULK_SIZE };
        let buffer = &mut scratch[..limit.min(most)];
        let count = ready!(readiness.read(|| source.try_receive(buffer)))?;
        readiness.observe_read(count, buffer.len());
        self.observe(count, buffer.len());
        Poll::Ready(Ok(if count == 0 { Chunk::End } else { Chunk::Bytes(&buffer[..count]) }))
    }

    pub(super) fn observe(&mut self, count: usize, asked: usize) {
        if count == asked && count >= WORTH_SPLICING {
            self.traffic = Traffic::Bulk;
        } else if count < asked.min(WORTH_SPLICING) {
            self.traffic = Traffic::Small;
        }
    }
}
