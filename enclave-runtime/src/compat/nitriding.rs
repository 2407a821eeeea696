//! nitriding's routes: one for clients, and those that its program calls on loopback.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use vestibule_attest::server::{Endpoint, NITRIDING_PATH, Session};

use crate::loopback::{self, Body, text};
use crate::parts::Reply;
use crate::state::{State, lock};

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
    match (head.uri.path(), head.method) {
        ("/enclave/ready", Method::GET) if nitriding.waits_for_app.swap(false, Relaxed) => {
            state.news.send_replace(());
            text(StatusCode::OK, "ok")
        }
        ("/enclave/ready", Method::GET) => text(StatusCode::GONE, "nothing waits for the app"),
        ("/enclave/hash", Method::POST) => nitriding.set_hash(body).await,
        ("/enclave/state", method @ (Method::GET | Method::PUT)) => {
            match state.parts.fleet.as_ref().and_then(|fleet| fleet.shared_state()) {
                Some(shared) if method == Method::GET => get_state(&shared),
                Some(shared) => put_state(&shared, body).await,
                None => text(StatusCode::FORBIDDEN, "the manifest has no `sync` block"),
            }
        }
        ("/enclave/ready" | "/enclave/hash" | "/enclave/state", _) => {
            text(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        }
        _ => text(StatusCode::NOT_FOUND, "try /enclave/ready, /enclave/hash or /enclave/state"),
    }
}

/// A 410 is how nitriding tells a program that it is the one to make the state.
fn get_state(shared: &crate::SharedState) -> Response<Body> {
    match shared.get() {
        Some(state) => loopback::respond(StatusCode::OK, "application/octet-stream", state),
        None if shared.is_creator() => text(StatusCode::GONE, "this enclave is to make the state"),
        None => text(StatusCode::SERVICE_UNAVAILABLE, "no state has arrived yet"),
    }
}

async fn put_state(shared: &crate::SharedState, body: Incoming) -> Response<Body> {
    match loopback::read_body(body, crate::SharedState::MAX_LEN).await {
        Ok(state) => match shared.set(state).await {
            Ok(()) => text(StatusCode::OK, "ok"),
            Err(error) => text(StatusCode::SERVICE_UNAVAILABLE, error),
        },
        Err(refusal) => refusal,
    }
}
