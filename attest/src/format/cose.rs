//! The COSE_Sign1 envelope (RFC 9052), in the one shape that AWS specifies.

use minicbor::Decoder;
use minicbor::data::Type;

use super::cbor::{self, Reader};
use crate::Malformed;
use crate::crypto::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};

const SIGN1_TAG: u64 = 18;
/// `{1: -35}`: the algorithm is ES384.
const PROTECTED_HEADER: &[u8] = &[0xa1, 0x01, 0x38, 0x22];
const MAX_PAYLOAD_LEN: usize = 16_384;
/// The largest payload, and its envelope.
pub(super) const MAX_LEN: usize = MAX_PAYLOAD_LEN + 256;
/// r, then s.
const SIGNATURE_LEN: usize = 96;

pub(crate) struct Envelope<'a> {
    pub(crate) payload: &'a [u8],
    pub(crate) signature: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        const PART: &str = "COSE_Sign1";
        if bytes.len() > MAX_LEN {
            return Err(Malformed::new(PART, format!("it is over {MAX_LEN} bytes")));
        }
        Reader::whole(PART, bytes, |reader| {
            if reader.next_is(Type::Tag) && reader.read(PART, Decoder::tag)?.as_u64() != SIGN1_TAG {
                return Err(Malformed::new(PART, "its tag is not 18"));
            }
            if reader.read(PART, Decoder::array)? != Some(4) {
                return Err(Malformed::new(PART, "it is not an array of four items"));
            }
            if reader.read("protected header", Decoder::bytes)? != PROTECTED_HEADER {
                return Err(Malformed::new("protected header", "it is not {1: -35}, ES384"));
            }
            if reader.read("unprotected header", Decoder::map)? != Some(0) {
                return Err(Malformed::new("unprotected header", "it is not empty"));
            }
            Ok(Self {
                payload: reader.bytes("payload", 1, MAX_PAYLOAD_LEN)?,
                signature: reader.bytes("signature", SIGNATURE_LEN, SIGNATURE_LEN)?,
            })
        })
    }

    /// `key` is a P-384 point. Half of AWS's signatures have a high s, so both forms pass.
    pub(crate) fn is_signed_by(&self, key: &[u8]) -> bool {
        UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, key)
            .verify(&signed_bytes(self.payload), self.signature)
            .is_ok()
    }

    #[cfg(feature = "nsm")]
    pub(crate) fn encode(&self) -> Vec<u8> {
        cbor::encode(|out| {
            out.array(4)?.bytes(PROTECTED_HEADER)?.map(0)?;
            out.bytes(self.payload)?.bytes(self.signature)?.ok()
        })
    }
}

/// The payload of any COSE_Sign1, whatever its headers and its signature are.
pub(crate) fn payload(bytes: &[u8]) -> Result<&[u8], Malformed> {
    Reader::whole("COSE_Sign1", bytes, |reader| {
        reader.read("COSE_Sign1", |input| {
            if input.datatype()? == Type::Tag {
                input.tag()?;
            }
            input.array()?;
            input.bytes()?;
            input.skip()
        })?;
        let payload = reader.bytes("payload", 1, MAX_PAYLOAD_LEN)?;
        reader.read("signature", Decoder::bytes).map(|_| payload)
    })
}

/// COSE's `Sig_structure`, around the payload exactly as it was received.
pub(crate) fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    cbor::encode(|out| {
        out.array(4)?.str("Signature1")?.bytes(PROTECTED_HEADER)?;
        out.bytes(&[])?.bytes(payload)?.ok()
    })
}
