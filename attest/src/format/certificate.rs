//! AWS's rules for one certificate of a chain.

use std::time::Duration;

use x509_cert::der::oid::db::rfc5912::{ECDSA_WITH_SHA_384, ID_EC_PUBLIC_KEY, SECP_384_R_1};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{self, AnyRef, Decode, Reader, SliceReader};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage};

use crate::Timestamp;
use crate::crypto::signature::{ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};

/// Who a certificate names, and when it is valid.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CertificateSummary {
    /// The subject, as in RFC 4514.
    pub subject: String,
    /// The first second of its validity.
    pub not_before: Timestamp,
    /// The last second of its validity.
    pub not_after: Timestamp,
}

impl CertificateSummary {
    pub(crate) fn is_valid_at(&self, time: Timestamp, leeway: Duration) -> bool {
        let time = time.whole_second();
        self.not_before.since(time) <= leeway && time.since(self.not_after) <= leeway
    }
}

/// The rule that a certificate breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateFault {
    /// It does not parse, or it repeats an extension.
    #[error("is not valid X.509: {0}")]
    Encoding(String),
    /// Its key is of another kind.
    #[error("has a key that is not P-384")]
    KeyAlgorithm,
    /// It is signed in another way.
    #[error("is not signed with ecdsa-with-SHA384")]
    SignatureAlgorithm,
    /// It names an issuer, given here, that is not the certificate before it.
    #[error("names {0:?} as its issuer, not the certificate before it")]
    Issuer(String),
    /// Its signature does not hold.
    #[error("is not signed by the certificate before it")]
    Signature,
    /// It has a critical extension, with this OID, that the verifier cannot enforce.
    #[error("has the unknown critical extension {0}")]
    CriticalExtension(String),
    /// It issues another without being a CA.
    #[error("issues a certificate, but has no critical basicConstraints that make it a CA")]
    NotCa,
    /// Its key is not allowed this use.
    #[error("lacks the key usage {0}")]
    KeyUsage(&'static str),
    /// Too many CAs follow it.
    #[error("allows {allowed} CAs below it, and has {actual}")]
    PathLength {
        /// Its `pathLenConstraint`.
        allowed: u8,
        /// The CAs between it and the leaf.
        actual: usize,
    },
    /// It signs the document, but has a CA's constraints.
    #[error("signs the document, but is a CA or has a path length")]
    LeafIsCa,
}

fn bad_encoding(error: der::Error) -> CertificateFault {
    CertificateFault::Encoding(error.to_string())
}

pub(crate) struct Certificate<'a> {
    parsed: x509_cert::Certificate,
    /// The `tbsCertificate` as received, since a signature covers bytes and not their meaning.
    signed_bytes: &'a [u8],
}

impl<'a> Certificate<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Result<Self, CertificateFault> {
        let parse = || {
            Ok(Self {
                parsed: x509_cert::Certificate::from_der(der)?,
                signed_bytes: SliceReader::new(AnyRef::from_der(der)?.value())?.tlv_bytes()?,
            })
        };
        parse().map_err(bad_encoding)
    }

    pub(crate) fn summary(&self) -> CertificateSummary {
        let tbs = self.parsed.tbs_certificate();
        CertificateSummary {
            subject: tbs.subject().to_string(),
            not_before: Timestamp::after_epoch(tbs.validity().not_before.to_unix_duration()),
            not_after: Timestamp::after_epoch(tbs.validity().not_after.to_unix_duration()),
        }
    }

    /// The P-384 point.
    pub(crate) fn key(&self) -> Result<&[u8], CertificateFault> {
        let info = self.parsed.tbs_certificate().subject_public_key_info();
        let curve = info.algorithm.parameters.as_ref();
        let curve = curve.and_then(|curve| curve.decode_as::<ObjectIdentifier>().ok());
        info.subject_public_key
            .as_bytes()
            .filter(|_| info.algorithm.oid == ID_EC_PUBLIC_KEY && curve == Some(SECP_384_R_1))
            .ok_or(CertificateFault::KeyAlgorithm)
    }

    pub(crate) fn check_issued_by(&self, issuer: &Self) -> Result<(), CertificateFault> {
        let tbs = self.parsed.tbs_certificate();
        let algorithm = self.parsed.signature_algorithm();
        if algorithm.oid != ECDSA_WITH_SHA_384
            || algorithm.parameters.is_some()
            || algorithm != tbs.signature()
        {
            return Err(CertificateFault::SignatureAlgorithm);
        }
        if tbs.issuer() != issuer.parsed.tbs_certificate().subject() {
            return Err(CertificateFault::Issuer(tbs.issuer().to_string()));
        }
        let signature = self.parsed.signature().as_bytes();
        UnparsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, issuer.key()?)
            .verify(self.signed_bytes, signature.ok_or(CertificateFault::Signature)?)
            .map_err(|_| CertificateFault::Signature)
    }

    pub(crate) fn check_may_issue(&self, cas_below: usize) -> Result<(), CertificateFault> {
        let Extensions { constraints, usage } = self.extensions()?;
        let Some((true, BasicConstraints { ca: true, path_len_constraint })) = constraints else {
            return Err(CertificateFault::NotCa);
        };
        if !usage.is_some_and(|usage| usage.key_cert_sign()) {
            return Err(CertificateFault::KeyUsage("keyCertSign"));
        }
        match path_len_constraint {
            Some(allowed) if usize::from(allowed) < cas_below => {
                Err(CertificateFault::PathLength { allowed, actual: cas_below })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_may_sign_documents(&self) -> Result<(), CertificateFault> {
        let Extensions { constraints, usage } = self.extensions()?;
        if constraints.is_some_and(|(_, basic)| basic.ca || basic.path_len_constraint.is_some()) {
            return Err(CertificateFault::LeafIsCa);
        }
        if !usage.is_some_and(|usage| usage.digital_signature()) {
            return Err(CertificateFault::KeyUsage("digitalSignature"));
        }
        Ok(())
    }

    fn extensions(&self) -> Result<Extensions, CertificateFault> {
        const ENFORCED: [ObjectIdentifier; 2] = [BasicConstraints::OID, KeyUsage::OID];
        let tbs = self.parsed.tbs_certificate();
        let mut all = tbs.extensions().into_iter().flatten();
        if let Some(unknown) = all.find(|one| one.critical && !ENFORCED.contains(&one.extn_id)) {
            return Err(CertificateFault::CriticalExtension(unknown.extn_id.to_string()));
        }
        let usage = tbs.get_extension().map_err(bad_encoding)?;
        Ok(Extensions {
            constraints: tbs.get_extension().map_err(bad_encoding)?,
            usage: usage.map(|(_critical, usage)| usage),
        })
    }
}

struct Extensions {
    /// With whether they are critical.
    constraints: Option<(bool, BasicConstraints)>,
    usage: Option<KeyUsage>,
}
