//! An app that uses its runtime's egress and its fleet's state.

use std::ffi::OsString;
use std::process::ExitCode;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use enclave_runtime::{Egress, Manifest, SharedState, StateError, Written};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// `connected DIR MANIFEST CID`, with port 8080 plain.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: impl Iterator<Item = OsString>) -> ExitCode {
    let [_, dir, manifest, cid] = &args.collect::<Vec<_>>()[..] else { return ExitCode::from(2) };
    let builder = enclave_runtime::builder()
        .simulate(dir)
        .cid(cid.to_string_lossy().parse().expect("a CID"))
        .manifest(Manifest::load(manifest).expect("a manifest"))
        .plain(8080);
    let runtime = builder.boot().expect("a runtime");
    let mut app = Router::new().route("/ask/{destination}", get(ask)).with_state(runtime.egress());
    if let Some(shared) = runtime.shared_state() {
        let state = get(read).post(write).layer(DefaultBodyLimit::disable());
        app = app.route("/append", post(append).with_state(shared.clone()));
        app = app.route("/settle", post(settle).with_state(shared.clone()));
        app = app.route("/state", state.with_state(shared));
    }
    let running = runtime.start(app).expect("a server").run();
    println!("ready");
    running.await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Says `ping`, ends its direction, and replies with all that comes back.
async fn ask(
    State(egress): State<Egress>,
    Path(destination): Path<String>,
) -> Result<Vec<u8>, (StatusCode, String)> {
    let exchange = async {
        let (mut connection, mut reply) = (egress.connect(&destination).await?, Vec::new());
        connection.write_all(b"ping").await?;
        connection.shutdown().await?;
        connection.read_to_end(&mut reply).await?;
        Ok::<_, Box<dyn std::error::Error>>(reply)
    };
    exchange.await.map_err(|error| (StatusCode::BAD_GATEWAY, error.to_string()))
}

async fn read(State(shared): State<SharedState>) -> Bytes {
    shared.get().unwrap_or_default()
}

async fn write(State(shared): State<SharedState>, state: Bytes) -> (StatusCode, String) {
    describe(shared.set(state).await)
}

/// Reads the state before the body.
async fn append(State(shared): State<SharedState>, body: Body) -> (StatusCode, String) {
    let state = shared.get().unwrap_or_default();
    let more = to_bytes(body, SharedState::MAX_LEN).await.expect("a body");
    describe(shared.set([state, more].concat()).await)
}

/// Waits for a conflict, and joins its sides in order.
async fn settle(State(shared): State<SharedState>) -> (StatusCode, String) {
    let read = shared.conflict().await;
    let mut sides: Vec<&[u8]> = read.state.iter().chain(&read.conflicts).map(|s| &s[..]).collect();
    sides.sort();
    describe(shared.settle(&read, sides.join(&b'+')).await)
}

fn describe(outcome: Result<Written, StateError>) -> (StatusCode, String) {
    match outcome {
        Ok(Written { on_peer, conflicts, .. }) => {
            (StatusCode::OK, format!("on a peer: {on_peer}, in conflict: {}", conflicts > 0))
        }
        Err(error) => (StatusCode::BAD_REQUEST, error.to_string()),
    }
}
