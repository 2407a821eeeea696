//! The signing key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use enclave_runtime::ClientCertificate;

pub(crate) struct Key {
    pair: EcdsaKeyPair,
    /// A SubjectPublicKeyInfo, in DER.
    pub(crate) public: Vec<u8>,
    signatures: AtomicU64,
}

impl Key {
    pub(crate) fn generate() -> Result<Self, Unspecified> {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?;
        let public = pair.public_key().as_der()?.as_ref().to_vec();
        Ok(Self { pair, public, signatures: AtomicU64::new(0) })
    }

    /// It takes the certificate so that no route can sign for a client that has none.
    pub(crate) fn sign(
        &self,
        client: &ClientCertificate,
        message: &[u8],
    ) -> Result<Vec<u8>, Unspecified> {
        let signature = self.pair.sign(&SystemRandom::new(), message)?;
        self.signatures.fetch_add(1, Relaxed);
        tracing::info!(client = client.subject(), "signed a message");
        Ok(signature.as_ref().to_vec())
    }

    pub(crate) fn signatures(&self) -> u64 {
        self.signatures.load(Relaxed)
    }
}
