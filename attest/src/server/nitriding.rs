//! nitriding's public route, for clients that were written for it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{Method, Response, StatusCode, Uri};

use super::query::Query;
use super::{Endpoint, Session, failure, only_get, text};
use crate::format::protocol;
use crate::nsm::Request;

/// Where nitriding serves its documents.
pub const NITRIDING_PATH: &str = protocol::NITRIDING_PATH;

const NONCE_LEN: usize = 20;
/// A multihash's prefix for SHA-256.
const SHA256: &[u8] = &[0x12, 0x20];

impl Endpoint {
    /// Answers a request for [`NITRIDING_PATH`], with a document that names the session's
    /// certificate and `app_hash` as nitriding's do.
    pub async fn respond_as_nitriding(
        &self,
        method: &Method,
        uri: &Uri,
        session: &Session,
        app_hash: [u8; 32],
    ) -> Response<Bytes> {
        if method != Method::GET {
            return only_get();
        }
        let Some(certificate) = session.certificate_hash() else {
            return text(StatusCode::NOT_FOUND, "this port has no TLS key to attest");
        };
        let nonce = match Query::parse(uri.query().unwrap_or_default()) {
            Ok(query) if query.nonce.as_bytes().len() == NONCE_LEN => query.nonce,
            _ => return text(StatusCode::BAD_REQUEST, "give ?nonce= 40 hex digits"),
        };
        let request = Request {
            nonce: Some(nonce.as_bytes().to_vec()),
            user_data: Some([SHA256, &certificate.0, SHA256, &app_hash].concat()),
            public_key: Some(b"dummy".into()),
        };
        match self.signer.sign_public(request).await {
            Ok(document) => text(StatusCode::OK, BASE64_STANDARD.encode(document)),
            Err(error) => failure(&error),
        }
    }
}
