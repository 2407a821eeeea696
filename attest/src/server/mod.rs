//! The enclave's `/attestation` endpoint, and its side of [attested streams](crate::stream).
//!
//! An outside caller chooses the nonce and nothing else. What a document says about the connection
//! comes from its [`Session`], which only a key made in this process can fill.
//!
//! ```
//! use vestibule_attest::nsm::{Measured, Nsm};
//! use vestibule_attest::server::{Endpoint, Session};
//!
//! # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
//! # let dir = tempfile::tempdir()?;
//! # let nsm = Nsm::simulate(dir.path(), &Measured::new(b"program", b"manifest"))?;
//! let endpoint = Endpoint::start(nsm, None)?;
//! let uri = "/attestation?nonce=000102030405060708090a0b0c0d0e0f".parse()?;
//! let response = endpoint.respond(&http::Method::GET, &uri, &Session::plain()).await;
//! assert_eq!(response.status(), 200);
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod fair_queue;
mod handshake;
mod key;
mod nitriding;
mod query;
mod signer;
mod stream;
mod tls;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, Response, StatusCode, Uri};

pub use handshake::HandshakeSigner;
pub use key::{Algorithm, EnclaveKey, KeyRole, Usage};
pub use nitriding::NITRIDING_PATH;
pub use tls::{Session, TlsKey};

use crate::format::batch;
use crate::format::protocol::{self, PROOF_HEADER};
use crate::nsm::{self, Nsm};
use crate::{Nonce, Purpose, Statement, SyncTerms};
use query::Query;
use signer::Signer;

/// Where an enclave serves its documents.
pub const PATH: &str = protocol::PATH;

/// Answers requests for documents, from any thread or runtime. Clones share one NSM.
#[derive(Clone, Debug)]
pub struct Endpoint {
    signer: Arc<Signer>,
}

impl Endpoint {
    /// Starts the thread that calls the NSM. It ends when the last clone is dropped.
    ///
    /// `claim` goes into every document that [`respond`](Self::respond) serves.
    pub fn start(nsm: Nsm, claim: Option<Vec<u8>>) -> Result<Self, Error> {
        let endpoint = Self { signer: Arc::new(Signer::start(nsm)?) };
        claim.map(|claim| endpoint.set_claim(claim)).transpose()?;
        Ok(endpoint)
    }

    /// Replaces the claim, for the documents that are asked for from now on.
    pub fn set_claim(&self, claim: Vec<u8>) -> Result<(), Error> {
        if claim.len() > Statement::MAX_CLAIM_LEN {
            return Err(Error::ClaimTooLong(claim.len()));
        }
        self.signer.set_claim(claim);
        Ok(())
    }

    /// How many requests wait for the NSM.
    pub fn queued(&self) -> usize {
        self.signer.queued()
    }

    /// Answers a request for [`PATH`] that arrived on `session`.
    pub async fn respond(&self, method: &Method, uri: &Uri, session: &Session) -> Response<Bytes> {
        if method != Method::GET {
            return only_get();
        }
        let query = match Query::parse(uri.query().unwrap_or_default()) {
            Ok(query) => query,
            Err(error) => return text(StatusCode::BAD_REQUEST, error),
        };
        self.answer(query, session).await.unwrap_or_else(|error| failure(&error))
    }

    /// Makes a document for the enclave's own use, such as a call to KMS. These requests have a
    /// queue of their own, which outside callers cannot fill.
    ///
    /// `user_data` may not begin with [`Statement::PREFIX`], so that no such document can pass for
    /// one that vouches for a connection.
    pub async fn attest(&self, request: nsm::Request) -> Result<Bytes, Error> {
        if request.user_data.as_ref().is_some_and(|data| data.starts_with(Statement::PREFIX)) {
            return Err(Error::ReservedPrefix);
        }
        self.signer.sign_own(request).await
    }

    /// Answers a gateway's challenge on a link. It uses the enclave's own queue.
    pub async fn attest_link(&self, nonce: &Nonce) -> Result<Bytes, Error> {
        self.signer.sign_own(self.signer.request(Purpose::Link, nonce)).await
    }

    /// Makes this side's document in a key sync. It uses the enclave's own queue.
    pub async fn attest_sync(&self, terms: SyncTerms, nonce: &Nonce) -> Result<Bytes, Error> {
        self.signer.sign_own(self.signer.request(Purpose::Sync(terms), nonce)).await
    }

    async fn answer(&self, query: Query, session: &Session) -> Result<Response<Bytes>, Error> {
        const CBOR: HeaderValue = HeaderValue::from_static("application/cbor");
        let tls = session.binding();
        if !query.batched {
            let purpose = Purpose::Https { key: tls.map(|tls| tls.key) };
            let request = self.signer.request(purpose, &query.nonce);
            let document = self.signer.sign_public(request).await?;
            return Ok(response(StatusCode::OK, CBOR, document));
        }
        // The proof is a header so that all replies of a batch share one body, uncopied. It has
        // the chain, so that each can be verified alone; leaving that out would gain a fifth at most.
        let (document, proof) = self.signer.sign_leaf(batch::leaf(&query.nonce, tls)).await?;
        let proof = HeaderValue::try_from(proof.to_string()).expect("base64 is a valid header");
        let mut response = response(StatusCode::OK, CBOR, document);
        response.headers_mut().insert(PROOF_HEADER, proof);
        Ok(response)
    }
}

/// Why the endpoint cannot start, or made no document.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The app's claim has this many bytes.
    #[error("the claim is {0} bytes, and the most is {max}; claim its hash", max = Statement::MAX_CLAIM_LEN)]
    ClaimTooLong(usize),
    /// The NSM's thread did not start.
    #[error("cannot start the NSM's thread: {0}")]
    Thread(std::io::Error),
    /// The TLS key or its certificate could not be made, for this reason.
    #[error("cannot make the TLS certificate: {0}")]
    TlsKey(String),
    /// The caller's `user_data` would pass for the runtime's own statement.
    #[error("user_data may not begin with the prefix that Vestibule reserves")]
    ReservedPrefix,
    /// The queue is full.
    #[error("too many attestation requests are waiting; try again shortly")]
    Busy,
    /// The NSM failed. A batch's requests share the one failure.
    #[error(transparent)]
    Nsm(Arc<nsm::Error>),
    /// The NSM's thread has died.
    #[error("the NSM's thread has stopped")]
    Stopped,
}

fn only_get() -> Response<Bytes> {
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET"));
    response
}

fn failure(error: &Error) -> Response<Bytes> {
    let Error::Busy = error else { return text(StatusCode::INTERNAL_SERVER_ERROR, error) };
    let mut response = text(StatusCode::SERVICE_UNAVAILABLE, error);
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    response
}

fn text(status: StatusCode, message: impl std::fmt::Display) -> Response<Bytes> {
    let content_type = HeaderValue::from_static("text/plain; charset=utf-8");
    response(status, content_type, format!("{message}\n").into())
}

fn response(status: StatusCode, content_type: HeaderValue, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
