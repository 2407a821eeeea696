//! TLS keys that are made in the enclave. Each has one role for life.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, ops};

use minicbor::Decoder;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair,
    PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, RsaKeySize,
};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;

use super::{Error, HandshakeSigner, TlsKey};
use crate::Sha256;
use crate::format::cbor;

/// An enclave's clock drifts, and so do its clients'.
const BACKDATING: Duration = Duration::from_secs(86_400);
/// The key dies with the last enclave that has it, so the certificate only has to outlast that.
const LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);

type Cause = Box<dyn std::error::Error>;

/// A key that was made in an enclave, with its certificates. [`usage`](Self::usage) gives the one
/// thing that its role lets it do.
///
/// ```
/// use vestibule_attest::server::{Algorithm, EnclaveKey, KeyRole, Usage};
///
/// let names = ["example.com".to_owned()];
/// let key = EnclaveKey::generate(KeyRole::Signing, Algorithm::Ecdsa, &names)?;
/// assert!(matches!(key.usage(), Usage::Signing(_)));
/// # Ok::<(), vestibule_attest::server::Error>(())
/// ```
#[derive(Clone)]
pub struct EnclaveKey {
    role: KeyRole,
    secret: Arc<PrivatePkcs8KeyDer<'static>>,
    certified: Arc<CertifiedKey>,
    hash: Sha256,
    /// When its certificate is valid, unless that is its own.
    issued: Option<ops::Range<SystemTime>>,
}

/// What a key is for. No key has both roles, or the parent could pass for the enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRole {
    /// Its sessions end in the enclave, and documents bind it.
    Attested,
    /// It signs handshakes for keyless TLS, whose sessions end on the parent. No document binds it.
    Signing,
}

/// A key in its role.
#[derive(Clone, Debug)]
pub enum Usage {
    /// See [`KeyRole::Attested`].
    Attested(TlsKey),
    /// See [`KeyRole::Signing`].
    Signing(HandshakeSigner),
}

/// A key's algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// ECDSA on P-256.
    Ecdsa,
    /// RSA with 2048 bits. Making such a key takes a tenth of a second or more.
    Rsa,
}

