//! One request for an attestation document, and all that is needed to check its reply later.

use std::sync::Arc;
use std::time::SystemTime;

use vestibule_attest::{Nonce, Proof, Refusal, TlsBinding, VerifiedDocument, Verifier};

use super::Url;
use super::connection::Connection;
use crate::load::Failure;

/// How a document is asked for. The reply is checked as that, whatever it claims to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A document of its own.
    Plain,
    /// A document shared with other clients, and a proof.
    Batched,
}

/// A reply that nothing has vouched for yet.
#[derive(Debug)]
pub(super) struct Answer {
    kind: Kind,
    nonce: Nonce,
    binding: TlsBinding,
    received: SystemTime,
    pub(super) document: Arc<[u8]>,
    proof: Box<[u8]>,
}

impl Answer {
    /// Asks with a new nonce. `keep` stores the document, and may share it with other answers.
    pub(super) async fn fetch(
        connection: &mut Connection,
        url: &Url,
        kind: Kind,
        keep: impl FnOnce(&[u8]) -> Arc<[u8]>,
    ) -> Result<Self, Failure> {
        let binding = connection.binding.ok_or(Failure::Malformed("the session is not TLS 1.3"))?;
        let nonce = Nonce::random();
        let batch = if kind == Kind::Batched { "&batch=1" } else { "" };
        let reply =
            connection.exchange(&url.get(&format!("/attestation?nonce={nonce}{batch}"))).await?;
        match reply.status() {
            200 => Ok(Self {
                kind,
                nonce,
                binding,
                received: SystemTime::now(),
                document: keep(reply.body().ok_or(Failure::Malformed("too long for a document"))?),
                proof: reply.proof().into(),
            }),
            503 => Err(Failure::Busy),
            other => Err(Failure::Status(other)),
        }
    }

    /// Checks the reply against its own nonce and TLS session, at the time when it arrived.
    pub(super) fn verify(&self, verifier: &Verifier) -> Result<VerifiedDocument, Refusal> {
        let Self { document, nonce, binding, received, .. } = self;
        match self.kind {
            Kind::Plain => verifier.verify_connection(document, nonce, binding, *received),
            Kind::Batched => {
                let proof = Proof::parse(&self.proof)?;
                verifier.verify_batched(document, &proof, nonce, binding, *received)
            }
        }
    }
}
