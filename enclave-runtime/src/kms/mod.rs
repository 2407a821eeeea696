//! AWS KMS, with replies that only this enclave can read.

use vestibule_attest::server::Endpoint;
use vestibule_transport::Workers;

use crate::{Egress, Error};

/// Calls KMS.
#[derive(Clone, Debug)]
pub struct Kms;

impl Kms {
    pub(crate) fn new(
        _: &vestibule_manifest::Kms,
        _: &Endpoint,
        _: &Egress,
    ) -> Result<Self, Error> {
        Err(Error::Feature { block: "kms_proxy", feature: "kms" })
    }

    pub(crate) fn start_proxy(&self, _: &Workers) -> Result<(), Error> {
        Ok(())
    }
}
