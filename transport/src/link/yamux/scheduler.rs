//! The write scheduler: which stream writes next, when the link is slower than its streams.
//!
//! Bulk may queue only while little waits, and streams that are held back go round-robin, one
//! frame each. Small messages may queue far longer, so they pass all the bulk that is held back.

use std::collections::VecDeque;

/// Bulk is held back once this much waits.
const BULK_BACKLOG: usize = 28 * 1024;

/// Small messages are held back too once this much waits.
pub(super) const SMALL_BACKLOG: usize = 512 * 1024;

/// Writes of this size and more are bulk.
pub(crate) const BULK_SIZE: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Small,
    Bulk,
}

/// One stream's state in the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum QueueState {
    #[default]
    Idle,
    Queued(Traffic),
    Scheduled,
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    small: VecDeque<u32>,
    bulk: VecDeque<u32>,
}

impl Scheduler {
    /// Whether a stream may queue one frame behind `backlog` bytes. If not, it has to wait.
    pub(super) fn admit(
        &mut self,
        id: u32,
        state: &mut QueueState,
        traffic: Traffic,
        backlog: usize,
    ) -> bool {
        let (queue, limit) = self.queue(traffic);
        let may_write = match *state {
            QueueState::Idle => queue.is_empty() && backlog < limit,
            QueueState::Queued(_) => return false,
            QueueState::Scheduled => backlog < SMALL_BACKLOG,
        };
        *state = if may_write {
            QueueState::Idle
        } else {
            queue.push_back(id);
            QueueState::Queued(traffic)
        };
        may_write
    }

    /// Forgets a stream that is being released.
    pub(super) fn remove(&mut self, id: u32, state: QueueState) {
        if let QueueState::Queued(traffic) = state {
            self.queue(traffic).0.retain(|&waiting| waiting != id);
        }
    }

    /// Whether [`Self::schedule`] would return any stream.
    pub(super) fn can_schedule(&self, backlog: usize) -> bool {
        (!self.small.is_empty() && backlog < SMALL_BACKLOG)
            || (!self.bulk.is_empty() && backlog < BULK_BACKLOG)
    }

    /// The streams that may write now: as many small writers as surely fit, and one of bulk.
    pub(super) fn schedule(&mut self, backlog: usize) -> impl Iterator<Item = u32> {
        let small = SMALL_BACKLOG.saturating_sub(backlog).div_ceil(BULK_SIZE);
        let bulk = self.bulk.pop_front_if(|_| backlog < BULK_BACKLOG);
        // Bulk is first, or a flood of small messages could fill the space that it was woken for.
        bulk.into_iter().chain(self.small.drain(..small.min(self.small.len())))
    }

    fn queue(&mut self, traffic: Traffic) -> (&mut VecDeque<u32>, usize) {
        match traffic {
            Traffic::Small => (&mut self.small, SMALL_BACKLOG),
            Traffic::Bulk => (&mut self.bulk, BULK_BACKLOG),
        }
    }
}
