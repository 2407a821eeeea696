//! The fair queue in front of the NSM.
//!
//! Three classes are served round-robin, one call each: the enclave's own requests, plain requests,
//! and batched ones, which all go in a single call. So a flood in one class delays the others by
//! one call a round, and fills no queue but its own.

use std::collections::VecDeque;

const MAX_OWN: usize = 64;
/// Under a second of waiting, even when the other classes are busy.
const MAX_PLAIN: usize = 256;
/// A proof then has at most twelve hashes.
const MAX_LEAVES: usize = 4096;

pub(super) struct FairQueue<Job, Leaf> {
    own: VecDeque<Job>,
    plain: VecDeque<Job>,
    leaves: Vec<Leaf>,
    last: Class,
}

/// The work for one call to the NSM.
#[derive(Debug, PartialEq)]
pub(super) enum Call<Job, Leaf> {
    Single(Job),
    Batch(Vec<Leaf>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Full;

#[derive(Clone, Copy)]
enum Class {
    Own,
    Plain,
    Batch,
}

impl<Job, Leaf> FairQueue<Job, Leaf> {
    pub(super) fn new() -> Self {
        Self {
            own: VecDeque::new(),
            plain: VecDeque::new(),
            leaves: Vec::new(),
            last: Class::Batch,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.own.len() + self.plain.len() + self.leaves.len()
    }

    pub(super) fn push_own(&mut self, job: Job) -> Result<(), Full> {
        (self.own.len() < MAX_OWN).then(|| self.own.push_back(job)).ok_or(Full)
    }

    pub(super) fn push_plain(&mut self, job: Job) -> Result<(), Full> {
        (self.plain.len() < MAX_PLAIN).then(|| self.plain.push_back(job)).ok_or(Full)
    }

    pub(super) fn push_leaf(&mut self, leaf: Leaf) -> Result<(), Full> {
        (self.leaves.len() < MAX_LEAVES).then(|| self.leaves.push(leaf)).ok_or(Full)
    }

    /// No timer holds a batch open: it is what arrived while the NSM was busy, and waiting longer
    /// gains no throughput.
    pub(super) fn pop(&mut self) -> Option<Call<Job, Leaf>> {
        (0..3).find_map(|_| {
            self.last = match self.last {
                Class::Own => Class::Plain,
                Class::Plain => Class::Batch,
                Class::Batch => Class::Own,
            };
            match self.last {
                Class::Own => self.own.pop_front().map(Call::Single),
                Class::Plain => self.plain.pop_front().map(Call::Single),
                Class::Batch if self.leaves.is_empty() => None,
                Class::Batch => Some(Call::Batch(std::mem::take(&mut self.leaves))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_in_every_class_starves_none() {
        let mut queue = FairQueue::new();
        for _ in 0..100 {
            while queue.push_own("own").is_ok() {}
            while queue.push_plain("plain").is_ok() {}
            while queue.push_leaf(()).is_ok() {}
            assert_eq!(queue.pop(), Some(Call::Single("own")));
            assert_eq!(queue.pop(), Some(Call::Single("plain")));
            assert_eq!(queue.pop(), Some(Call::Batch(vec![(); MAX_LEAVES])));
        }
    }

    #[test]
    fn a_class_alone_gets_every_call_in_order() {
        let mut queue = FairQueue::<_, ()>::new();
        (0..MAX_PLAIN).for_each(|job| queue.push_plain(job).unwrap());
        assert_eq!(queue.push_plain(MAX_PLAIN), Err(Full));
        (0..MAX_PLAIN).for_each(|job| assert_eq!(queue.pop(), Some(Call::Single(job))));
        assert_eq!(queue.pop(), None);
    }
}
