//! The names that the endpoint and its clients agree on.

use http::HeaderName;

pub(crate) const PATH: &str = "/attestation";
pub(crate) const NITRIDING_PATH: &str = "/enclave/attestation";
pub(crate) const NONCE_PARAMETER: &str = "nonce";
/// Its value is the version of the batch format that the client reads.
pub(crate) const BATCH_PARAMETER: &str = "batch";
pub(crate) const BATCH_VERSION: &str = "1";
pub(crate) const PROOF_HEADER: HeaderName = HeaderName::from_static("vestibule-proof");
