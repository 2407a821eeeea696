//! A port's key, which can arrive late and be replaced.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustls::ServerConfig;
use vestibule_attest::server::{Algorithm, EnclaveKey, HandshakeSigner, KeyRole, TlsKey, Usage};
use vestibule_manifest::{Issuer, KeySpec, KeyType};
use vestibule_transport::link::control::{Offer, SignRequest};

use crate::allowance::Allowance;
use crate::state::lock;
use crate::{Error, tls};

pub(crate) struct KeySlot {
    pub(crate) port: u16,
    pub(crate) spec: KeySpec,
    current: Mutex<Option<Installed>>,
    signatures: Mutex<Allowance>,
}

enum Installed {
    /// The configuration has its own session cache, so a resumed session was made under this key.
    Attested(TlsKey, Arc<ServerConfig>),
    /// The parent may have begun handshakes with the previous key.
    Signing { offer: Offer, signer: HandshakeSigner, previous: Option<HandshakeSigner> },
}

impl KeySlot {
    pub(crate) fn new(port: u16, spec: KeySpec) -> Self {
        let rate = spec.outside.as_ref().map_or(0, |outside| outside.signatures_per_second);
        let signatures = Mutex::new(Allowance::new(rate, Instant::now()));
        Self { port, spec, current: Mutex::new(None), signatures }
    }

    /// Makes a key that fits this slot.
    pub(crate) fn generate(&self) -> Result<EnclaveKey, Error> {
        let role = if self.spec.outside.is_some() { KeyRole::Signing } else { KeyRole::Attested };
        let algorithm = match self.spec.key_type {
            KeyType::Ecdsa => Algorithm::Ecdsa,
            KeyType::Rsa => Algorithm::Rsa,
        };
        Ok(EnclaveKey::generate(role, algorithm, &self.spec.names)?)
    }

    /// New connections use `key`. Open ones keep theirs, and so do their documents.
    pub(crate) fn install(&self, key: &EnclaveKey) -> Result<(), Error> {
        let installed = match key.usage() {
            Usage::Attested(key) => {
                let protocols: [&[u8]; 3] = [b"h2", b"http/1.1", b"http/1.0"];
                let config = tls::server_config(key.certified(), &protocols)?;
                Installed::Attested(key, config)
            }
            Usage::Signing(signer) => {
                let previous = match &*lock(&self.current) {
                    Some(Installed::Signing { signer, .. }) => Some(signer.clone()),
                    _ => None,
                };
                Installed::Signing { offer: self.describe(key, &signer)?, signer, previous }
            }
        };
        *lock(&self.current) = Some(installed);
        Ok(())
    }

    fn describe(&self, key: &EnclaveKey, signer: &HandshakeSigner) -> Result<Offer, Error> {
        let request = match self.spec.issuer {
            Issuer::Itself => key.signing_request(&self.spec.names)?.pem().unwrap_or_default(),
            Issuer::Acme => String::new(),
        };
        Ok(Offer {
            port: self.port,
            key: signer.hash().0,
            schemes: signer.schemes().map(u16::from).collect(),
            signing_request: request.into_bytes(),
            chain: signer.chain().iter().map(|certificate| certificate.to_vec()).collect(),
        })
    }

    pub(crate) fn is_filled(&self) -> bool {
        lock(&self.current).is_some()
    }

    /// The key and its configuration, if sessions end in the enclave.
    pub(crate) fn attested(&self) -> Option<(TlsKey, Arc<ServerConfig>)> {
        match &*lock(&self.current) {
            Some(Installed::Attested(key, config)) => Some((key.clone(), config.clone())),
            _ => None,
        }
    }

    /// What the parent needs to know, if sessions end there.
    pub(crate) fn offer(&self) -> Option<Offer> {
        match &*lock(&self.current) {
            Some(Installed::Signing { offer, .. }) => Some(offer.clone()),
            _ => None,
        }
    }

    /// Signs a handshake for the parent, within the rate that the manifest allows.
    pub(crate) fn sign(&self, request: &SignRequest) -> Option<Vec<u8>> {
        let signer = match &*lock(&self.current) {
            Some(Installed::Signing { signer, previous, .. }) => [signer]
                .into_iter()
                .chain(previous)
                .find(|key| key.hash().0 == request.key)?
                .clone(),
            _ => return None,
        };
        let is_allowed = lock(&self.signatures).spend(Instant::now());
        is_allowed.then(|| signer.sign(request.scheme.into(), &request.message))?
    }
}
