//! What the NSM says of this enclave.

use std::path::Path;

use vestibule_attest::Document;
use vestibule_attest::nsm::{self, Nsm};
use vestibule_manifest::file;

use crate::Error;

pub(crate) struct Identity {
    pub(crate) document: Document,
    /// In simulation, the root that stands in for AWS's, in PEM.
    pub(crate) root: Option<Vec<u8>>,
}

impl Identity {
    pub(crate) fn read(nsm: &mut Nsm, simulation: Option<&Path>) -> Result<Self, Error> {
        let document = Document::parse_own(&nsm.attest(nsm::Request::default())?)
            .map_err(|malformed| nsm::Error::Device(malformed.to_string()))?;
        let root = simulation.map(|dir| file::read(&dir.join("root.pem"), file::SMALL)).transpose();
        Ok(Self { document, root: root.map_err(Error::cannot("read the simulation's root.pem"))? })
    }
}
