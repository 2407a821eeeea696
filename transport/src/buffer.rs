//! Memory for bytes in transit, shared within a thread so that an idle connection holds none.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

/// The most that one read takes.
const BLOCK_SIZE: usize = 512 * 1024;

/// Where in a page a block starts. The kernel copies from the starts of pages, and on some AMD
/// processors a copy that lands 1 to 31 bytes further into its page is 16 times slower. That is
/// where the allocator puts anything large, and where a frame's header would push an aligned body.
const BLOCK_OFFSET: usize = PAGE_SIZE / 2;
const PAGE_SIZE: usize = 4096;

const CHUNK_SIZE: usize = 16 * 1024;

/// A lone small message gets a chunk of this size. One read of a link can hold a thousand of them,
/// and as many whole chunks would empty the pool and the cache.
const SMALL_CHUNK_SIZE: usize = 512;

/// The most spare blocks and chunks that a thread keeps: 4 MiB of each, and 512 KiB of small chunks.
const POOLED_BLOCKS: usize = 8;
const POOLED_CHUNKS: usize = 256;
const POOLED_SMALL_CHUNKS: usize = 1024;

/// The most slices that one vectored write takes.
pub(crate) const MAX_SLICES: usize = 64;

thread_local! {
    static BLOCKS: RefCell<Vec<BytesMut>> = const { RefCell::new(Vec::new()) };
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
    static SMALL_POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends one of this thread's read buffers.
pub(crate) fn with_scratch<T>(borrower: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut block = take_block();
    let outcome = borrower(&mut block);
    recycle_block(block);
    outcome
}

/// A read buffer to keep for a while. It holds whatever was last read into it.
pub(crate) fn take_block() -> BytesMut {
    BLOCKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
        let mut block = BytesMut::zeroed(PAGE_SIZE + BLOCK_SIZE);
        block.advance(BLOCK_OFFSET.wrapping_sub(block.as_ptr().addr()) % PAGE_SIZE);
        block.truncate(BLOCK_SIZE);
        block
    })
}

pub(crate) fn recycle_block(block: BytesMut) {
    BLOCKS.with_borrow_mut(|pool| {
        if pool.len() < POOLED_BLOCKS {
            pool.push(block);
        }
    });
}

/// The slices that hold the first `limit` bytes, with none empty.
pub(crate) fn first_bytes<'a>(
    slices: impl Iterator<Item = &'a [u8]>,
    limit: usize,
) -> impl Iterator<Item = &'a [u8]> {
    slices.filter(|slice| !slice.is_empty()).scan(limit, |left, slice| {
        let taken = &slice[..slice.len().min(*left)];
        *left -= taken.len();
        (!taken.is_empty()).then_some(taken)
    })
}

/// Bytes that wait for a reader: its own in pooled chunks, and after those, any that are on loan.
///
/// Pushes are packed together, so a peer that sends one byte at a time costs no more memory.
#[derive(Debug, Default)]
pub(crate) struct ByteQueue {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been consumed.
    start: usize,
    loans: VecDeque<Bytes>,
    len: usize,
}

impl ByteQueue {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.return_loans();
        self.len += bytes.len();
        self.store(bytes);
    }

    /// Adds bytes without copying them. They keep their whole block in use, so the lender must soon
    /// call [`Self::return_loans`].
    pub(crate) fn borrow(&mut self, bytes: Bytes) {
        self.len += bytes.len();
        self.loans.push_back(bytes);
    }

    pub(crate) fn loan_count(&self) -> usize {
        self.loans.len()
    }

    /// Copies whatever is still on loan.
    pub(crate) fn return_loans(&mut self) {
        if self.loans.capacity() > 0 {
            std::mem::take(&mut self.loans).iter().for_each(|loan| self.store(loan));
        }
    }

    fn store(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.chunks.back_mut() {
                Some(chunk) if chunk.len() < chunk.capacity() => {
                    let spare = chunk.capacity() - chunk.len();
                    let (now, later) = bytes.split_at(bytes.len().min(spare));
                    chunk.extend_from_slice(now);
                    bytes = later;
                }
                None if bytes.len() <= SMALL_CHUNK_SIZE => {
                    let spare = SMALL_POOL.with_borrow_mut(Vec::pop);
                    let new = || Vec::with_capacity(SMALL_CHUNK_SIZE);
                    self.chunks.push_back(spare.unwrap_or_else(new));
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
        let own = self.chunks.iter().map(move |chunk| &chunk[std::mem::take(&mut start)..]);
        own.chain(self.loans.iter().map(|loan| &loan[..]))
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.len -= count;
        self.start += count;
        while let Some(mut chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.start) {
            self.start -= chunk.len();
            chunk.clear();
            let (pool, most) = match chunk.capacity() {
                CHUNK_SIZE.. => (&POOL, POOLED_CHUNKS),
                _ => (&SMALL_POOL, POOLED_SMALL_CHUNKS),
            };
            pool.with_borrow_mut(|pool| {
                if pool.len() < most {
                    pool.push(chunk);
                }
            });
        }
        if self.chunks.is_empty() {
            let mut left = std::mem::take(&mut self.start);
            while let Some(loan) = self.loans.pop_front_if(|loan| loan.len() <= left) {
                left -= loan.len();
            }
            if let Some(loan) = self.loans.front_mut() {
                loan.advance(left);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn bytes_come_out_in_order_whether_pushed_or_lent(
            steps in prop::collection::vec((0..4u8, prop_oneof![1..600usize, 1..40_000usize]), 1..40),
        ) {
            let source: Bytes = (0..=250).cycle().take(steps.iter().map(|step| step.1).sum()).collect();
            let mut queue = ByteQueue::default();
            let mut start = 0;
            let mut end = 0;
            for (action, count) in steps {
                match action {
                    0 => queue.push(&source[end..end + count]),
                    1 => queue.borrow(source.slice(end..end + count)),
                    2 => queue.consume(count.min(end - start)),
                    _ => queue.return_loans(),
                }
                match action {
                    0 | 1 => end += count,
                    2 => start = end.min(start + count),
                    _ => prop_assert!(source.is_unique()),
                }
                prop_assert_eq!(queue.len(), end - start);
                prop_assert!(queue.slices().collect::<Vec<_>>().concat() == source[start..end]);
            }
        }
    }

    #[test]
    fn single_bytes_share_chunks_and_each_goes_back_to_its_pool() {
        let mut queue = ByteQueue::default();
        (0..SMALL_CHUNK_SIZE + CHUNK_SIZE).for_each(|_| queue.push(b"x"));
        assert_eq!(queue.chunks.len(), 2);
        queue.consume(queue.len());
        assert_eq!((queue.chunks.len(), POOL.with_borrow(Vec::len)), (0, 1));
        assert_eq!(SMALL_POOL.with_borrow(Vec::len), 1);
    }

    #[test]
    fn a_block_starts_within_a_page_and_is_whole_again_after_a_loan() {
        let block = take_block().freeze();
        drop(block.slice(7..9000));
        let block = block.try_into_mut().unwrap();
        assert_eq!((block.as_ptr().addr() % PAGE_SIZE, block.len()), (BLOCK_OFFSET, BLOCK_SIZE));
    }
}
