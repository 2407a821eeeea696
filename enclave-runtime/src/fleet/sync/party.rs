//! Who this enclave is, and whom it takes for a peer.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use bytes::Bytes;
use vestibule_attest::nsm::{self, Nsm};
use vestibule_attest::server::Endpoint;
use vestibule_attest::{
    Document, Nonce, PcrSet, Policy, Refusal, Sha256, SyncRole, SyncTerms, Verifier, danger,
    extended_pcr,
};
use vestibule_manifest::{KeySync, Role};

use super::exchange::Failure;
use crate::Error;
use crate::state::lock;

/// The most peers that are being sent state at once. Each costs a sealed copy of it.
const MAX_RECEIVERS: usize = 64;
const ROLE_PCR: u8 = 3;

/// What the NSM says of this enclave.
pub(crate) struct Identity {
    module_id: String,
    image: Vec<u8>,
    /// PCR3, unless the parent has no IAM role.
    role: Option<Vec<u8>>,
    /// In simulation, the root that stands in for AWS's.
    root: Option<Vec<u8>>,
}

impl Identity {
    pub(crate) fn read(nsm: &mut Nsm, simulation: Option<&Path>) -> Result<Self, Error> {
        let document = Document::parse_own(&nsm.attest(nsm::Request::default())?)
            .map_err(|malformed| nsm::Error::Device(malformed.to_string()))?;
        let root = simulation.map(|dir| std::fs::read(dir.join("root.pem"))).transpose();
        let root =
            root.map_err(|cause| Error::Prepare { step: "read the simulated root", cause })?;
        let role = document.pcr(ROLE_PCR).filter(|pcr| pcr.iter().any(|&byte| byte != 0));
        Ok(Self {
            module_id: document.module_id().to_owned(),
            image: document.pcr(0).unwrap_or_default().to_vec(),
            role: role.map(<[u8]>::to_vec),
            root,
        })
    }
}

pub(in crate::fleet) struct Party {
    /// One signer may sign many services, and they are not each other's upgrades.
    pub(super) service: String,
    module_id: String,
    release: u32,
    verifier: Verifier,
    endpoint: Endpoint,
    receivers: Mutex<HashSet<String>>,
}

/// A peer whose document has passed every check.
pub(super) struct Admitted {
    module_id: String,
    /// An enclave may be among its own peers.
    pub(super) is_us: bool,
    /// The version of its state.
    pub(super) state: u64,
}

impl Party {
    pub(in crate::fleet) fn new(
        service: &str,
        block: &KeySync,
        identity: &Identity,
        endpoint: Endpoint,
    ) -> Result<Self, Error> {
        Ok(Self {
            service: service.to_owned(),
            module_id: identity.module_id.clone(),
            release: block.upgrades.as_ref().map_or(0, |upgrades| upgrades.version),
            verifier: Verifier::new(policy(block, identity)?),
            endpoint,
            receivers: Mutex::default(),
        })
    }

    pub(super) async fn attest(
        &self,
        role: SyncRole,
        transcript: Sha256,
        state: u64,
        nonce: &Nonce,
    ) -> Result<Bytes, Failure> {
        let terms = SyncTerms { role, transcript, release: self.release, state };
        Ok(self.endpoint.attest_sync(terms, nonce).await?)
    }

    /// Checks that a peer took `role` in just the exchange that we saw.
    pub(super) fn admit(
        &self,
        document: &[u8],
        role: SyncRole,
        transcript: Sha256,
        nonce: &Nonce,
    ) -> Result<Admitted, Failure> {
        let verified = self.verifier.verify_sync(document, nonce, SystemTime::now());
        let (verified, terms) = verified.map_err(|refusal| match refusal {
            Refusal::Pcr { index: ROLE_PCR, .. } => Failure::OtherRole(refusal),
            _ => Failure::Refused(refusal),
        })?;
        if (terms.role, terms.transcript) != (role, transcript) {
            return Err(Failure::Altered);
        }
        let (from, to) = match role {
            SyncRole::Sender => (terms.release, self.release),
            SyncRole::Receiver => (self.release, terms.release),
        };
        if to < from {
            return Err(Failure::Downgrade { from, to });
        }
        let module_id = verified.document().module_id().to_owned();
        Ok(Admitted { is_us: module_id == self.module_id, module_id, state: terms.state })
    }

    /// One transfer at a time for each peer, so that one that stalls takes nobody else's place.
    pub(super) fn begin_transfer(&self, peer: Admitted) -> Result<Transfer<'_>, Failure> {
        let mut receivers = lock(&self.receivers);
        match receivers.len() < MAX_RECEIVERS && receivers.insert(peer.module_id.clone()) {
            true => Ok(Transfer(self, peer)),
            false => Err(Failure::Busy),
        }
    }
}

pub(super) struct Transfer<'a>(&'a Party, Admitted);

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        lock(&self.0.receivers).remove(&self.1.module_id);
    }
}

/// Our own image, or any of the signer's, under the fleet's role. Never a debug enclave.
fn policy(block: &KeySync, identity: &Identity) -> Result<Policy, Error> {
    let base = match &block.role {
        Role::Own => PcrSet::new().with(ROLE_PCR, identity.role.as_ref().ok_or(Error::NoRole)?)?,
        Role::Named(arn) => PcrSet::new().with(ROLE_PCR, &extended_pcr(arn.as_bytes()))?,
        Role::Any => PcrSet::new(),
    };
    let signed = block.upgrades.as_ref().map(|upgrades| base.clone().with(8, &upgrades.signer));
    let sets = [Some(base.with(0, &identity.image)?), signed.transpose()?];
    let policy = Policy::new(sets.into_iter().flatten())?;
    match &identity.root {
        Some(root) => Ok(danger::trust_root(policy, root)?),
        None => Ok(policy),
    }
}
