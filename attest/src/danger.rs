//! What can undo attestation: a looser [`Policy`], and keys that travel. Search for `danger::`.
//!
//! ```no_run
//! # use vestibule_attest::{Policy, danger};
//! # fn loosen(policy: Policy) -> Result<Policy, Box<dyn std::error::Error>> {
//! let policy = danger::trust_root(policy, &std::fs::read("simulation/root.pem")?)?;
//! # Ok(policy) }
//! ```

use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::certificate::Certificate;
use crate::encoding::without_bom;
use crate::{Policy, PolicyError, Sha256};

/// Stops refusing enclaves in debug mode. Their code is unmeasured, and their parent can read
/// their console.
///
/// PCRs must still match, and such an enclave's PCR0, PCR1 and PCR2 are all zeros.
#[must_use]
pub fn allow_debug(mut policy: Policy) -> Policy {
    policy.allow_debug = true;
    policy
}

/// Trusts the one certificate in `pem` in place of AWS's root. Whoever has its key can then forge
/// any document.
pub fn trust_root(mut policy: Policy, pem: &[u8]) -> Result<Policy, PolicyError> {
    let roots: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem))
        .collect::<Result<_, _>>()
        .map_err(|_| PolicyError::Root("its PEM is damaged".to_owned()))?;
    let [root] = roots.as_slice() else {
        let problem = format!("it holds {} PEM certificates, not one", roots.len());
        return Err(PolicyError::Root(problem));
    };
    Certificate::parse(root).map_err(|fault| PolicyError::Root(format!("it {fault}")))?;
    policy.root = Sha256::of(root);
    Ok(policy)
}

/// A key's secret, role and certificates, for [`import_key`] in another enclave.
///
/// Seal it to an attested enclave. Whoever else sees it can pass for this one.
#[cfg(feature = "server")]
pub fn export_key(key: &crate::server::EnclaveKey) -> Vec<u8> {
    key.export()
}

/// Takes what [`export_key`] made. Documents may then bind that key, so the bytes must have come
/// from an attested enclave, and nobody else may have seen them.
#[cfg(feature = "server")]
pub fn import_key(bytes: &[u8]) -> Result<crate::server::EnclaveKey, crate::server::Error> {
    crate::server::EnclaveKey::import(bytes)
}
