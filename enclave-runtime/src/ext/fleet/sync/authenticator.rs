//! Attests this enclave to its peers, and verifies them.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::SystemTime;

use bytes::Bytes;
use vestibule_attest::server::Endpoint;
use vestibule_attest::{
    Nonce, PcrSet, Policy, Refusal, SETTINGS_PCR, Sha256, SyncRole, SyncTerms, Verifier, danger,
    extended_pcr,
};
use vestibule_manifest::{KeySync, Role};
use vestibule_transport::lock;

use super::error::SyncError;
use crate::Error;
use crate::platform::Identity;

/// The most peers that are being sent state at once. Each costs a sealed copy of it.
const MAX_RECEIVERS: usize = 64;
const ROLE_PCR: u8 = 3;

pub(in crate::ext::fleet) struct Authenticator {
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

impl Authenticator {
    pub(in crate::ext::fleet) fn new(
        service: &str,
        block: &KeySync,
        identity: &Identity,
        endpoint: Endpoint,
    ) -> Result<Self, Error> {
        Ok(Self {
            service: service.to_owned(),
            module_id: identity.document.module_id().to_owned(),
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
    ) -> Result<Bytes, SyncError> {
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
    ) -> Result<Admitted, SyncError> {
        let verified = self.verifier.verify_sync(document, nonce, SystemTime::now());
        let (verified, terms) = verified.map_err(|refusal| match refusal {
            Refusal::Pcr { index: ROLE_PCR, .. } => SyncError::OtherRole(refusal),
            _ => SyncError::Refused(refusal),
        })?;
        if (terms.role, terms.transcript) != (role, transcript) {
            return Err(SyncError::Altered);
        }
        let (from, to) = match role {
            SyncRole::Sender => (terms.release, self.release),
            SyncRole::Receiver => (self.release, terms.release),
        };
        if to < from {
            return Err(SyncError::Downgrade { from, to });
        }
        let module_id = verified.document().module_id().to_owned();
        Ok(Admitted { is_us: module_id == self.module_id, module_id, state: terms.state })
    }

    /// One transfer at a time for each peer, so that one that stalls takes nobody else's place.
    pub(super) fn begin_transfer(&self, peer: Admitted) -> Result<Transfer<'_>, SyncError> {
        let mut receivers = lock(&self.receivers);
        match receivers.len() < MAX_RECEIVERS && receivers.insert(peer.module_id.clone()) {
            true => Ok(Transfer(self, peer)),
            false => Err(SyncError::Busy),
        }
    }
}

pub(super) struct Transfer<'a>(&'a Authenticator, Admitted);

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        lock(&self.0.receivers).remove(&self.1.module_id);
    }
}

/// Our own image, or any of the signer's, under the fleet's role and with our settings. Never a
/// debug enclave.
fn policy(block: &KeySync, identity: &Identity) -> Result<Policy, Error> {
    // PCR3 is zero if the parent has no IAM role.
    let role = identity.document.pcr(ROLE_PCR).filter(|pcr| pcr.iter().any(|&byte| byte != 0));
    let base = match &block.role {
        Role::Own => PcrSet::new().with(ROLE_PCR, role.ok_or(Error::NoRole)?)?,
        Role::Named(arn) => PcrSet::new().with(ROLE_PCR, &extended_pcr(arn.as_bytes()))?,
        Role::Any => PcrSet::new(),
    };
    // Without settings of our own, the policy refuses a peer that has any.
    let base = match identity.document.has_settings() {
        true => base.with(SETTINGS_PCR, identity.document.pcr(SETTINGS_PCR).unwrap_or_default())?,
        false => base,
    };
    let signed = block.upgrades.as_ref().map(|upgrades| base.clone().with(8, &upgrades.signer));
    let sets =
        [Some(base.with(0, identity.document.pcr(0).unwrap_or_default())?), signed.transpose()?];
    let policy = Policy::new(sets.into_iter().flatten())?;
    match &identity.root {
        Some(root) => Ok(danger::trust_root(policy, root)?),
        None => Ok(policy),
    }
}
