//! Batches: one document answers many requests, by signing the root of a Merkle tree over them.
//!
//! Hashing is RFC 6962's. Its tree is the one that pairs nodes from the left, level by level, and
//! lifts an unpaired last node unchanged, which is how both directions are written here.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::{Malformed, Nonce, Sha256, TlsBinding};

const LEAF_VERSION: u8 = 1;
const LEAF_DOMAIN: u8 = 0;
const NODE_DOMAIN: u8 = 1;
/// Enough for any tree whose size fits 32 bits.
const MAX_PATH_LEN: usize = 32;
pub(crate) const MAX_PROOF_LEN: usize = 4 + 32 * MAX_PATH_LEN;

/// Shows that one request is a leaf of a batch.
///
/// It prints as the value of the `Vestibule-Proof` header: in base64, the leaf's index as four
/// big-endian bytes, then the sibling hashes from the leaf upward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    index: u32,
    path: Vec<Sha256>,
}

impl Proof {
    /// Reads the value of the `Vestibule-Proof` header.
    pub fn parse(header: &[u8]) -> Result<Self, Malformed> {
        const MAX_HEADER_LEN: usize = MAX_PROOF_LEN.div_ceil(3) * 4;
        if header.len() > MAX_HEADER_LEN {
            return Err(malformed("it is longer than any tree needs"));
        }
        Self::from_bytes(
            &BASE64_STANDARD.decode(header).map_err(|_| malformed("it is not base64"))?,
        )
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        match bytes.split_first_chunk().map(|(index, path)| (index, path.as_chunks())) {
            Some((index, (path, []))) => Ok(Self {
                index: u32::from_be_bytes(*index),
                path: path.iter().copied().map(Sha256).collect(),
            }),
            _ => Err(malformed("it is not an index followed by whole hashes")),
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(4 + 32 * self.path.len());
        bytes.extend_from_slice(&self.index.to_be_bytes());
        self.path.iter().for_each(|hash| bytes.extend_from_slice(&hash.0));
        bytes
    }

    /// The leaf's position, from zero.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The root that `leaf` leads to, unless the proof does not fit a tree of `size` leaves.
    pub(crate) fn root(&self, leaf: Sha256, size: u32) -> Option<Sha256> {
        if self.index >= size {
            return None;
        }
        let mut siblings = self.path.iter();
        let mut hash = leaf;
        let mut index = self.index;
        let mut last = size - 1;
        while last > 0 {
            if index % 2 == 1 {
                hash = node(siblings.next()?, &hash);
            } else if index < last {
                hash = node(&hash, siblings.next()?);
            }
            (index, last) = (index / 2, last / 2);
        }
        siblings.next().is_none().then_some(hash)
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.to_bytes()))
    }
}

fn malformed(problem: &str) -> Malformed {
    Malformed::new("proof", problem)
}

/// The hash of one request's leaf. Fields have fixed widths, so no two requests share bytes.
pub(crate) fn leaf(nonce: &Nonce, tls: Option<&TlsBinding>) -> Sha256 {
    let mut bytes = [0; 99];
    bytes[..3].copy_from_slice(&[LEAF_DOMAIN, LEAF_VERSION, u8::from(tls.is_some())]);
    bytes[3..35].copy_from_slice(&Sha256::of(nonce.as_bytes()).0);
    if let Some(tls) = tls {
        bytes[35..67].copy_from_slice(&tls.key.0);
        bytes[67..].copy_from_slice(&tls.exporter.unwrap_or_default());
    }
    Sha256::of(&bytes)
}

fn node(left: &Sha256, right: &Sha256) -> Sha256 {
    let mut bytes = [NODE_DOMAIN; 65];
    bytes[1..33].copy_from_slice(&left.0);
    bytes[33..].copy_from_slice(&right.0);
    Sha256::of(&bytes)
}

/// A whole tree, from which each request takes its own proof.
#[cfg(feature = "server")]
#[derive(Debug)]
pub(crate) struct Tree {
    /// From the leaves up to the root's children.
    levels: Vec<Vec<Sha256>>,
    pub(crate) root: Sha256,
    pub(crate) size: u32,
}

#[cfg(feature = "server")]
impl Tree {
    /// `None` if there are no leaves, or more than a statement can count.
    pub(crate) fn new(leaves: Vec<Sha256>) -> Option<Self> {
        let size = u32::try_from(leaves.len()).ok()?;
        let mut levels = Vec::new();
        let mut level = leaves;
        while level.len() > 1 {
            let (pairs, unpaired) = level.as_chunks();
            let parents = pairs.iter().map(|[left, right]| node(left, right));
            let above = parents.chain(unpaired.iter().copied()).collect();
            levels.push(std::mem::replace(&mut level, above));
        }
        Some(Self { levels, root: *level.first()?, size })
    }

    pub(crate) fn proof(&self, index: u32) -> Proof {
        let mut path = Vec::with_capacity(self.levels.len());
        for (height, level) in self.levels.iter().enumerate() {
            path.extend(level.get((index as usize >> height) ^ 1));
        }
        Proof { index, path }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaves(size: u32) -> Vec<Sha256> {
        (0..size).map(|index| Sha256::of(&index.to_be_bytes())).collect()
    }

    /// RFC 6962's own definition: split at the largest power of two below the size.
    fn root_by_definition(leaves: &[Sha256]) -> Sha256 {
        if let [leaf] = leaves {
            return *leaf;
        }
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        node(&root_by_definition(left), &root_by_definition(right))
    }

    #[test]
    fn every_proof_leads_to_the_root_that_rfc_6962_defines() {
        for size in (1..=70).chain([255, 256, 257]) {
            let leaves = leaves(size);
            let tree = Tree::new(leaves.clone()).unwrap();
            assert_eq!(tree.root, root_by_definition(&leaves));
            for (index, leaf) in (0..).zip(leaves) {
                let proof = Proof::parse(tree.proof(index).to_string().as_bytes()).unwrap();
                assert_eq!(proof.root(leaf, size), Some(tree.root), "{index} of {size}");
            }
        }
    }

    #[test]
    fn a_proof_fits_only_its_own_index_and_length() {
        for size in 1..=17 {
            let tree = Tree::new(leaves(size)).unwrap();
            for (index, leaf) in (0..).zip(leaves(size)) {
                let proof = tree.proof(index);
                for other in (0..2 * size).chain([u32::MAX]).filter(|&other| other != index) {
                    let moved = Proof { index: other, ..proof.clone() };
                    assert_ne!(moved.root(leaf, size), Some(tree.root));
                }
                let mut longer = proof.clone();
                let mut shorter = proof;
                longer.path.push(leaf);
                assert_eq!(longer.root(leaf, size), None);
                if shorter.path.pop().is_some() {
                    assert_eq!(shorter.root(leaf, size), None);
                }
            }
        }
    }

    #[test]
    fn a_leaf_without_tls_differs_from_any_with_it() {
        let nonce = Nonce::random();
        let zeros = TlsBinding { key: Sha256([0; 32]), exporter: None };
        assert_ne!(leaf(&nonce, None), leaf(&nonce, Some(&zeros)));
    }
}
