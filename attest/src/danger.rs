//! What can undo attestation: a looser [`Policy`], and the export of keys. Search for `danger::`.
//!
//! ```no_run
//! # use vestibule_attest::{Policy, danger};
//! # fn loosen(policy: Policy) -> Result<Policy, Box<dyn std::error::Error>> {
//! let policy = danger::trust_root(policy, &std::fs::read("simulation/root.pem")?)?;
//! # Ok(policy) }
//! ```

#[cfg(feature = "policy-file")]
use crate::verify::policy::file;
use crate::{Policy, PolicyError};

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
pub fn trust_root(policy: Policy, pem: &[u8]) -> Result<Policy, PolicyError> {
    policy.with_root(pem)
}

/// As [`Policy::from_file`], but the file's `root`, if it has one, replaces AWS's. This is how a
/// simulator's `policy.yaml` is read.
///
/// ```no_run
/// let policy = vestibule_attest::danger::policy_from_file("/tmp/enclave/policy.yaml")?;
/// # Ok::<(), vestibule_attest::PolicyFileError>(())
/// ```
#[cfg(feature = "policy-file")]
pub fn policy_from_file(
    path: impl AsRef<std::path::Path>,
) -> Result<Policy, crate::PolicyFileError> {
    file::load(path.as_ref(), parse_policy)
}

/// As [`Policy::parse`], but the text's `root`, if it has one, replaces AWS's.
#[cfg(feature = "policy-file")]
pub fn parse_policy(text: &str) -> Result<Policy, PolicyError> {
    file::parse_with_root(text)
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
