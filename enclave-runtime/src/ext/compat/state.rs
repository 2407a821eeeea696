//! The fleet's state for a supervised program: nitriding's `/enclave/state`, and its conflicts.
//!
//! A `PUT` replaces the state that the program last read or wrote, or the one whose `ETag` it gives
//! in `If-Match`. With the `ETag` of the conflicts, it settles them too.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{ETAG, IF_MATCH};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use hyper::body::Incoming;
use vestibule_attest::Sha256;

use crate::ext::loopback::{self, Body, text};
use crate::{SharedState, Snapshot, StateError};

const CONFLICTS: HeaderName = HeaderName::from_static("vestibule-conflicts");
const ON_PEER: HeaderName = HeaderName::from_static("vestibule-on-peer");

pub(super) fn get(shared: &SharedState) -> Response<Body> {
    respond_from(shared, |read| {
        let state = read.state.clone().unwrap_or_default();
        (read.own_tag, loopback::respond(StatusCode::OK, "application/octet-stream", state))
    })
}

pub(super) fn get_conflicts(shared: &SharedState) -> Response<Body> {
    respond_from(shared, |read| {
        let encode = |bytes| BASE64_STANDARD.encode(bytes);
        let conflicts: Vec<_> = read.conflicts.iter().map(encode).collect();
        let state = read.state.as_ref().map(encode);
        let json = serde_json::json!({"conflicts": conflicts, "state": state}).to_string();
        (read.full_tag, loopback::respond(StatusCode::OK, "application/json", json))
    })
}

fn respond_from(
    shared: &SharedState,
    show: impl FnOnce(&Snapshot) -> (Sha256, Response<Body>),
) -> Response<Body> {
    let read = shared.read();
    let (tag, mut response) = match read.state {
        Some(_) => show(&read),
        // A 410 is how nitriding tells a program that it is the one to make the state.
        None if shared.is_creator() => {
            (read.own_tag, text(StatusCode::GONE, "this enclave is to make the state"))
        }
        None => (read.own_tag, text(StatusCode::SERVICE_UNAVAILABLE, "no state has arrived yet")),
    };
    let tag = HeaderValue::try_from(format!("\"{tag}\"")).expect("hex is a valid header");
    response.headers_mut().insert(ETAG, tag);
    response.headers_mut().insert(CONFLICTS, read.conflicts.len().into());
    response
}

pub(super) async fn put(
    shared: &SharedState,
    headers: &HeaderMap,
    body: Incoming,
) -> Response<Body> {
    let state = match loopback::read_body(body, SharedState::MAX_LEN).await {
        Ok(state) => state,
        Err(refusal) => return refusal,
    };
    let read = match headers.get(IF_MATCH).map(parse_tag) {
        Some(None) => return text(StatusCode::BAD_REQUEST, "If-Match must be the ETag of one GET"),
        read => read.flatten(),
    };
    match shared.write(read, state).await {
        Ok(written) => {
            let mut response = text(StatusCode::OK, "ok");
            let on_peer = if written.on_peer { "true" } else { "false" };
            response.headers_mut().insert(ON_PEER, HeaderValue::from_static(on_peer));
            response.headers_mut().insert(CONFLICTS, written.conflicts.into());
            response
        }
        Err(error @ StateError::Changed) if read.is_some() => {
            text(StatusCode::PRECONDITION_FAILED, error)
        }
        Err(error @ StateError::Changed) => text(StatusCode::CONFLICT, error),
        Err(error) => text(StatusCode::SERVICE_UNAVAILABLE, error),
    }
}

fn parse_tag(header: &HeaderValue) -> Option<Sha256> {
    hex::FromHex::from_hex(header.to_str().ok()?.trim_matches('"')).ok().map(Sha256)
}
