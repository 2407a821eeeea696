//! A document's certificate chain.
//!
//! The document gives the path, in order and with one algorithm, so there is nothing to search
//! for. A web PKI validator would skip rules that AWS sets: key usage, and the root's own dates.

use std::time::Duration;

use crate::format::certificate::Certificate;
use crate::{CertificateFault, CertificateSummary, Refusal, Timestamp};

/// A chain that meets every rule that does not depend on the time.
#[derive(Debug)]
pub(crate) struct Chain {
    certificates: Vec<CertificateSummary>,
    leaf_key: Vec<u8>,
}

impl Chain {
    /// `chain` runs from the root to the leaf. The caller must know the root by its hash, so its
    /// signature on itself would add nothing.
    pub(crate) fn verify(chain: &[Vec<u8>]) -> Result<Self, Refusal> {
        // Going down from the root, a forged chain costs one failed signature check.
        let mut certificates = Vec::new();
        let mut leaf_key = Vec::new();
        let mut issuer = None;
        for (position, der) in chain.iter().enumerate() {
            let refuse = |subject, fault| Refusal::Certificate { position, subject, fault };
            let certificate = Certificate::parse(der).map_err(|fault| refuse(None, fault))?;
            let summary = certificate.summary();
            leaf_key = check(&certificate, issuer.as_ref(), chain.len() - 1 - position)
                .map_err(|fault| refuse(Some(summary.subject.clone()), fault))?
                .to_vec();
            certificates.push(summary);
            issuer = Some(certificate);
        }
        Ok(Self { certificates, leaf_key })
    }

    pub(crate) fn leaf_key(&self) -> &[u8] {
        &self.leaf_key
    }

    /// Looks at every certificate, since a CA can expire before the leaf does.
    pub(crate) fn check_valid_at(&self, time: Timestamp, leeway: Duration) -> Result<(), Refusal> {
        let mut certificates = self.certificates.iter().enumerate();
        match certificates.find(|(_, certificate)| !certificate.is_valid_at(time, leeway)) {
            None => Ok(()),
            Some((position, certificate)) => {
                Err(Refusal::Validity { position, certificate: certificate.clone(), time })
            }
        }
    }
}

/// Checks a certificate that has `below` others after it, and returns its key.
fn check<'a>(
    certificate: &'a Certificate<'a>,
    issuer: Option<&Certificate<'a>>,
    below: usize,
) -> Result<&'a [u8], CertificateFault> {
    if let Some(issuer) = issuer {
        certificate.check_issued_by(issuer)?;
    }
    match below.checked_sub(1) {
        Some(cas_below) => certificate.check_may_issue(cas_below)?,
        None => certificate.check_may_sign_documents()?,
    }
    certificate.key()
}
