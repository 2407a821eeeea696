//! A document's payload, and the form of its fields.

use std::collections::BTreeMap;

use minicbor::Decoder;
use minicbor::data::Type;

use super::cbor::{Reader, required};
use super::certificate::Certificate;
use super::cose::{self, Envelope};
use super::hash::extended_pcr;
use super::settings::{MARKER, MARKER_PCR};
use crate::{CertificateFault, CertificateSummary, Malformed, Statement, Timestamp};

/// PCR indices are below this.
pub(crate) const PCR_COUNT: u8 = 32;
pub(crate) const PCR_LENGTHS: [usize; 3] = [32, 48, 64];
/// AWS gives both 512 and 1024 for `user_data` and `nonce`; its own device test uses 1024.
pub(crate) const MAX_FIELD_LEN: usize = 1024;

/// What an attestation document says. **Anyone can write one**: believe it only when it comes
/// from a [`VerifiedDocument`](crate::VerifiedDocument).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    module_id: String,
    timestamp: Timestamp,
    pcrs: BTreeMap<u8, Vec<u8>>,
    chain: Vec<Vec<u8>>,
    public_key: Option<Vec<u8>>,
    user_data: Option<Vec<u8>>,
    nonce: Option<Vec<u8>>,
}

impl Document {
    /// The size of the largest document, in bytes: a payload of 16 KiB, and its envelope.
    pub const MAX_LEN: usize = cose::MAX_LEN;

    /// Reads a COSE_Sign1 document and checks the form of its fields, but no signature.
    pub fn parse_unverified(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::from_payload(Envelope::parse(bytes)?.payload)
    }

    /// As [`parse_unverified`](Self::parse_unverified), but whatever the algorithm and signature.
    /// It is for what an enclave's own device says, since QEMU's does not sign.
    pub fn parse_own(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::from_payload(cose::payload(bytes)?)
    }

    /// The instance's and the enclave's ids.
    pub fn module_id(&self) -> &str {
        &self.module_id
    }

    /// When the document was made, by the hypervisor's clock.
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// The locked PCRs, by index.
    pub fn pcrs(&self) -> &BTreeMap<u8, Vec<u8>> {
        &self.pcrs
    }

    /// One PCR, if it was locked.
    pub fn pcr(&self, index: u8) -> Option<&[u8]> {
        self.pcrs.get(&index).map(Vec::as_slice)
    }

    /// Whether the image went unmeasured, as in debug mode, where the parent can read the console.
    pub fn is_debug(&self) -> bool {
        // Debug mode leaves PCR3 and PCR4 set, so "all PCRs are zero" would miss it.
        self.pcr(0).is_none_or(is_zero)
    }

    /// Whether the enclave took settings from its parent, which [PCR16](crate::SETTINGS_PCR) measures.
    pub fn has_settings(&self) -> bool {
        self.pcr(MARKER_PCR).is_some_and(|marker| marker == extended_pcr(MARKER))
    }

    /// The enclave's `public_key` field. It is opaque: often it is not DER, or not a key.
    pub fn public_key(&self) -> Option<&[u8]> {
        self.public_key.as_deref()
    }

    /// The enclave's `user_data` field.
    pub fn user_data(&self) -> Option<&[u8]> {
        self.user_data.as_deref()
    }

    /// The `nonce` field.
    pub fn nonce(&self) -> Option<&[u8]> {
        self.nonce.as_deref()
    }

    /// Vestibule's statement, or `None` if `user_data` is something else.
    pub fn statement(&self) -> Result<Option<Statement>, Malformed> {
        self.user_data().map_or(Ok(None), Statement::parse)
    }

    /// The certificates in DER, from the root to the one that signs the document.
    pub fn chain(&self) -> &[Vec<u8>] {
        &self.chain
    }

    /// The name and validity of each certificate in [`chain`](Self::chain).
    pub fn certificates(
        &self,
    ) -> impl Iterator<Item = Result<CertificateSummary, CertificateFault>> {
        self.chain.iter().map(|der| Ok(Certificate::parse(der)?.summary()))
    }

