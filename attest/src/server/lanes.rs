//! Who gets the NSM next.
//!
//! Three lanes take turns, one call each: the enclave's own requests, plain requests, and batched
//! ones, which all go in a single call. So a flood in one lane delays the others by one call a
//! turn, and fills no queue but its own.

use std::collections::VecDeque;

const MAX_OWN: usize = 64;
/// Under a second of waiting, even when the other lanes take their turns.
const MAX_PLAIN: usize = 256;
/// A proof then has at most twelve hashes.
const MAX_LEAVES: usize = 4096;

pub(super) struct Lanes<Job, Leaf> {
    own: VecDeque<Job>,
    plain: VecDeque<Job>,
    leaves: Vec<Leaf>,
    last: Lane,
}

/// The work for one call to the NSM.
#[derive(Debug, PartialEq)]
pub(super) enum Turn<Job, Leaf> {
    Single(Job),
    Batch(Vec<Leaf>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Full;

#[derive(Clone, Copy)]
enum Lane {
    Own,
    Plain,
    Batch,
}

impl<Job, Leaf> Lanes<Job, Leaf> {
    pub(super) fn new() -> Self {
        Self { own: VecDeque::new(), plain: VecDeque::new(), leaves: Vec::new(), last: Lane::Batch }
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

    pub(super) fn next_turn(&mut self) -> Option<Turn<Job, Leaf>> {
        (0..3).find_map(|_| {
            self.last = match self.last {
                Lane::Own => Lane::Plain,
                Lane::Plain => Lane::Batch,
                Lane::Batch => Lane::Own,
            };
            match self.last {
                Lane::Own => self.own.pop_front().map(Turn::Single),
                Lane::Plain => self.plain.pop_front().map(Turn::Single),
                Lane::Batch if self.leaves.is_empty() => None,
                Lane::Batch => Some(Turn::Batch(std::mem::take(&mut self.leaves))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_in_every_lane_starves_none() {
        let mut lanes = Lanes::new();
        for _ in 0..100 {
            while lanes.push_own("own").is_ok() {}
            while lanes.push_plain("plain").is_ok() {}
            while lanes.push_leaf(()).is_ok() {}
            assert_eq!(lanes.next_turn(), Some(Turn::Single("own")));
            assert_eq!(lanes.next_turn(), Some(Turn::Single("plain")));
            assert_eq!(lanes.next_turn(), Some(Turn::Batch(vec![(); MAX_LEAVES])));
        }
    }

    #[test]
    fn a_lane_alone_gets_every_turn_in_order() {
        let mut lanes = Lanes::<_, ()>::new();
        (0..MAX_PLAIN).for_each(|job| lanes.push_plain(job).unwrap());
        assert_eq!(lanes.push_plain(MAX_PLAIN), Err(Full));
        (0..MAX_PLAIN).for_each(|job| assert_eq!(lanes.next_turn(), Some(Turn::Single(job))));
        assert_eq!(lanes.next_turn(), None);
    }
}
