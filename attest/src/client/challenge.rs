//! Asking a TLS peer for a document, and checking its answer. Nothing here does I/O.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use rustls::ClientConnection;
use rustls::pki_types::CertificateDer;

use crate::format::encoding;
use crate::format::protocol::{
    self, BATCH_PARAMETER, BATCH_VERSION, NITRIDING_PATH, NONCE_PARAMETER, PATH,
};
use crate::session::config;
use crate::{Nonce, Proof, Refusal, TlsBinding, VerifiedDocument, Verifier};

/// What a handshake showed of the server. Only a [handshake of ours](super::danger::handshake)
/// makes one, so its key is known to have signed that handshake.
#[derive(Clone, Debug)]
pub struct Peer {
    certificate: Arc<CertificateDer<'static>>,
    binding: TlsBinding,
}

/// How to ask for a document. A reply is checked as what was asked for, whatever it claims to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// A document shared with other clients, and a proof that it covers this nonce and TLS session.
    Batched,
    /// A document of its own, which holds the nonce and the hash of the TLS key.
    Plain,
    /// From a nitriding enclave: a document that holds the nonce and the hash of the certificate.
    Nitriding,
}

/// One request for a document, to be sent as a GET on its [`Peer`]'s connection.
#[derive(Debug)]
pub struct Challenge {
    mode: Mode,
    nonce: Nonce,
    peer: Peer,
}

/// A server's answer to a challenge. It is worth nothing until it is [verified](Self::verify).
#[derive(Debug)]
pub struct Reply {
    challenge: Challenge,
    proof: Option<HeaderValue>,
    body: Bytes,
}

impl Peer {
    pub(super) fn of(connection: &ClientConnection) -> Result<Self, rustls::Error> {
        let certificate = Arc::new(config::certificate(connection)?.clone());
        Ok(Self { certificate, binding: config::binding(connection)? })
    }

    /// The key and the session that a document has to cover.
    pub fn binding(&self) -> TlsBinding {
        self.binding
    }

    /// Asks this peer to vouch for its connection.
    pub fn challenge(&self, mode: Mode, nonce: Nonce) -> Challenge {
        Challenge { mode, nonce, peer: self.clone() }
    }
}

impl Challenge {
    /// The header of the response that [`answered`](Self::answered) needs.
    pub const PROOF_HEADER: HeaderName = protocol::PROOF_HEADER;

    /// The path and query to GET.
    pub fn target(&self) -> String {
        let nonce = &self.nonce;
        match self.mode {
            Mode::Batched => {
                format!("{PATH}?{NONCE_PARAMETER}={nonce}&{BATCH_PARAMETER}={BATCH_VERSION}")
            }
            Mode::Plain => format!("{PATH}?{NONCE_PARAMETER}={nonce}"),
            Mode::Nitriding => format!("{NITRIDING_PATH}?nonce={nonce}"),
        }
    }

    /// Takes the [proof header](Self::PROOF_HEADER) and the body of a 200 response.
    pub fn answered(self, proof: Option<HeaderValue>, body: Bytes) -> Reply {
        Reply { challenge: self, proof, body }
    }
}

impl Reply {
    /// Checks the reply against its own nonce and connection, at the system's time.
    ///
    /// A verifier that is shared checks each batch's document once, and every proof.
    pub fn verify(&self, verifier: &Verifier) -> Result<VerifiedDocument, Refusal> {
        self.verify_at(verifier, SystemTime::now())
    }

    /// Checks the reply as of `now`, such as the time when it arrived.
    pub fn verify_at(
        &self,
        verifier: &Verifier,
        now: SystemTime,
    ) -> Result<VerifiedDocument, Refusal> {
        let Self { challenge: Challenge { mode, nonce, peer }, proof, body } = self;
        match mode {
            Mode::Batched => {
                let header =
                    crate::format::cbor::required("Vestibule-Proof header", proof.as_ref())?;
                let proof = Proof::parse(header.as_bytes())?;
                verifier.verify_batched(body, &proof, nonce, &peer.binding, now)
            }
            Mode::Plain => verifier.verify_connection(body, nonce, &peer.binding, now),
            Mode::Nitriding => {
                verifier.verify_nitriding(&encoding::decode(body)?, nonce, &peer.certificate, now)
            }
        }
    }

    /// The body as it arrived: the document, in base64 if it is nitriding's.
    pub fn unverified_body(&self) -> &Bytes {
        &self.body
    }
}
