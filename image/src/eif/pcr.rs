//! The PCRs that the hypervisor will report for an image.

use std::fmt;

use aws_lc_rs::digest::{Context, Digest, SHA384, digest};
use serde_json::{Value, json};

use super::header::Section;
use crate::Validity;

/// An image's PCRs.
#[derive(Debug)]
pub struct Measurements {
    /// The kernel, its command line and all ramdisks.
    pub(super) pcr0: Pcr,
    /// The kernel, its command line and the first ramdisk.
    pub(super) pcr1: Pcr,
    /// The other ramdisks: the program, its files and the manifest.
    pub(super) pcr2: Pcr,
    /// The signer's certificate, if the image is signed.
    pub(super) pcr8: Option<Pcr>,
    /// The settings, if they are known.
    pub(super) pcr16: Option<Pcr>,
    /// The dates of that certificate.
    pub validity: Option<Validity>,
}

/// One register's value. It prints as hex.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pcr(pub(super) [u8; 48]);

impl Measurements {
    /// Adds the PCR of settings that have this canonical encoding, if there are any.
    #[must_use]
    pub fn with_settings(self, encoding: Option<&[u8]>) -> Self {
        Self { pcr16: encoding.map(Pcr::of), ..self }
    }

    /// Each PCR's index, and its value, which prints as hex.
    pub fn iter(&self) -> impl Iterator<Item = (u8, impl fmt::Display + use<>)> {
        let always = [(0, self.pcr0), (1, self.pcr1), (2, self.pcr2)];
        let optional = [self.pcr8.map(|pcr| (8, pcr)), self.pcr16.map(|pcr| (16, pcr))];
        always.into_iter().chain(optional.into_iter().flatten())
    }

    /// A policy for `vestibule-attest` that accepts this image and no other.
    pub fn policy(&self) -> String {
        let pcrs: Vec<_> =
            self.iter().map(|(index, pcr)| format!("PCR{index}: \"{pcr}\"")).collect();
        format!("accept:\n  - {}\n", pcrs.join("\n    "))
    }

    /// The JSON that `nitro-cli build-enclave` prints.
    pub fn json(&self) -> String {
        let pcrs = self.iter().map(|(index, pcr)| (format!("PCR{index}"), pcr.to_string()));
        let algorithm = ("HashAlgorithm".to_owned(), "Sha384 { ... }".to_owned());
        let measurements = Value::from_iter([algorithm].into_iter().chain(pcrs));
        format!("{:#}\n", json!({ "Measurements": measurements }))
    }
}

/// One `PCRn: HEX` to a line.
impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|(index, pcr)| writeln!(f, "PCR{index}: {pcr}"))
    }
}

impl Pcr {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self::extended(digest(&SHA384, bytes))
    }

    /// A register that began as zeros and was extended once.
    fn extended(hash: Digest) -> Self {
        let mut pcr = [0; 48];
        let value = digest(&SHA384, &[&pcr, hash.as_ref()].concat());
        pcr.copy_from_slice(value.as_ref());
        Self(pcr)
    }
}

impl fmt::Display for Pcr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Hashes sections as they go by.
pub(super) struct PcrHasher {
    hashes: [Context; 3],
    /// The PCRs that cover the current section.
    covering: &'static [usize],
    has_seen_ramdisk: bool,
}

impl PcrHasher {
    pub(super) fn new() -> Self {
        let hashes = std::array::from_fn(|_| Context::new(&SHA384));
        Self { hashes, covering: &[], has_seen_ramdisk: false }
    }

    pub(super) fn begin(&mut self, section: Section) {
        self.covering = match section {
            Section::Ramdisk if self.has_seen_ramdisk => &[0, 2],
            Section::Kernel | Section::Cmdline | Section::Ramdisk => &[0, 1],
            Section::Signature | Section::Metadata => &[],
        };
        self.has_seen_ramdisk |= section == Section::Ramdisk;
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        self.covering.iter().for_each(|&pcr| self.hashes[pcr].update(bytes));
    }

    /// The measurements of an unsigned image that ends here.
    pub(super) fn measurements(&self) -> Measurements {
        let [pcr0, pcr1, pcr2] = self.hashes.clone().map(|hash| Pcr::extended(hash.finish()));
        Measurements { pcr0, pcr1, pcr2, pcr8: None, pcr16: None, validity: None }
    }
}
