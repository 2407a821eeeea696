//! Which PCRs, root and age to accept.

#[cfg(feature = "policy-file")]
pub(crate) mod file;
#[cfg(feature = "policy-file")]
mod printed;

use std::collections::BTreeMap;
use std::time::Duration;

#[cfg(feature = "policy-file")]
pub use file::PolicyFileError;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use super::root::AWS_ROOT;
use crate::format::certificate::Certificate;
use crate::format::document::{PCR_COUNT, PCR_LENGTHS, is_zero};
use crate::format::encoding::without_bom;
use crate::{Document, Refusal, SETTINGS_PCR, Sha256, Timestamp};

/// Which enclaves to accept.
///
/// It trusts AWS's root and refuses debug enclaves, unless [`danger`](crate::danger) says otherwise.
///
/// ```
/// use vestibule_attest::{PcrSet, Policy};
///
/// # let (old, new) = ("a1".repeat(48), "b2".repeat(48));
/// // During a deployment, both images are acceptable.
/// let policy = Policy::new([
///     PcrSet::new().with_hex(0, &old)?,
///     PcrSet::new().with_hex(0, &new)?,
/// ])?;
/// # Ok::<(), vestibule_attest::PolicyError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    accepted: Vec<PcrSet>,
    max_age: Duration,
    pub(crate) clock_skew: Duration,
    pub(crate) root: Sha256,
    pub(crate) allow_debug: bool,
}

impl Policy {
    /// Accepts an enclave that matches every PCR of any one set.
    ///
    /// Each set must pin the image (PCR0) or its signer (PCR8).
    pub fn new(accepted: impl IntoIterator<Item = PcrSet>) -> Result<Self, PolicyError> {
        let accepted: Vec<_> = accepted.into_iter().collect();
        if accepted.is_empty() {
            return Err(PolicyError::Empty);
        }
        if let Some(set) = accepted.iter().position(|set| !set.pins_code()) {
            return Err(PolicyError::Unpinned { set });
        }
        Ok(Self {
            accepted,
            max_age: Duration::from_secs(300),
            clock_skew: Duration::from_secs(60),
            root: AWS_ROOT,
            allow_debug: false,
        })
    }

    /// How old a live document may be, by the verifier's clock. The default is five minutes.
    #[must_use]
    pub fn with_max_age(self, max_age: Duration) -> Self {
        Self { max_age, ..self }
    }

    /// How far a live document may be ahead of the verifier's clock, and how far that clock may be
    /// outside a certificate's dates. The default is one minute.
    #[must_use]
    pub fn with_clock_skew(self, clock_skew: Duration) -> Self {
        Self { clock_skew, ..self }
    }

    /// Also accepts an enclave with settings that no set pins. Its parent then chooses them freely.
    #[must_use]
    pub fn with_any_settings(mut self) -> Self {
        self.accepted.iter_mut().for_each(|set| set.takes_any_settings = true);
        self
    }

    pub(crate) fn with_root(self, pem: &[u8]) -> Result<Self, PolicyError> {
        let roots: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem))
            .collect::<Result<_, _>>()
            .map_err(|_| PolicyError::Root("its PEM is damaged".to_owned()))?;
        let [root] = roots.as_slice() else {
            let problem = format!("it holds {} PEM certificates, not one", roots.len());
            return Err(PolicyError::Root(problem));
        };
        Certificate::parse(root).map_err(|fault| PolicyError::Root(format!("it {fault}")))?;
        Ok(Self { root: Sha256::of(root), ..self })
    }

    pub(crate) fn check_fresh(&self, made: Timestamp, now: Timestamp) -> Result<(), Refusal> {
        if now.since(made) > self.max_age {
            Err(Refusal::Stale { made, now })
        } else if made.since(now) > self.clock_skew {
            Err(Refusal::Future { made, now })
        } else {
            Ok(())
        }
    }

    /// How many PCRs of the nearest set differ from the document's.
    pub(crate) fn mismatches(&self, document: &Document) -> usize {
        self.accepted.iter().map(|set| set.differences(document).count()).min().unwrap_or_default()
    }

    pub(crate) fn check_pcrs(&self, document: &Document) -> Result<(), Refusal> {
        if document.is_debug() && !self.allow_debug {
            return Err(Refusal::Debug);
        }
        let (set, nearest) = (self.accepted.iter().enumerate())
            .min_by_key(|(_, set)| (set.differences(document).count(), set.ignores_settings()))
            .expect("a policy has at least one set");
        match nearest.differences(document).next() {
            None if nearest.ignores_settings() && document.has_settings() => {
                Err(Refusal::Settings { actual: document.pcr(SETTINGS_PCR).map(<[u8]>::to_vec) })
            }
            None => Ok(()),
            Some((index, expected)) => Err(Refusal::Pcr {
                index,
                expected: expected.to_vec(),
                actual: document.pcr(index).map(<[u8]>::to_vec),
                set,
                sets: self.accepted.len(),
            }),
        }
    }
}

