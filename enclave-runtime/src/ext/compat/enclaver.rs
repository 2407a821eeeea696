//! enclaver's `POST /v1/attestation`, whose caller chooses every field of the document.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use vestibule_attest::nsm;
use vestibule_attest::server::{Endpoint, Error};

use crate::ext::loopback::{self, Body, text};

const PATH: &str = "/v1/attestation";
const MAX_BODY: usize = 64 * 1024;

#[derive(Deserialize)]
struct Fields {
    nonce: Option<String>,
    user_data: Option<String>,
    public_key: Option<String>,
}

pub(super) async fn respond(endpoint: Endpoint, request: Request<Incoming>) -> Response<Body> {
    if request.uri().path() != PATH {
        return text(StatusCode::NOT_FOUND, format_args!("the only route is POST {PATH}"));
    }
    if request.method() != Method::POST {
        return text(StatusCode::METHOD_NOT_ALLOWED, "use POST");
    }
    let request =
        match loopback::read_body(request.into_body(), MAX_BODY).await.map(|body| parse(&body)) {
            Ok(Ok(request)) => request,
            Ok(Err(problem)) => return text(StatusCode::BAD_REQUEST, problem),
            Err(refusal) => return refusal,
        };
    match endpoint.attest(request).await {
        Ok(document) => loopback::respond(StatusCode::OK, "application/cbor", document),
        Err(error) => text(status_of(&error), error),
    }
}

fn parse(body: &[u8]) -> Result<nsm::Request, String> {
    let fields: Fields =
        serde_json::from_slice(body).map_err(|error| format!("expected a JSON object: {error}"))?;
    let decode = |name, value: Option<String>| {
        let bytes = value.map(|value| BASE64_STANDARD.decode(value));
        bytes.transpose().map_err(|error| format!("{name} is not base64: {error}"))
    };
    let key = fields.public_key.map(|pem| SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()));
    let key = key.transpose().map_err(|_| "public_key is not a PUBLIC KEY in PEM")?;
    Ok(nsm::Request {
        nonce: decode("nonce", fields.nonce)?,
        user_data: decode("user_data", fields.user_data)?,
        public_key: key.map(|key| key.to_vec()),
    })
}

fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::ReservedPrefix => StatusCode::BAD_REQUEST,
        Error::Nsm(cause) if matches!(**cause, nsm::Error::FieldTooLong { .. }) => {
            StatusCode::BAD_REQUEST
        }
        Error::Busy => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
