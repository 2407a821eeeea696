//! How a document shows that its enclave took settings from the parent.

use super::hash::{extended_pcr, sha384};

/// The PCR that measures an enclave's settings.
pub const SETTINGS_PCR: u8 = 16;

/// Other software uses PCR16 too, and not every document has a statement. So an enclave with
/// settings also extends this PCR with [`MARKER`].
pub(crate) const MARKER_PCR: u8 = 31;
pub(crate) const MARKER: &[u8] = b"vestibule settings";

/// The [`SETTINGS_PCR`] of an enclave whose settings have this canonical encoding.
///
/// ```
/// let pcr16 = vestibule_attest::settings_pcr(b"vestibule settings v1\0REGION=eu-west-1\0");
/// ```
pub fn settings_pcr(encoding: &[u8]) -> [u8; 48] {
    extended_pcr(&sha384(encoding))
}