/// PCR values that must all match. PCRs that it does not name may have any value, but an enclave
/// that has settings needs a set with PCR16.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PcrSet {
    pcrs: BTreeMap<u8, Vec<u8>>,
    takes_any_settings: bool,
}

impl PcrSet {
    /// A set that names no PCR yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a PCR.
    pub fn with(mut self, index: u8, value: &[u8]) -> Result<Self, PolicyError> {
        if index >= PCR_COUNT {
            Err(PolicyError::PcrIndex(index))
        } else if !PCR_LENGTHS.contains(&value.len()) {
            Err(PolicyError::PcrLength { index, digits: 2 * value.len() })
        } else if self.pcrs.insert(index, value.to_vec()).is_some() {
            Err(PolicyError::PcrRepeated(index))
        } else {
            Ok(self)
        }
    }

    /// Adds a PCR that is written in hex, in either case, with or without `0x`.
    pub fn with_hex(self, index: u8, value: &str) -> Result<Self, PolicyError> {
        let value = value.trim();
        let value = value.strip_prefix("0x").or(value.strip_prefix("0X")).unwrap_or(value);
        if let Some(found) = value.chars().find(|digit| !digit.is_ascii_hexdigit()) {
            return Err(PolicyError::PcrNotHex { index, found });
        }
        let digits = value.len();
        self.with(index, &hex::decode(value).map_err(|_| PolicyError::PcrLength { index, digits })?)
    }

    fn pins_code(&self) -> bool {
        // Every unsigned image has a PCR8 of zeros. A PCR0 of zeros matches only debug enclaves,
        // which have a switch of their own.
        self.pcrs.contains_key(&0) || self.pcrs.get(&8).is_some_and(|signer| !is_zero(signer))
    }

    fn ignores_settings(&self) -> bool {
        !self.takes_any_settings && !self.pcrs.contains_key(&SETTINGS_PCR)
    }

    fn differences(&self, document: &Document) -> impl Iterator<Item = (u8, &[u8])> {
        let pcrs = self.pcrs.iter().map(|(&index, value)| (index, value.as_slice()));
        pcrs.filter(|&(index, value)| document.pcr(index) != Some(value))
    }
}

/// Why a policy cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// It has no set of PCRs.
    #[error("the policy lists no PCRs: pin the image (PCR0) or its signer (PCR8)")]
    Empty,
    /// A set would match enclaves that run any code.
    #[error(
        "PCR set {} would accept any code: pin the image (PCR0) or its signer (a PCR8 that is not zero)",
        set + 1
    )]
    Unpinned {
        /// Which set, from zero.
        set: usize,
    },
    /// There is no PCR with this index.
    #[error("PCR{0} does not exist: they run from 0 to 31")]
    PcrIndex(u8),
    /// One set names this PCR twice.
    #[error("PCR{0} is given twice in one set")]
    PcrRepeated(u8),
    /// A value is not hex.
    #[error("PCR{index} contains {found:?}, which is not a hex digit")]
    PcrNotHex {
        /// Which PCR.
        index: u8,
        /// The first character that is out of place.
        found: char,
    },
    /// A value has a length that no PCR has.
    #[error("PCR{index} has {digits} hex digits, and a SHA-384 PCR has 96")]
    PcrLength {
        /// Which PCR.
        index: u8,
        /// Its length.
        digits: usize,
    },
    /// The root certificate cannot be read, for this reason.
    #[error("the root certificate is unusable: {0}")]
    Root(String),
    /// It names a root of its own, and was not read through [`danger`](crate::danger).
    #[error(
        "the policy's `root` would replace AWS's, so whoever has its key could forge any document: \
         remove it, or for a simulated enclave add --allow-simulated (in Rust, call \
         `danger::policy_from_file` or `danger::parse_policy`; in Python and JavaScript, set \
         `allow_simulated` or `allowSimulated`)"
    )]
    OwnRoot,
    /// The text is not a policy. The message gives the line.
    #[error("{0}")]
    Syntax(String),
}
