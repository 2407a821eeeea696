//! An image's signature: a certificate, and a COSE_Sign1 by its key over PCR0.
//!
//! The section is CBOR, `[{"signing_certificate": PEM, "signature": COSE_Sign1}]`, and the payload
//! is `{"register_index": 0, "register_value": PCR0}`. AWS writes those three byte strings as
//! arrays of numbers.

use std::convert::Infallible;
use std::path::Path;

use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::signature::{self as lc, EcdsaKeyPair, UnparsedPublicKey};
use minicbor::data::Type;
use minicbor::{Decoder, Encoder, decode, encode};
use p384::ecdsa::signature::Signer as _;
use p384::ecdsa::{Signature, SigningKey};
use pem_rfc7468::LineEnding;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::pcr::Pcr;
use crate::Validity;
use crate::content::{self, Content};
use crate::error::{Error, ErrorKind, SignatureFault};

pub(super) const MAX_LEN: usize = 32 * 1024;

/// COSE's protected headers, `{1: ALGORITHM}`.
const ES256: &[u8] = &[0xa1, 0x01, 0x26];
const ES384: &[u8] = &[0xa1, 0x01, 0x38, 0x22];
const ES512: &[u8] = &[0xa1, 0x01, 0x38, 0x23];

/// A P-384 key and the certificate that belongs to it.
#[derive(Debug)]
pub struct Signer {
    key: SigningKey,
    certificate: CertificateDer<'static>,
    pub(crate) validity: Validity,
}

impl Signer {
    /// Reads a key and its certificate from PEM files, as `openssl` writes them.
    pub fn from_files(key: &Path, certificate: &Path) -> Result<Self, Error> {
        let signer = Self::from_pem(&content::read_text(key)?, &content::read_text(certificate)?);
        Ok(signer.map_err(ErrorKind::Signing)?)
    }

    /// Only the first certificate goes into images, and nothing else from its text.
    fn from_pem(key: &str, certificate: &str) -> Result<Self, SignatureFault> {
        let key = parse_key(key).ok_or(SignatureFault::Key)?;
        let (certificate, parsed) = parse_certificate(certificate.as_bytes())?;
        let signer = Self { key, certificate, validity: Validity::of(&parsed) };
        // A trial, so that a wrong pair is refused before a long build and not after it.
        let pcr0 = Pcr([0xff; 48]);
        verify(&signer.sign(pcr0), pcr0)?;
        Ok(signer)
    }

    /// The PCR8 of every image that this signs.
    pub(super) fn pcr8(&self) -> Pcr {
        Pcr::of(&self.certificate)
    }

    /// Whether this signer's key could be read from `file`.
    pub(crate) fn is_key_in(&self, file: &Content) -> Result<bool, Error> {
        if file.len() > content::MAX_TEXT_LEN {
            return Ok(false);
        }
        let bytes = file.read_at(0, file.len())?;
        let text = str::from_utf8(&bytes).ok().filter(|text| text.contains("PRIVATE KEY"));
        let key = text.and_then(|text| parse_key(&content::unix_text(text)));
        Ok(key.is_some_and(|key| key.verifying_key() == self.key.verifying_key()))
    }

    pub(super) fn sign(&self, pcr0: Pcr) -> Vec<u8> {
        let payload = payload(pcr0);
        let signature: Signature = self.key.sign(&signed_bytes(ES384, &payload));
        let envelope = cbor(|out| {
            out.array(4)?.bytes(ES384)?.map(0)?.bytes(&payload)?.bytes(&signature.to_bytes())
        });
        let pem = pem_rfc7468::encode_string("CERTIFICATE", LineEnding::LF, &self.certificate);
        let pem = pem.expect("the label is valid").into_bytes();
        cbor(|out| {
            out.array(1)?.map(2)?.str("signing_certificate")?.encode(&pem)?;
            out.str("signature")?.encode(&envelope)
        })
    }
}

