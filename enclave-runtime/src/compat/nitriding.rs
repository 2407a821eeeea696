//! nitriding's routes: one for clients, and those that its program calls on loopback.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use vestibule_attest::server::{Endpoint, NITRIDING_PATH, Session};

use super::state::{get, get_conflicts, put};
use crate::loopback::{self, Body, text};
use crate::parts::Reply;
use crate::state::{State, lock};

const STATE: &str = "/enclave/state";
const CONFLICTS: &str = "/enclave/state/conflicts";
/// A hash in base64, and a line break.
const MAX_HASH_BODY: usize = 46;

pub(crate) struct Nitriding {
    waits_for_app: AtomicBool,
    app_hash: Mutex<[u8; 32]>,
}

impl Nitriding {
    pub(crate) fn new(block: &vestibule_manifest::Nitriding) -> Self {
        Self { waits_for_app: block.wait_for_app.into(), app_hash: Mutex::default() }
    }

    pub(crate) fn waits_for_app(&self) -> bool {
        self.waits_for_app.load(Relaxed)
    }

    pub(crate) fn route(
        &self,
        request: &Request<Incoming>,
        endpoint: &Endpoint,
        session: &Session,
    ) -> Option<Reply> {
        if request.uri().path() != NITRIDING_PATH {
            return None;
        }
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (endpoint, session, hash) = (endpoint.clone(), session.clone(), *lock(&self.app_hash));
        Some(Box::pin(
            async move { endpoint.respond_as_nitriding(&method, &uri, &session, hash).await },
        ))
    }

    async fn set_hash(&self, body: Incoming) -> Response<Body> {
        let body = loopback::read_body(body, MAX_HASH_BODY).await.unwrap_or_default();
        let hash = BASE64_STANDARD.decode(body.trim_ascii()).ok();
        match hash.and_then(|hash| hash.try_into().ok()) {
            Some(hash) => {
                *lock(&self.app_hash) = hash;
                text(StatusCode::OK, "ok")
            }
            None => text(StatusCode::BAD_REQUEST, "expected a SHA-256 hash in base64"),
        }
    }
}

/// Answers the program.
pub(super) async fn respond(state: Arc<State>, request: Request<Incoming>) -> Response<Body> {
    let nitriding = state.parts.nitriding.as_ref().expect("the block opened this port");
    let (head, body) = request.into_parts();
    match (head.uri.path(), head.method.clone()) {
        ("/enclave/ready", Method::GET) if nitriding.waits_for_app.swap(false, Relaxed) => {
            state.news.send_replace(());
            text(StatusCode::OK, "ok")
        }
        ("/enclave/ready", Method::GET) => text(StatusCode::GONE, "nothing waits for the app"),
        ("/enclave/hash", Method::POST) => nitriding.set_hash(body).await,
        (STATE, Method::GET | Method::PUT) | (CONFLICTS, Method::GET) => {
            match state.parts.fleet.as_ref().and_then(|fleet| fleet.shared_state()) {
                Some(shared) if head.uri.path() == CONFLICTS => get_conflicts(&shared),
                Some(shared) if head.method == Method::GET => get(&shared),
                Some(shared) => put(&shared, &head.headers, body).await,
                None => text(StatusCode::FORBIDDEN, "the manifest has no `sync` block"),
            }
        }
        ("/enclave/ready" | "/enclave/hash" | STATE | CONFLICTS, _) => {
            text(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        }
        _ => text(StatusCode::NOT_FOUND, "try /enclave/ready, /enclave/hash or /enclave/state"),
    }
}
