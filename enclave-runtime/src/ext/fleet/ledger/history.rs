//! Which writes a version of the app's state descends from: a version vector of bounded size.
//!
//! Each of an enclave's writes descends from its last, so one number for each writer says it all.
//! To forget a writer is safe: its write then looks like a conflict, and never like an ancestor.

/// How many writers a history names. An enclave that lags by more sees a false conflict.
pub(super) const MAX_WRITERS: usize = 256;

/// Names one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::ext::fleet) struct WriteId {
    /// Higher than that of every write that it descends from.
    pub(in crate::ext::fleet) number: u64,
    /// Random for each run of an enclave.
    pub(super) writer: u128,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct History {
    /// The write that made this version.
    pub(super) head: WriteId,
    /// The last write of each other writer that it descends from, the nearest first.
    pub(super) ancestors: Vec<WriteId>,
}

impl History {
    /// The history of a new write that descends from all of `parents`.
    pub(super) fn after(parents: &[&Self], writer: u128) -> Self {
        let highest = parents.iter().map(|parent| parent.head.number).max().unwrap_or(0);
        let head = WriteId { number: highest.saturating_add(1), writer };
        // The parents take turns, so that a long history cannot push out the head of a short one.
        let nearest_first = (0..MAX_WRITERS)
            .flat_map(|at| parents.iter().filter_map(move |parent| parent.writes().nth(at)));
        let mut ancestors: Vec<WriteId> = Vec::new();
        for write in nearest_first.filter(|write| write.writer != writer) {
            if let Some(known) = ancestors.iter_mut().find(|known| known.writer == write.writer) {
                known.number = known.number.max(write.number);
            } else if ancestors.len() < MAX_WRITERS - 1 {
                ancestors.push(write);
            }
        }
        Self { head, ancestors }
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = WriteId> {
        [self.head].into_iter().chain(self.ancestors.iter().copied())
    }

    /// The number of the last write of `writer`'s in this history.
    pub(super) fn last_of(&self, writer: u128) -> Option<u64> {
        self.writes().find(|write| write.writer == writer).map(|write| write.number)
    }

    /// Whether this is `other`, or is known to descend from it.
    pub(super) fn includes(&self, other: &Self) -> bool {
        self.last_of(other.head.writer) >= Some(other.head.number)
    }
}
