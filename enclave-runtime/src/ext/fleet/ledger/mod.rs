//! The state that a fleet shares, and how two copies of it merge.
//!
//! A parent can cut its enclave off for as long as it likes, so the time of a write says nothing
//! of the age of its contents. The two kinds of value deal with that in their own ways:
//!
//! - The app makes its state from an earlier one. So that is a [`Register`], in which only a
//!   descendant replaces a version, and a fork waits for the app.
//! - The runtime makes each key, certificate, challenge and lease anew, and never from an earlier
//!   one. So the [`Stamp`] of such an entry is the age of its contents, and settles every fork.

mod encoding;
mod history;
mod register;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;

pub(super) use self::history::WriteId;
pub(super) use self::register::{Register, Tag};

/// Names all the states that descend from one creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lineage(pub(super) [u8; 16]);

#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) lineage: Lineage,
    pub(super) app: Register,
    entries: BTreeMap<String, (Stamp, Bytes)>,
}

/// Orders the writes of one of the runtime's entries. The highest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    /// The writer's time in milliseconds, or one more than the version that it replaced.
    version: u64,
    /// When a first value was made. The oldest wins, since the fleet may be using it.
    created: Reverse<u64>,
    /// Random, to settle a tie the same way everywhere.
    lot: u64,
}

impl Stamp {
    /// For a value that replaces all that were written before `now`.
    pub(super) fn latest(now: u64, lot: u64) -> Self {
        Self { version: now, created: Reverse(0), lot }
    }

    /// For a value that fills a gap, and so must replace nothing that a peer had by `now`.
    pub(super) fn first(now: u64, lot: u64) -> Self {
        Self { version: 0, created: Reverse(now), lot }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its state is of lineage {theirs}, and ours is of {ours}: two enclaves have created keys")]
pub(super) struct OtherLineage {
    pub(super) ours: Lineage,
    pub(super) theirs: Lineage,
}

impl Ledger {
    pub(super) fn new(lineage: Lineage) -> Self {
        Self { lineage, app: Register::default(), entries: BTreeMap::new() }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Bytes> {
        self.entries.get(name).map(|(_, value)| value)
    }

    /// Writes an entry. It is later than the one that it replaces, whatever `stamp` says.
    ///
    /// `value` must be new. One that was made from the ledger's would let a parent roll that back.
    pub(super) fn put(&mut self, name: &str, value: Bytes, mut stamp: Stamp) {
        if let Some((old, _)) = self.entries.get(name) {
            stamp.version = stamp.version.max(old.version.saturating_add(1));
        }
        self.entries.insert(name.to_owned(), (stamp, value));
    }

    /// Takes all of `other` that we lack, and says whether there was any.
    pub(super) fn merge(&mut self, other: Self) -> Result<bool, OtherLineage> {
        if other.lineage != self.lineage {
            return Err(OtherLineage { ours: self.lineage, theirs: other.lineage });
        }
        let mut has_changed = self.app.merge(other.app);
        for (name, entry) in other.entries {
            if self.entries.get(&name).is_none_or(|(ours, _)| *ours < entry.0) {
                self.entries.insert(name, entry);
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// The highest version or write number in it.
    pub(super) fn version(&self) -> u64 {
        let versions = self.entries.values().map(|(stamp, _)| stamp.version);
        versions.chain(self.app.heads().map(|head| head.number)).max().unwrap_or(0)
    }
}

impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}
