//! The enclave as KMS's `Recipient`: its RSA key, and the documents that vouch for it.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa::{KeySize, OaepPrivateDecryptingKey, PrivateDecryptingKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use vestibule_attest::nsm;
use vestibule_attest::server::Endpoint;

use super::Error;
use super::envelope::Envelope;
use super::fields::Fields;

const ENVELOPE: &str = "CiphertextForRecipient";
/// A burst of calls waits here, and leaves the NSM's queue room for links and key sync.
const MAX_AT_NSM: usize = 4;

pub(super) struct Recipient {
    endpoint: Endpoint,
    turns: Semaphore,
    key: OnceCell<KeyPair>,
}

struct KeyPair {
    private: OaepPrivateDecryptingKey,
    /// A DER SubjectPublicKeyInfo.
    public: Vec<u8>,
}

impl Recipient {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, turns: Semaphore::new(MAX_AT_NSM), key: OnceCell::new() }
    }

    /// A request's `Recipient` field, with a new document.
    pub(super) async fn introduce(&self) -> Result<Value, Error> {
        let public_key = Some(self.key().await?.public.clone());
        let _turn = self.turns.acquire().await;
        let request = nsm::Request { nonce: None, user_data: None, public_key };
        let document = self.endpoint.attest(request).await;
        let document = document.map_err(|error| Error::Attestation(error.to_string()))?;
        Ok(json!({
            "AttestationDocument": BASE64_STANDARD.encode(document),
            "KeyEncryptionAlgorithm": "RSAES_OAEP_SHA_256",
        }))
    }

    /// Takes the envelope out of a reply, and puts what it held in `field`.
    pub(super) async fn unseal(&self, reply: Fields, field: &str) -> Result<Fields, Error> {
        // Beside an envelope, KMS leaves the field null or empty.
        if reply.get(field).is_some_and(|value| value != "") {
            return Err(Error::Reply(format!(
                "it has {field} in the clear, where {ENVELOPE} was due"
            )));
        }
        let refuse = |why| Error::Reply(format!("its {ENVELOPE} {why}"));
        let envelope = Envelope::parse(&reply.blob(ENVELOPE)?)
            .map_err(|why| refuse(format!("is malformed: {why}")))?;
        let secret = (envelope.open(&self.key().await?.private))
            .map_err(|Unspecified| refuse("does not open with this enclave's key".to_owned()))?;
        Ok(reply.without(ENVELOPE).with_blob(field, secret.expose()))
    }

    /// Made once, and on another thread, since finding primes would stall a worker's clients.
    async fn key(&self) -> Result<&KeyPair, Error> {
        let generate = async || spawn_blocking(KeyPair::generate).await.unwrap_or(Err(Unspecified));
        let key = self.key.get_or_try_init(generate).await;
        key.map_err(|Unspecified| Error::Attestation("no RSA key could be made".to_owned()))
    }
}

impl KeyPair {
    fn generate() -> Result<Self, Unspecified> {
        let key = PrivateDecryptingKey::generate(KeySize::Rsa2048)?;
        let public = key.public_key().as_der()?.as_ref().to_vec();
        Ok(Self { private: OaepPrivateDecryptingKey::new(key)?, public })
    }
}
