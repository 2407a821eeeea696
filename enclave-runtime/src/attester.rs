//! Documents for the app's own purposes.

use bytes::Bytes;
use vestibule_attest::server::Endpoint;

use crate::{AttestationError, DocumentRequest};

/// Has the Nitro Secure Module vouch for what the app knows only after the boot, such as a key
/// from KMS. [`Runtime::attester`](crate::Runtime::attester) gives one. Clones work on any thread.
///
/// ```no_run
/// use enclave_runtime::DocumentRequest;
///
/// # async fn example(app: axum::Router, key: Vec<u8>) -> Result<(), enclave_runtime::Error> {
/// let runtime = enclave_runtime::builder().boot()?;
/// let request = DocumentRequest { public_key: Some(key.clone()), ..Default::default() };
/// let document = runtime.attester().document(request).await?;
/// runtime.attester().set_claim(key)?;
/// runtime.serve(app).await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Attester(pub(crate) Endpoint);

impl Attester {
    /// A signed document with the request's fields. `user_data` may not begin with the prefix of
    /// the runtime's own statements, so it cannot pass for a document that attests a connection.
    ///
    /// **Never let a client choose `public_key`**: KMS would seal this enclave's secrets to it.
    pub async fn document(&self, request: DocumentRequest) -> Result<Bytes, AttestationError> {
        self.0.attest(request).await
    }

    /// Puts up to 256 bytes into each document that attests a connection from now on.
    pub fn set_claim(&self, claim: impl Into<Vec<u8>>) -> Result<(), AttestationError> {
        self.0.set_claim(claim.into())
    }
}