impl EnclaveKey {
    /// Makes a key, and a self-signed certificate for `names`: host names or IP addresses.
    pub fn generate(role: KeyRole, algorithm: Algorithm, names: &[String]) -> Result<Self, Error> {
        or_key_error(|| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name = DistinguishedName::new();
            params.distinguished_name.push(DnType::CommonName, "Vestibule enclave");
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            let now =
                rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH)?;
            params.not_before = now - BACKDATING;
            params.not_after = now + LIFETIME;

            let key = match algorithm {
                Algorithm::Ecdsa => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?,
                Algorithm::Rsa => KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)?,
            };
            let certificate = params.self_signed(&key)?.into();
            Self::assemble(role, Arc::new(key.serialize_der().into()), vec![certificate])
        })
    }

    /// The same key under a CA's certificates, the leaf first. The leaf must be for this key.
    pub fn with_chain(&self, chain: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        or_key_error(|| Self::assemble(self.role, Arc::clone(&self.secret), chain))
    }

    /// A PKCS #10 request for a certificate for `names`.
    pub fn signing_request(
        &self,
        names: &[String],
    ) -> Result<rcgen::CertificateSigningRequest, Error> {
        /// X.509's limit. A longer name stands among the alternative names alone.
        const MAX_COMMON_NAME: usize = 64;
        or_key_error(|| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name = DistinguishedName::new();
            if let Some(name) = names.first().filter(|name| name.len() <= MAX_COMMON_NAME) {
                params.distinguished_name.push(DnType::CommonName, name);
            }
            Ok(params.serialize_request(&KeyPair::try_from(&*self.secret)?)?)
        })
    }

    /// The key in its role.
    pub fn usage(&self) -> Usage {
        let certified = Arc::clone(&self.certified);
        match self.role {
            KeyRole::Attested => Usage::Attested(TlsKey::new(certified, self.hash)),
            KeyRole::Signing => Usage::Signing(HandshakeSigner { certified, hash: self.hash }),
        }
    }

    /// When its certificate is valid, or `None` while that is self-signed.
    pub fn issued(&self) -> Option<ops::Range<SystemTime>> {
        self.issued.clone()
    }

    /// Its certificate, and then the issuers'.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.certified.cert
    }

    pub(crate) fn export(&self) -> Vec<u8> {
        cbor::encode(|out| {
            out.bool(self.role == KeyRole::Attested)?.bytes(self.secret.secret_pkcs8_der())?;
            self.certified.cert.iter().try_for_each(|certificate| out.bytes(certificate)?.ok())
        })
    }

    pub(crate) fn import(bytes: &[u8]) -> Result<Self, Error> {
        or_key_error(|| {
            let mut input = Decoder::new(bytes);
            let role = if input.bool()? { KeyRole::Attested } else { KeyRole::Signing };
            let secret = input.bytes()?.to_vec().into();
            let mut chain = Vec::new();
            while input.position() < bytes.len() {
                chain.push(input.bytes()?.to_vec().into());
            }
            Self::assemble(role, Arc::new(secret), chain)
        })
    }

    fn assemble(
        role: KeyRole,
        secret: Arc<PrivatePkcs8KeyDer<'static>>,
        chain: Vec<CertificateDer<'static>>,
    ) -> Result<Self, Cause> {
        let signer = any_supported_type(&PrivateKeyDer::Pkcs8(secret.secret_pkcs8_der().into()))?;
        let hash = Sha256::of(&signer.public_key().ok_or("the key has no public half")?);
        let certified = Arc::new(CertifiedKey::new(chain, signer));
        certified.keys_match()?;

        let leaf = x509_cert::Certificate::from_der(certified.end_entity_cert()?)?;
        let leaf = leaf.tbs_certificate();
        let time = |time: x509_cert::time::Time| UNIX_EPOCH + time.to_unix_duration();
        let validity = time(leaf.validity().not_before)..time(leaf.validity().not_after);
        let issued = (leaf.issuer() != leaf.subject()).then_some(validity);
        Ok(Self { role, secret, certified, hash, issued })
    }
}

impl TlsKey {
    /// Makes a P-256 key, and a self-signed certificate for `names`: host names or IP addresses.
    pub fn generate(names: &[String]) -> Result<Self, Error> {
        match EnclaveKey::generate(KeyRole::Attested, Algorithm::Ecdsa, names)?.usage() {
            Usage::Attested(key) => Ok(key),
            Usage::Signing(_) => unreachable!("a key keeps its role"),
        }
    }
}

impl fmt::Debug for EnclaveKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut key = f.debug_struct("EnclaveKey");
        key.field("role", &self.role).field("hash", &self.hash).finish_non_exhaustive()
    }
}

fn or_key_error<T>(step: impl FnOnce() -> Result<T, Cause>) -> Result<T, Error> {
    step().map_err(|cause| Error::TlsKey(cause.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate(role: KeyRole) -> EnclaveKey {
        EnclaveKey::generate(role, Algorithm::Ecdsa, &["a.test".to_owned()]).unwrap()
    }

    #[test]
    fn a_key_keeps_its_role_through_export_and_import() {
        for role in [KeyRole::Attested, KeyRole::Signing] {
            let key = generate(role);
            let copy = EnclaveKey::import(&key.export()).unwrap();
            assert_eq!((copy.role, copy.hash, copy.issued()), (role, key.hash, None));
        }
    }

    #[test]
    fn a_certificate_for_another_key_is_refused() {
        let key = generate(KeyRole::Attested);
        let other = generate(KeyRole::Attested);
        assert!(key.with_chain(other.certified.cert.clone()).is_err());
        assert!(key.with_chain(Vec::new()).is_err());
    }
}
