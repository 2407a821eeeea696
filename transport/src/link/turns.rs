//! Whose turn it is to write, when the link is slower than its streams.
//!
//! Bulk may queue only while little waits, and streams that are held back take turns, one frame
//! each. Small messages may queue far longer, so they pass all the bulk that has yet to queue.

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

/// Where one stream stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Place {
    #[default]
    NotWaiting,
    Waiting(Traffic),
    Called,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    small: VecDeque<u32>,
    bulk: VecDeque<u32>,
}

impl Turns {
    /// Whether a stream may queue one frame behind `backlog` bytes. If not, it is put in line.
    pub(super) fn ask(
        &mut self,
        id: u32,
        place: &mut Place,
        traffic: Traffic,
        backlog: usize,
    ) -> bool {
        let (line, limit) = self.line(traffic);
        let may_write = match *place {
            Place::NotWaiting => line.is_empty() && backlog < limit,
            Place::Waiting(_) => return false,
            Place::Called => backlog < SMALL_BACKLOG,
        };
        *place = if may_write {
            Place::NotWaiting
        } else {
            line.push_back(id);
            Place::Waiting(traffic)
        };
        may_write
    }

    /// Takes a stream that is going away out of line.
    pub(super) fn leave(&mut self, id: u32, place: Place) {
        if let Place::Waiting(traffic) = place {
            self.line(traffic).0.retain(|&waiting| waiting != id);
        }
    }

    /// Whether [`Self::call`] would name anyone.
    pub(super) fn can_call(&self, backlog: usize) -> bool {
        (!self.small.is_empty() && backlog < SMALL_BACKLOG)
            || (!self.bulk.is_empty() && backlog < BULK_BACKLOG)
    }

    /// The streams whose turn has come: as many small writers as surely fit, and one of bulk.
    pub(super) fn call(&mut self, backlog: usize) -> impl Iterator<Item = u32> {
        let small = SMALL_BACKLOG.saturating_sub(backlog).div_ceil(BULK_SIZE);
        let bulk = self.bulk.pop_front_if(|_| backlog < BULK_BACKLOG);
        // Bulk is first, or a flood of small messages could fill the room that it was called for.
        bulk.into_iter().chain(self.small.drain(..small.min(self.small.len())))
    }

    fn line(&mut self, traffic: Traffic) -> (&mut VecDeque<u32>, usize) {
        match traffic {
            Traffic::Small => (&mut self.small, SMALL_BACKLOG),
            Traffic::Bulk => (&mut self.bulk, BULK_BACKLOG),
        }
    }
}
