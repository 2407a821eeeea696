//! The app's state, as a multi-value register: every version that no other descends from.
//!
//! The first is this enclave's own, which its app reads, and only a descendant replaces it. The
//! others are conflicts. They spread to every peer, and stay until a write descends from them.

use std::cmp::Reverse;

use bytes::Bytes;
use vestibule_attest::Sha256;

use super::history::{History, WriteId};

/// The most versions that an enclave holds, and the most different values among them. One that is
/// left out stays with the enclaves whose own it is, and comes back when there is room.
pub(super) const MAX_VERSIONS: usize = 32;
pub(super) const MAX_VALUES: usize = 4;

#[derive(Clone, Default)]
pub(in crate::ext::fleet) struct Register(pub(super) Vec<Version>);

#[derive(Clone)]
pub(super) struct Version {
    pub(super) history: History,
    pub(super) value: Bytes,
}

/// Names the versions that a reader saw. It hashes no value.
pub(in crate::ext::fleet) type Tag = Sha256;

impl Register {
    pub(in crate::ext::fleet) const MAX_LEN: usize = 1024 * 1024;

    pub(in crate::ext::fleet) fn value(&self) -> Option<&Bytes> {
        self.0.first().map(|own| &own.value)
    }

    /// Each value that differs from our own. Enclaves that wrote the same bytes have no conflict.
    pub(in crate::ext::fleet) fn conflicts(&self) -> Vec<Bytes> {
        let mut values = Vec::new();
        for Version { value, .. } in self.0.iter().skip(1) {
            if Some(value) != self.value() && !values.contains(value) {
                values.push(value.clone());
            }
        }
        values
    }

    /// Names our own version.
    pub(in crate::ext::fleet) fn own_tag(&self) -> Tag {
        tag(b"own", self.heads().take(1))
    }

    /// What [`own_tag`](Self::own_tag) is just after `write`.
    pub(in crate::ext::fleet) fn tag_of(write: WriteId) -> Tag {
        tag(b"own", [write].into_iter())
    }

    /// Names all the versions, whichever is our own.
    pub(in crate::ext::fleet) fn full_tag(&self) -> Tag {
        tag(b"all", self.heads())
    }

    pub(super) fn heads(&self) -> impl Iterator<Item = WriteId> {
        self.0.iter().map(|version| version.history.head)
    }

    /// The number of the last write of `writer`'s that is here, or has a descendant here.
    pub(in crate::ext::fleet) fn last_of(&self, writer: u128) -> Option<u64> {
        self.0.iter().filter_map(|version| version.history.last_of(writer)).max()
    }

    /// Replaces the versions that `read` names, unless they have changed since.
    pub(in crate::ext::fleet) fn write(
        &mut self,
        writer: u128,
        read: Tag,
        value: Bytes,
    ) -> Option<WriteId> {
        let has_read_all = read == self.full_tag();
        if !has_read_all && read != self.own_tag() {
            return None;
        }
        let seen = self.0.iter().filter(|old| has_read_all || Some(&old.value) == self.value());
        let parents: Vec<_> = seen.map(|old| &old.history).collect();
        let history = History::after(&parents, writer);
        let head = history.head;
        self.add(Version { history, value });
        self.trim();
        Some(head)
    }

    /// Takes the versions of `other` that we lack, and says whether anything has changed.
    pub(super) fn merge(&mut self, other: Self) -> bool {
        let before = self.full_tag();
        // The peer's own comes first, so of several descendants of ours we follow that one.
        for version in other.0 {
            if !self.0.iter().any(|ours| ours.history.includes(&version.history)) {
                self.add(version);
            }
        }
        self.trim();
        self.full_tag() != before
    }

    fn add(&mut self, new: Version) {
        let replaces_own = self.0.first().is_some_and(|own| new.history.includes(&own.history));
        self.0.retain(|old| !new.history.includes(&old.history));
        self.0.insert(if replaces_own { 0 } else { self.0.len() }, new);
    }

    /// Keeps our own version, and then those with the highest numbers. Equal values share memory.
    fn trim(&mut self) {
        if let Some((_, others)) = self.0.split_first_mut() {
            others.sort_by_key(|version| Reverse(version.history.head));
        }
        let mut values: Vec<Bytes> = Vec::new();
        self.0.retain_mut(|version| {
            match values.iter().find(|value| **value == version.value) {
                Some(value) => version.value = value.clone(),
                None if values.len() < MAX_VALUES => values.push(version.value.clone()),
                None => return false,
            }
            true
        });
        self.0.truncate(MAX_VERSIONS);
    }
}

fn tag(kind: &[u8], heads: impl Iterator<Item = WriteId>) -> Tag {
    let mut heads: Vec<_> = heads.collect();
    heads.sort();
    let mut bytes = kind.to_vec();
    for head in heads {
        bytes.extend(head.number.to_be_bytes());
        bytes.extend(head.writer.to_be_bytes());
    }
    Sha256::of(&bytes)
}
