//! A client's certificate, and the server keys that may see it.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::Sha256;
use crate::crypto::tls_provider;
use crate::encoding::without_bom;

/// Far more than the enclaves behind one address. A key that is forgotten is attested again.
const MAX_KEYS: usize = 256;

/// How many keys one connection may attest before it gives up on presenting its certificate.
const MAX_ROUNDS: usize = 16;

/// A certificate and its private key, for a port that has a `client_ca`.
///
/// ```no_run
/// use std::fs::read;
/// use vestibule_attest::Policy;
/// use vestibule_attest::client::{Connector, Identity};
///
/// let identity = Identity::from_pem(&read("client.pem")?, &read("client.key")?)?;
/// let connector = Connector::new(Policy::from_file("policy.yaml")?).with_identity(identity);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Identity(pub(super) Arc<CertifiedKey>);

/// Why a certificate and a key cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// The chain has no certificate.
    #[error("the certificate is not in PEM, which begins with `-----BEGIN CERTIFICATE-----`")]
    NoCertificate,
    /// The first certificate is not one that an enclave could check.
    #[error(
        "the certificate is unusable ({0}): it must be of X.509 version 3, which OpenSSL makes when \
         it is given an extension such as extendedKeyUsage=clientAuth"
    )]
    Certificate(rustls::Error),
    /// There is no usable key.
    #[error("the key is not an RSA, ECDSA or Ed25519 private key in PEM, without a passphrase")]
    Key,
    /// The key is another certificate's.
    #[error("the key does not belong to the first certificate")]
    Mismatch,
}

impl Identity {
    /// Reads a chain, the client's own certificate first, and that certificate's key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, IdentityError> {
        let chain = CertificateDer::pem_slice_iter(without_bom(chain)).collect();
        let chain: Vec<_> = Result::ok(chain).ok_or(IdentityError::NoCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).ok();
        let key = key.and_then(|key| tls_provider().key_provider.load_private_key(key).ok());
        let key = key.ok_or(IdentityError::Key)?;
        let certified = CertifiedKey::new(chain, key);
        match certified.keys_match() {
            Ok(()) => Ok(Self(Arc::new(certified))),
            Err(rustls::Error::NoCertificatesPresented) => Err(IdentityError::NoCertificate),
            Err(rustls::Error::InconsistentKeys(_)) => Err(IdentityError::Mismatch),
            Err(other) => Err(IdentityError::Certificate(other)),
        }
    }
}

/// What a client that has a certificate makes one connection for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// To attest the server's key, without the certificate.
    Attest,
    /// To present the certificate, if the server's key has been attested.
    Present,
}

/// The hashes of the TLS keys that a verified document has vouched for, the newest first.
#[derive(Debug, Default)]
pub(crate) struct AttestedKeys(Mutex<VecDeque<Sha256>>);

impl AttestedKeys {
    pub(crate) fn insert(&self, key: Sha256) {
        let mut keys = self.keys();
        keys.retain(|&other| other != key);
        keys.push_front(key);
        keys.truncate(MAX_KEYS);
    }

    pub(super) fn contains(&self, key: Sha256) -> bool {
        self.keys().contains(&key)
    }

    /// The connections to try, in order, until one that presents the certificate meets a known key.
    pub(crate) fn attempts(&self) -> impl Iterator<Item = Attempt> + use<> {
        let knows_a_key = !self.keys().is_empty();
        (1..=MAX_ROUNDS).flat_map(move |round| {
            let attest = (round > 1 || !knows_a_key).then_some(Attempt::Attest);
            // More tries each round, or a round-robin balancer could keep the two kinds of
            // connection on different enclaves for ever.
            attest.into_iter().chain(repeat_n(Attempt::Present, round))
        })
    }

    fn keys(&self) -> MutexGuard<'_, VecDeque<Sha256>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
