//! Keyless TLS: the enclave signs the parent's TLS handshakes, and nothing else.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::Sha256;

const SCHEMES: [SignatureScheme; 7] = [
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::RSA_PSS_SHA256,
    SignatureScheme::RSA_PSS_SHA384,
    SignatureScheme::RSA_PSS_SHA512,
    SignatureScheme::RSA_PKCS1_SHA256,
    SignatureScheme::RSA_PKCS1_SHA384,
    SignatureScheme::RSA_PKCS1_SHA512,
];

/// A key in the role [`Signing`](super::KeyRole::Signing). No [`Session`](super::Session) can be
/// made of it, so no document binds it.
#[derive(Clone, Debug)]
pub struct HandshakeSigner {
    pub(super) certified: Arc<CertifiedKey>,
    pub(super) hash: Sha256,
}

impl HandshakeSigner {
    /// Signs `message`, if it has the shape of a TLS server's and the key can use `scheme`.
    pub fn sign(&self, scheme: SignatureScheme, message: &[u8]) -> Option<Vec<u8>> {
        let is_handshake = is_certificate_verify(message) || is_key_exchange(message);
        self.certified.key.choose_scheme(&[scheme]).filter(|_| is_handshake)?.sign(message).ok()
    }

    /// The schemes that the key can use, best first.
    pub fn schemes(&self) -> impl Iterator<Item = SignatureScheme> {
        SCHEMES.into_iter().filter(|&scheme| self.certified.key.choose_scheme(&[scheme]).is_some())
    }

    /// Its certificates, the leaf first.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.certified.cert
    }

    /// The hash of its SubjectPublicKeyInfo.
    pub fn hash(&self) -> Sha256 {
        self.hash
    }
}

/// TLS 1.3: RFC 8446, section 4.4.3.
fn is_certificate_verify(message: &[u8]) -> bool {
    (message.strip_prefix(&[b' '; 64]))
        .and_then(|rest| rest.strip_prefix(b"TLS 1.3, server CertificateVerify\0"))
        .is_some_and(|transcript_hash| matches!(transcript_hash.len(), 32 | 48))
}

/// TLS 1.2: two randoms, and a point on a named curve (RFC 8422, section 5.4).
fn is_key_exchange(message: &[u8]) -> bool {
    const SECP256R1: u8 = 23;
    const SECP384R1: u8 = 24;
    const X25519: u8 = 29;
    let Some([3, 0, curve, length, point @ ..]) = message.get(64..) else { return false };
    usize::from(*length) == point.len()
        && matches!(
            (*curve, point.len(), point.first()),
            (X25519, 32, _) | (SECP256R1, 65, Some(4)) | (SECP384R1, 97, Some(4))
        )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::{Algorithm, EnclaveKey, KeyRole, Usage};

    #[test]
    fn only_a_servers_handshake_message_is_signed() {
        let key = EnclaveKey::generate(KeyRole::Signing, Algorithm::Ecdsa, &["a.test".into()]);
        let Usage::Signing(signer) = key.unwrap().usage() else { panic!("the role changed") };
        let signs = |parts: &[&[u8]]| signer.sign(SCHEMES[0], &parts.concat()).is_some();
        let spaces = &[b' '; 64];
        let server = b"TLS 1.3, server CertificateVerify\0";

        assert!(signs(&[spaces, server, &[1; 32]]));
        assert!(signs(&[&[1; 64], &[3, 0, 29, 32], &[1; 32]]));
        assert!(!signs(&[spaces, b"TLS 1.3, client CertificateVerify\0", &[1; 32]]));
        assert!(!signs(&[spaces, b"TLS, server delegated credentials\0", &[1; 32]]));
        assert!(!signs(&[spaces, server, &[1; 33]]));
        assert!(!signs(&[&[1; 64], &[3, 0, 29, 32], &[1; 33]]));
        assert!(!signs(&[&[1; 64], &[1, 0, 29, 32], &[1; 32]]));
        assert!(!signs(&[&[1; 32]]) && !signs(&[]));
        assert!(signer.sign(SCHEMES[1], &[&spaces[..], server, &[1; 32]].concat()).is_none());
    }
}
