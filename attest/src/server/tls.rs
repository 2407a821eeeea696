//! The keys that documents bind, and the connections that they are bound to.

use std::sync::Arc;

use rustls::ServerConnection;
use rustls::sign::CertifiedKey;

use crate::format::binding;
use crate::{Sha256, TlsBinding};

/// A key in the role [`Attested`](super::KeyRole::Attested).
///
/// Documents vouch for no other kind. None can come from a file, since a key in the image is known
/// to everyone who has the image.
#[derive(Clone, Debug)]
pub struct TlsKey {
    certified: Arc<CertifiedKey>,
    hash: Sha256,
    certificate_hash: Sha256,
}

impl TlsKey {
    /// `certified` must have a leaf certificate.
    pub(super) fn new(certified: Arc<CertifiedKey>, hash: Sha256) -> Self {
        Self { certificate_hash: Sha256::of(&certified.cert[0]), certified, hash }
    }

    /// The key and certificate, for rustls. Use it only for sessions that end in this process.
    pub fn certified(&self) -> Arc<CertifiedKey> {
        Arc::clone(&self.certified)
    }

    /// The hash of its SubjectPublicKeyInfo, as documents give it.
    pub fn hash(&self) -> Sha256 {
        self.hash
    }
}

/// What a document may say about the connection that asked for it.
#[derive(Clone, Debug)]
pub struct Session(Option<Arc<(TlsBinding, Sha256)>>);

impl Session {
    /// A connection without our TLS. Its documents bind no key, and attested clients refuse them.
    pub fn plain() -> Self {
        Self(None)
    }

    /// A connection whose handshake has finished, with `key` as the server's.
    pub fn tls(key: &TlsKey, connection: &ServerConnection) -> Self {
        let binding = TlsBinding { key: key.hash, exporter: binding::exporter(connection) };
        Self(Some(Arc::new((binding, key.certificate_hash))))
    }

    pub(super) fn binding(&self) -> Option<&TlsBinding> {
        self.0.as_ref().map(|tls| &tls.0)
    }

    pub(super) fn certificate_hash(&self) -> Option<Sha256> {
        self.0.as_ref().map(|tls| tls.1)
    }
}