/// Checks a signature section, and returns PCR8 and the certificate's dates.
pub(super) fn verify(section: &[u8], pcr0: Pcr) -> Result<(Pcr, Validity), SignatureFault> {
    if section.len() > MAX_LEN {
        return Err(SignatureFault::TooLarge(MAX_LEN));
    }
    let malformed = |cause: decode::Error| SignatureFault::Malformed(cause.to_string());
    let (pem, envelope) = parse_section(section).map_err(malformed)?;
    let [protected, signed_payload, signature] = parse_envelope(&envelope).map_err(malformed)?;
    let algorithm = match protected {
        ES256 => &lc::ECDSA_P256_SHA256_FIXED,
        ES384 => &lc::ECDSA_P384_SHA384_FIXED,
        ES512 => &lc::ECDSA_P521_SHA512_FIXED,
        _ => return Err(SignatureFault::Malformed("its algorithm is not ECDSA".into())),
    };
    let (der, certificate) = parse_certificate(&pem)?;
    let key = &certificate.tbs_certificate().subject_public_key_info().subject_public_key;
    UnparsedPublicKey::new(algorithm, key.raw_bytes())
        .verify(&signed_bytes(protected, signed_payload), signature)
        .map_err(|_| SignatureFault::WrongKey)?;
    if signed_payload != payload(pcr0) {
        return Err(SignatureFault::WrongImage);
    }
    Ok((Pcr::of(&der), Validity::of(&certificate)))
}

fn parse_key(pem: &str) -> Option<SigningKey> {
    let der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
    let algorithm = &lc::ECDSA_P384_SHA384_FIXED_SIGNING;
    let pair = EcdsaKeyPair::from_private_key_der(algorithm, der.secret_der()).ok()?;
    SigningKey::from_slice(pair.private_key().as_be_bytes().ok()?.as_ref()).ok()
}

fn parse_certificate(pem: &[u8]) -> Result<(CertificateDer<'static>, Certificate), SignatureFault> {
    let der = CertificateDer::from_pem_slice(pem)
        .map_err(|cause| SignatureFault::Certificate(cause.to_string()))?;
    let parsed = Certificate::from_der(&der)
        .map_err(|cause| SignatureFault::Certificate(cause.to_string()))?;
    Ok((der, parsed))
}

/// The certificate and the envelope of the first signature, which is the one that counts.
fn parse_section(section: &[u8]) -> Result<(Vec<u8>, Vec<u8>), decode::Error> {
    let mut input = Decoder::new(section);
    if input.array()? == Some(0) || input.map()? != Some(2) {
        return Err(decode::Error::message("expected a certificate and a signature"));
    }
    let mut field = |name| match input.str()? == name {
        true => input.decode(),
        false => Err(decode::Error::message(format!("expected `{name}`"))),
    };
    Ok((field("signing_certificate")?, field("signature")?))
}

/// The protected header, the payload and the signature.
fn parse_envelope(envelope: &[u8]) -> Result<[&[u8]; 3], decode::Error> {
    let mut input = Decoder::new(envelope);
    if input.datatype()? == Type::Tag {
        input.tag()?;
    }
    if input.array()? != Some(4) {
        return Err(decode::Error::message("expected a COSE_Sign1"));
    }
    let protected = input.bytes()?;
    input.skip()?;
    Ok([protected, input.bytes()?, input.bytes()?])
}

fn payload(pcr0: Pcr) -> Vec<u8> {
    cbor(|out| {
        out.map(2)?.str("register_index")?.u8(0)?.str("register_value")?.encode(pcr0.0.as_slice())
    })
}

/// COSE's `Sig_structure`.
fn signed_bytes(protected: &[u8], payload: &[u8]) -> Vec<u8> {
    cbor(|out| out.array(4)?.str("Signature1")?.bytes(protected)?.bytes(&[])?.bytes(payload))
}

type Cbor = Encoder<Vec<u8>>;

fn cbor(write: impl FnOnce(&mut Cbor) -> Result<&mut Cbor, encode::Error<Infallible>>) -> Vec<u8> {
    let mut out = Encoder::new(Vec::new());
    write(&mut out).expect("writing to a Vec cannot fail");
    out.into_writer()
}
