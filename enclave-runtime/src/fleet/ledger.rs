//! The state that a fleet shares: named values, each with a version of its own.
//!
//! Merging keeps the later version of each value. So copies converge in any order, and a renewed
//! certificate on one enclave does not undo a write of the app's on another.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use minicbor::{Decoder, Encoder, decode};
use vestibule_attest::Sha256;

/// Names all the states that descend from one creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lineage(pub(super) [u8; 16]);

#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) lineage: Lineage,
    entries: BTreeMap<String, (Stamp, Bytes)>,
}

/// Orders the writes of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    /// The writer's time in milliseconds, or one more than the version that it replaced.
    pub(super) version: u64,
    /// Random, to settle a tie the same way everywhere.
    pub(super) lot: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its state is of lineage {theirs}, and ours is of {ours}: two enclaves have created keys")]
pub(super) struct OtherLineage {
    pub(super) ours: Lineage,
    pub(super) theirs: Lineage,
}

impl Ledger {
    pub(super) fn new(lineage: Lineage) -> Self {
        Self { lineage, entries: BTreeMap::new() }
    }

    pub(super) fn get(&self, name: &str) -> Option<&(Stamp, Bytes)> {
        self.entries.get(name)
    }

    /// Writes a value. It is later than the one that it replaces, whatever `stamp` says.
    pub(super) fn put(&mut self, name: &str, value: Bytes, mut stamp: Stamp) {
        if let Some((old, _)) = self.get(name) {
            stamp.version = stamp.version.max(old.version.saturating_add(1));
        }
        self.entries.insert(name.to_owned(), (stamp, value));
    }

    /// Takes each value of `other` that is later than ours, and says whether there was any.
    pub(super) fn merge(&mut self, other: Self) -> Result<bool, OtherLineage> {
        if other.lineage != self.lineage {
            return Err(OtherLineage { ours: self.lineage, theirs: other.lineage });
        }
        let mut has_changed = false;
        for (name, entry) in other.entries {
            if self.get(&name).is_none_or(|(ours, _)| *ours < entry.0) {
                self.entries.insert(name, entry);
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// The version of its latest value.
    pub(super) fn version(&self) -> u64 {
        self.entries.values().map(|(stamp, _)| stamp.version).max().unwrap_or(0)
    }

    /// Equal for equal ledgers. It hashes no value, since the parent sees it.
    pub(super) fn digest(&self) -> Sha256 {
        Sha256::of(&self.write(|_| &[]))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        self.write(|value| value)
    }

    fn write(&self, show: fn(&[u8]) -> &[u8]) -> Vec<u8> {
        let mut out = Encoder::new(Vec::new());
        let written = out.bytes(&self.lineage.0).and_then(|out| {
            self.entries.iter().try_for_each(|(name, (stamp, value))| {
                out.str(name)?.u64(stamp.version)?.u64(stamp.lot)?.bytes(show(value))?.ok()
            })
        });
        written.expect("a vector takes any write");
        out.into_writer()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, decode::Error> {
        let mut input = Decoder::new(bytes);
        let mut ledger =
            Self::new(Lineage(input.bytes()?.try_into().map_err(decode::Error::custom)?));
        while input.position() < bytes.len() {
            let name = input.str()?.to_owned();
            let stamp = Stamp { version: input.u64()?, lot: input.u64()? };
            ledger.entries.insert(name, (stamp, Bytes::copy_from_slice(input.bytes()?)));
        }
        Ok(ledger)
    }
}

impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(writes: &[(&str, &'static str, u64, u64)]) -> Ledger {
        let mut ledger = Ledger::new(Lineage([1; 16]));
        for &(name, value, version, lot) in writes {
            ledger.put(name, value.into(), Stamp { version, lot });
        }
        ledger
    }

    #[test]
    fn copies_converge_and_an_older_value_never_replaces_a_newer() {
        let mut one = ledger(&[("key", "renewed", 9, 0), ("app", "old", 2, 0), ("tie", "a", 5, 1)]);
        let mut two = ledger(&[("key", "first", 1, 7), ("app", "new", 3, 0), ("tie", "b", 5, 2)]);
        let stale = one.clone();
        assert_eq!(one.merge(Ledger::decode(&two.encode()).unwrap()), Ok(true));
        assert_eq!(two.merge(stale.clone()), Ok(true));
        assert_eq!(one.merge(stale), Ok(false));
        assert_eq!(one.digest(), two.digest());
        assert_eq!(
            ["key", "app", "tie"].map(|name| &one.get(name).unwrap().1),
            ["renewed", "new", "b"]
        );
    }

    #[test]
    fn a_write_is_later_than_what_it_replaces_even_by_a_slow_clock() {
        let written = ledger(&[("app", "first", 100, 9), ("app", "second", 50, 0)]);
        assert_eq!(written.version(), 101);
    }

    #[test]
    fn another_lineage_is_never_merged() {
        let mut other = ledger(&[("app", "theirs", 9, 0)]);
        other.lineage = Lineage([2; 16]);
        let mut ours = ledger(&[]);
        assert!(ours.merge(other).is_err());
        assert!(ours.get("app").is_none());
    }
}