    pub(crate) fn from_payload(payload: &[u8]) -> Result<Self, Malformed> {
        let mut module_id = None;
        let mut digest = None;
        let mut timestamp = None;
        let mut pcrs = None;
        let mut certificate = None;
        let mut cabundle = None;
        let mut public_key = None;
        let mut user_data = None;
        let mut nonce = None;
        Reader::whole("payload", payload, |reader| {
            reader.fields("payload", |reader, key| {
                match key {
                    "module_id" => module_id = Some(reader.read(key, Decoder::str)?),
                    "digest" => digest = Some(reader.read(key, Decoder::str)?),
                    "timestamp" => timestamp = Some(read_timestamp(reader)?),
                    "pcrs" => pcrs = Some(read_pcrs(reader)?),
                    "certificate" => certificate = Some(reader.bytes(key, 1, MAX_FIELD_LEN)?),
                    "cabundle" => cabundle = Some(read_cabundle(reader)?),
                    "public_key" => public_key = read_optional(reader, key)?,
                    "user_data" => user_data = read_optional(reader, key)?,
                    "nonce" => nonce = read_optional(reader, key)?,
                    // Ordinary instances get these, signed under the same root as enclaves' are.
                    "nitrotpm_pcrs" => {
                        let problem = "this document is from NitroTPM, not from an enclave";
                        return Err(Malformed::new(key, problem));
                    }
                    // A field that AWS adds must not lock every client out. It is still signed.
                    _ => reader.read("payload", Decoder::skip)?,
                }
                Ok(())
            })
        })?;

        let module_id = required("module_id", module_id)?;
        if module_id.is_empty() {
            return Err(Malformed::new("module_id", "it is empty"));
        }
        let digest = required("digest", digest)?;
        if digest != "SHA384" {
            return Err(Malformed::new("digest", format!("{digest:?}, not SHA384")));
        }
        let mut chain = required("cabundle", cabundle)?;
        chain.push(required("certificate", certificate)?.to_vec());
        Ok(Self {
            module_id: module_id.to_owned(),
            timestamp: required("timestamp", timestamp)?,
            pcrs: required("pcrs", pcrs)?,
            chain,
            public_key,
            user_data,
            nonce,
        })
    }
}

pub(crate) fn is_zero(pcr: &[u8]) -> bool {
    pcr.iter().all(|&byte| byte == 0)
}

fn read_timestamp(reader: &mut Reader<'_>) -> Result<Timestamp, Malformed> {
    let millis = reader.read("timestamp", Decoder::u64)?;
    Timestamp::from_unix_millis(millis)
        .filter(|_| millis > 0)
        .ok_or_else(|| Malformed::new("timestamp", format!("{millis} is out of range")))
}

fn read_pcrs(reader: &mut Reader<'_>) -> Result<BTreeMap<u8, Vec<u8>>, Malformed> {
    let mut pcrs = BTreeMap::new();
    reader.each("pcrs", Decoder::map, |reader| {
        let index = reader.read("pcrs", Decoder::u8)?;
        let value = reader.read("pcrs", Decoder::bytes)?;
        let problem = if index >= PCR_COUNT {
            "does not exist"
        } else if !PCR_LENGTHS.contains(&value.len()) {
            "is not 32, 48 or 64 bytes"
        } else if pcrs.insert(index, value.to_vec()).is_some() {
            "appears twice"
        } else {
            return Ok(());
        };
        Err(Malformed::new("pcrs", format!("PCR{index} {problem}")))
    })?;
    if pcrs.is_empty() {
        return Err(Malformed::new("pcrs", "it is empty"));
    }
    Ok(pcrs)
}

fn read_cabundle(reader: &mut Reader<'_>) -> Result<Vec<Vec<u8>>, Malformed> {
    let mut bundle = Vec::new();
    reader.each("cabundle", Decoder::array, |reader| {
        bundle.push(reader.bytes("cabundle", 1, MAX_FIELD_LEN)?.to_vec());
        Ok(())
    })?;
    if bundle.is_empty() {
        return Err(Malformed::new("cabundle", "it is empty"));
    }
    Ok(bundle)
}

/// The specification forbids null, but the device writes it for every field that is unset.
fn read_optional(reader: &mut Reader<'_>, field: &str) -> Result<Option<Vec<u8>>, Malformed> {
    if reader.next_is(Type::Null) {
        reader.read(field, Decoder::null)?;
        return Ok(None);
    }
    Ok(Some(reader.bytes(field, 0, MAX_FIELD_LEN)?.to_vec()))
}
