//! Memory for bytes in transit, shared within a thread so that an idle connection holds none.

use std::cell::RefCell;
use std::collections::VecDeque;

const SCRATCH_SIZE: usize = 128 * 1024;
const CHUNK_SIZE: usize = 16 * 1024;

/// The most spare chunks that a thread keeps: 4 MiB.
const POOLED_CHUNKS: usize = 256;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; SCRATCH_SIZE].into());
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends this thread's read buffer. Calls must not nest.
pub(crate) fn with_scratch<T>(borrower: impl FnOnce(&mut [u8]) -> T) -> T {
    SCRATCH.with_borrow_mut(|scratch| borrower(scratch))
}

/// Bytes that wait for a slow reader, in pooled chunks.
///
/// Pushes are packed together, so a peer that sends one byte at a time costs no more memory.
#[derive(Debug, Default)]
pub(crate) struct ByteQueue {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been consumed.
    start: usize,
    len: usize,
}

impl ByteQueue {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn push(&mut self, mut bytes: &[u8]) {
        self.len += bytes.len();
        while !bytes.is_empty() {
            match self.chunks.back_mut() {
                Some(chunk) if chunk.len() < CHUNK_SIZE => {
                    let (now, later) = bytes.split_at(bytes.len().min(CHUNK_SIZE - chunk.len()));
                    chunk.extend_from_slice(now);
                    bytes = later;
                }
                _ => {
                    let spare = POOL.with_borrow_mut(Vec::pop);
                    self.chunks.push_back(spare.unwrap_or_else(|| Vec::with_capacity(CHUNK_SIZE)));
                }
            }
        }
    }

    pub(crate) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = self.start;
        self.chunks.iter().map(move |chunk| &chunk[std::mem::take(&mut start)..])
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.len -= count;
        self.start += count;
        while let Some(mut chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.start) {
            self.start -= chunk.len();
            chunk.clear();
            POOL.with_borrow_mut(|pool| {
                if pool.len() < POOLED_CHUNKS {
                    pool.push(chunk);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_in_order_across_chunks() {
        let bytes: Vec<u8> = (0..=250).cycle().take(3 * CHUNK_SIZE + 7).collect();
        let mut queue = ByteQueue::default();
        bytes.chunks(5000).for_each(|piece| queue.push(piece));
        for start in (0..bytes.len()).step_by(7001) {
            assert_eq!(queue.slices().collect::<Vec<_>>().concat(), bytes[start..]);
            queue.consume(queue.len().min(7001));
        }
        assert!(queue.is_empty());
    }

    #[test]
    fn single_bytes_share_a_chunk_that_goes_back_to_the_pool() {
        let mut queue = ByteQueue::default();
        (0..CHUNK_SIZE).for_each(|_| queue.push(b"x"));
        assert_eq!(queue.chunks.len(), 1);
        queue.consume(CHUNK_SIZE);
        assert_eq!((queue.chunks.len(), POOL.with_borrow(Vec::len)), (0, 1));
    }
}
