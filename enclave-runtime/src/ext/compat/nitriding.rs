//! nitriding's routes: one for clients, and those that its program calls on loopback.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use vestibule_attest::server::NITRIDING_PATH;
use vestibule_transport::lock;

use super::state::{get, get_conflicts, put};
use crate::ext::Handle;
use crate::ext::loopback::{self, Body, text};
use crate::server::{Hold, Hooks, Reason};
use crate::{Error, SharedState};

const STATE: &str = "/enclave/state";
const CONFLICTS: &str = "/enclave/state/conflicts";
/// A hash in base64, and a line break.
const MAX_HASH_BODY: usize = 46;

struct Nitriding {
    /// Held until the program says that it is ready, if the manifest waits for that.
    not_ready: Mutex<Option<Hold>>,
    app_hash: Mutex<[u8; 32]>,
    shared: Option<SharedState>,
}

pub(super) fn start(
    block: &vestibule_manifest::Nitriding,
    handle: &Handle<'_>,
    hooks: &mut Hooks,
    shared: Option<SharedState>,
) -> Result<(), Error> {
    let not_ready = Mutex::new(block.wait_for_app.then(|| handle.health.hold(Reason::App)));
    let nitriding = Arc::new(Nitriding { not_ready, app_hash: Mutex::default(), shared });

    let endpoint = handle.endpoint.clone();
    let for_clients = nitriding.clone();
    hooks.routes.push((
        NITRIDING_PATH,
        Box::new(move |head, session| {
            let endpoint = endpoint.clone();
            let hash = *lock(&for_clients.app_hash);
            Box::pin(async move {
                endpoint.respond_as_nitriding(&head.method, &head.uri, &session, hash).await
            })
        }),
    ));
    let port = block.internal_port;
    loopback::serve(handle.threads, port, move |request| respond(nitriding.clone(), request))
        .map(drop)
}

impl Nitriding {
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
async fn respond(nitriding: Arc<Nitriding>, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    match (head.uri.path(), head.method.clone()) {
        ("/enclave/ready", Method::GET) if lock(&nitriding.not_ready).take().is_some() => {
            text(StatusCode::OK, "ok")
        }
        ("/enclave/ready", Method::GET) => text(StatusCode::GONE, "nothing waits for the app"),
        ("/enclave/hash", Method::POST) => nitriding.set_hash(body).await,
        (STATE, Method::GET | Method::PUT) | (CONFLICTS, Method::GET) => {
            // A clone has read nothing, and so goes by the last read of any request.
            match nitriding.shared.clone() {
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
