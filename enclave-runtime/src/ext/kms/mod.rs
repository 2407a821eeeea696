//! AWS KMS, with replies that only this enclave can read.
//!
//! ```no_run
//! # async fn example(app: axum::Router, stored: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
//! let manifest = enclave_runtime::Manifest::load("/etc/enclaver/enclaver.yaml")?;
//! let runtime = enclave_runtime::builder().manifest(manifest).boot()?;
//! let kms = runtime.kms().ok_or("the manifest has no `kms` block")?;
//!
//! let key = kms.key("arn:aws:kms:eu-west-1:111122223333:key/1234abcd")?;
//! let secret = key.with_context("purpose", "database").decrypt(stored).await?;
//! assert_eq!(secret.expose().len(), 32);
//! runtime.serve(app).await?;
//! # Ok(()) }
//! ```
//!
//! A call that yields a secret carries a new attestation document with the enclave's RSA key, and
//! KMS seals the secret to that key. The seal does not say who made it, so TLS ends in here.
//!
//! The parent supplies the credentials, and usually the ciphertext. It could have KMS use a key of
//! its own, and so choose the secret. Hence every use of a key is tied to a full key ARN.

mod call;
mod client;
mod credentials;
mod envelope;
mod error;
mod fields;
mod key;
mod launch;
mod pin;
mod proxy;
mod recipient;
mod roots;
mod secret;
mod sigv4;

use std::fmt;
use std::sync::Arc;

pub use http::StatusCode;
pub use vestibule_manifest::KeyArn;

use self::call::Call;
use self::client::Client;
pub use self::error::{Error, ServiceError};
use self::fields::Fields;
pub use self::key::{DataKey, DataKeyPair, Key};
pub(crate) use self::launch::open_secrets;
pub use self::secret::Secret;
use super::{Extensions, Handle, loopback};
use crate::server::Hooks;

/// Calls KMS. [`Runtime::kms`](crate::Runtime::kms) gives one.
///
/// Clones are cheap, and work on any tokio runtime.
#[derive(Clone)]
pub struct Kms(Arc<Client>);

pub(super) fn start(
    handle: &Handle<'_>,
    _: &mut Hooks,
    extensions: &mut Extensions,
) -> Result<(), crate::Error> {
    let Some(settings) = handle.manifest.kms() else { return Ok(()) };
    let client = Arc::new(Client::new(settings, handle.endpoint, handle.egress)?);
    extensions.insert(Kms(client.clone()));
    let Some(port) = settings.proxy_port else { return Ok(()) };
    loopback::serve(handle.threads, port, move |request| proxy::respond(client.clone(), request))
        .map(drop)
}

impl Kms {
    /// The key with this full ARN. If the manifest has `kms.keys`, it must be one of them.
    ///
    /// Without that list, the ARN must come from the image, and never from the parent.
    pub fn key(&self, arn: &str) -> Result<Key, Error> {
        let arn = arn.parse().map_err(|why| Error::Request(format!("{arn:?}: {why}")))?;
        Ok(Key::new(self.clone(), pin::admit(arn, &self.0.settings.keys)?))
    }

    /// The keys in the manifest's `kms.keys`, in their order.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.settings.keys.iter().map(|arn| Key::new(self.clone(), arn.clone()))
    }

    /// `GenerateRandom`: 1 to 1,024 bytes from KMS in the manifest's `kms.region`.
    pub async fn generate_random(&self, length: usize) -> Result<Secret, Error> {
        let request = Fields::default().with("NumberOfBytes", length);
        self.call(None, "GenerateRandom", request).await?.secret("Plaintext")
    }

    async fn call(
        &self,
        region: Option<&str>,
        action: &str,
        request: Fields,
    ) -> Result<Fields, Error> {
        let call = Call::check(&self.0.settings, region, action, request)?;
        Ok(self.0.call(call).await?.into_body())
    }
}

impl fmt::Debug for Kms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kms").field("keys", &self.0.settings.keys).finish_non_exhaustive()
    }
}
