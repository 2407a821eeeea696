//! Keyless TLS (`session_keys: outside`): TLS ends in the proxy, and the enclave signs each
//! handshake with a key that never leaves it.

mod certificates;
mod hello;
mod terminator;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use vestibule_manifest::Manifest;
use vestibule_transport::protocol::control::Offer;

use self::certificates::{Certificates, Issued};
pub(super) use self::terminator::{Handshake, Terminator};
use crate::error::Error;
use crate::link::{OfferHandler, RemoteKey};
use crate::options::Options;

#[derive(Debug)]
pub(crate) struct Keyless {
    /// By ingress port.
    pub(crate) terminators: BTreeMap<u16, Arc<Terminator>>,
    pub(crate) certificates: Certificates,
}

impl Keyless {
    pub(crate) fn new(args: &Options, manifest: &Manifest) -> Result<Self, Error> {
        let mut terminators = BTreeMap::new();
        for ingress in manifest.ingress() {
            if let Some(keyless) = ingress.keyless() {
                let terminator = Terminator::new(ingress.listen_port, keyless, args.send_proxy)?;
                terminators.insert(ingress.listen_port, Arc::new(terminator));
            }
        }
        Ok(Self { terminators, certificates: Certificates::new(args.certificates.clone())? })
    }
}

impl OfferHandler for Keyless {
    fn config(&self, offer: Offer, key: RemoteKey) -> Option<Arc<ServerConfig>> {
        let mut config = ServerConfig::clone(&self.terminators.get(&offer.port)?.base);
        let issued = self.certificates.watch(&offer);
        let own_chain = offer.chain.into_iter().map(CertificateDer::from).collect();
        config.cert_resolver = Arc::new(Resolver { key: Arc::new(key), own_chain, issued });
        Some(Arc::new(config))
    }
}

/// Serves a key under the operator's certificate once there is one, and until then the enclave's.
#[derive(Debug)]
struct Resolver {
    key: Arc<RemoteKey>,
    own_chain: Vec<CertificateDer<'static>>,
    issued: Arc<Issued>,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let chain = self.issued.chain().unwrap_or_else(|| self.own_chain.clone());
        Some(Arc::new(CertifiedKey::new(chain, self.key.clone())))
    }
}
