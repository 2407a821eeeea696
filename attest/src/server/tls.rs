use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair,
    PKCS_ECDSA_P256_SHA256, PublicKeyData,
};
use rustls::ServerConnection;
use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;

use super::Error;
use crate::{Sha256, TlsBinding, binding};

/// An enclave's clock drifts, and so do its clients'.
const BACKDATING: Duration = Duration::from_secs(86_400);
/// The key dies with the process, so the certificate only has to outlast that.
const LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A TLS key that was made in this process, with a self-signed certificate.
///
/// Documents vouch for no other kind. There is no way to load one, since a key in the image is
/// known to everyone who has the image.
#[derive(Clone, Debug)]
pub struct TlsKey {
    certified: Arc<CertifiedKey>,
    hash: Sha256,
}

impl TlsKey {
    /// Makes a P-256 key, and a certificate for `names`: host names or IP addresses.
    pub fn generate(names: &[String]) -> Result<Self, Error> {
        let generate = || -> Result<Self, Box<dyn std::error::Error>> {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name = DistinguishedName::new();
            params.distinguished_name.push(DnType::CommonName, "Vestibule enclave");
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            let now =
                rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH)?;
            params.not_before = now - BACKDATING;
            params.not_after = now + LIFETIME;

            let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
            let certificate = params.self_signed(&key)?.into();
            let signer = any_ecdsa_type(&PrivatePkcs8KeyDer::from(key.serialized_der()).into())?;
            Ok(Self {
                certified: Arc::new(CertifiedKey::new(vec![certificate], signer)),
                hash: Sha256::of(&key.subject_public_key_info()),
            })
        };
        generate().map_err(|cause| Error::TlsKey(cause.to_string()))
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
pub struct Session(Option<TlsBinding>);

impl Session {
    /// A connection without our TLS. Its documents bind no key, and attested clients refuse them.
    pub fn plain() -> Self {
        Self(None)
    }

    /// A connection whose handshake has finished, with `key` as the server's.
    pub fn tls(key: &TlsKey, connection: &ServerConnection) -> Self {
        Self(Some(TlsBinding { key: key.hash, exporter: binding::exporter(connection) }))
    }

    pub(super) fn binding(&self) -> Option<&TlsBinding> {
        self.0.as_ref()
    }
}
