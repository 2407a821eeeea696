//! The calls that use a key.

use serde_json::{Map, Value};

use super::fields::Fields;
use super::{Error, KeyArn, Kms, Secret};

/// A KMS key that the enclave may use, with the options of its calls. [`Kms::key`] gives one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Key {
    kms: Kms,
    arn: KeyArn,
    context: Map<String, Value>,
    grant_tokens: Vec<String>,
    algorithm: Option<String>,
}

/// A new symmetric key.
#[derive(Debug)]
#[non_exhaustive]
pub struct DataKey {
    /// The key.
    pub plaintext: Secret,
    /// What to store. [`Key::decrypt`] turns it back into the key.
    pub ciphertext: Vec<u8>,
}

/// A new key pair.
#[derive(Debug)]
#[non_exhaustive]
pub struct DataKeyPair {
    /// The private key, as DER PKCS #8.
    pub private_key: Secret,
    /// What to store. [`Key::decrypt`] turns it back into the private key.
    pub private_key_ciphertext: Vec<u8>,
    /// The public key, as a DER SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
}

impl Key {
    pub(super) fn new(kms: Kms, arn: KeyArn) -> Self {
        Self { kms, arn, context: Map::new(), grant_tokens: Vec::new(), algorithm: None }
    }

    /// The key's ARN.
    pub fn arn(&self) -> &KeyArn {
        &self.arn
    }

    /// Adds a pair to the encryption context. A ciphertext opens only with the context that it was
    /// made with, which keeps the parent from swapping two ciphertexts of one key.
    pub fn with_context(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.context.insert(name.into(), Value::String(value.into()));
        self
    }

    /// Adds a grant token.
    pub fn with_grant_token(mut self, token: impl Into<String>) -> Self {
        self.grant_tokens.push(token.into());
        self
    }

    /// Sets the algorithm with which an asymmetric key decrypts, such as `RSAES_OAEP_SHA_256`.
    pub fn with_algorithm(mut self, algorithm: impl Into<String>) -> Self {
        self.algorithm = Some(algorithm.into());
        self
    }

    /// `Decrypt`. A ciphertext of any other key is an error.
    pub async fn decrypt(&self, ciphertext: &[u8]) -> Result<Secret, Error> {
        let mut request = self.in_context().with_blob("CiphertextBlob", ciphertext);
        if let Some(algorithm) = &self.algorithm {
            request.set("EncryptionAlgorithm", algorithm.as_str());
        }
        self.call("Decrypt", request).await?.secret("Plaintext")
    }

    /// `GenerateDataKey`, of 1 to 1,024 bytes.
    pub async fn generate_data_key(&self, length: usize) -> Result<DataKey, Error> {
        let request = self.in_context().with("NumberOfBytes", length);
        let reply = self.call("GenerateDataKey", request).await?;
        Ok(DataKey {
            plaintext: reply.secret("Plaintext")?,
            ciphertext: reply.blob("CiphertextBlob")?,
        })
    }

    /// `GenerateDataKeyPair`, with one of KMS's `KeyPairSpec` values, such as `ECC_NIST_P256`.
    pub async fn generate_data_key_pair(&self, spec: &str) -> Result<DataKeyPair, Error> {
        let request = self.in_context().with("KeyPairSpec", spec);
        let reply = self.call("GenerateDataKeyPair", request).await?;
        Ok(DataKeyPair {
            private_key: reply.secret("PrivateKeyPlaintext")?,
            private_key_ciphertext: reply.blob("PrivateKeyCiphertextBlob")?,
            public_key: reply.blob("PublicKey")?,
        })
    }

    /// `DeriveSharedSecret`: ECDH with a peer's key, which is a DER SubjectPublicKeyInfo.
    ///
    /// KMS takes no encryption context here. Pass the result through a KDF before using it as a key.
    pub async fn derive_shared_secret(&self, public_key: &[u8]) -> Result<Secret, Error> {
        let request = Fields::default().with("KeyAgreementAlgorithm", "ECDH");
        let request = request.with_blob("PublicKey", public_key);
        self.call("DeriveSharedSecret", request).await?.secret("SharedSecret")
    }

    fn in_context(&self) -> Fields {
        match self.context.is_empty() {
            true => Fields::default(),
            false => Fields::default().with("EncryptionContext", self.context.clone()),
        }
    }

    async fn call(&self, action: &str, mut request: Fields) -> Result<Fields, Error> {
        request.set("KeyId", self.arn.as_str());
        if !self.grant_tokens.is_empty() {
            request.set("GrantTokens", self.grant_tokens.clone());
        }
        self.kms.call(Some(self.arn.region()), action, request).await
    }
}
