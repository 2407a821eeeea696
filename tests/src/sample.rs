//! An axum app with the behaviours that hello-world lacks, bad ones included.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::ws::WebSocket;
use axum::extract::{ConnectInfo, Path, WebSocketUpgrade};
use axum::routing::get;
use axum::{Extension, Router};
use enclave_runtime::{Builder, Client, Limits, Manifest, Readiness};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

static READINESS: LazyLock<Readiness> = LazyLock::new(Readiness::default);

pub(crate) fn runtime(limits: Limits) -> Builder {
    enclave_runtime::builder().limits(limits).readiness(READINESS.clone())
}

/// Limits that a test can reach quickly.
pub(crate) fn strict_limits() -> Limits {
    let mut limits = Limits::default();
    limits.connections = 20;
    limits.handshake_timeout = Duration::from_secs(1);
    limits.header_timeout = Duration::from_secs(1);
    limits.keep_alive_timeout = Duration::from_secs(2);
    limits.idle_timeout = Duration::from_secs(6);
    limits.drain_timeout = Duration::from_secs(1);
    limits
}

/// `doomed DIR MANIFEST`: an app that panics while it sets itself up.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn fail_to_start(args: impl Iterator<Item = OsString>) -> ExitCode {
    let [_, dir, manifest] = &args.collect::<Vec<_>>()[..] else { return ExitCode::from(2) };
    let runtime = enclave_runtime::builder()
        .simulate(dir)
        .manifest(Manifest::load(manifest).expect("a manifest"));
    let make_app = async { Ok::<_, std::io::Error>(app().route("no slash", get(explode))) };
    runtime.serve_with(make_app).await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// `early DIR MANIFEST HOW`: an app that gives up before it has booted, or before it has served.
pub(crate) fn fail_before_boot(args: impl Iterator<Item = OsString>) -> ExitCode {
    let [_, dir, manifest, how] = &args.collect::<Vec<_>>()[..] else { return ExitCode::from(2) };
    let manifest = Manifest::load(manifest).expect("a manifest");
    let builder = enclave_runtime::builder().simulate(dir).manifest(manifest);
    assert!(how != "panic", "the password is swordfish");
    drop(builder.boot::<Router>());
    ExitCode::FAILURE
}

/// `signer MANIFEST`: the example.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn sign(mut args: impl Iterator<Item = OsString>) -> ExitCode {
    signer::run(args.nth(1).and_then(|path| path.into_string().ok())).await.expect("it serves");
    ExitCode::SUCCESS
}

pub(crate) fn app() -> Router {
    Router::new()
        .route("/whoami", get(whoami))
        .route("/echo", get(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo)))
        .route("/sleep/{milliseconds}", get(nap))
        .route("/sleepers", get(async || (Arc::strong_count(&SLEEPERS) - 1).to_string()))
        .route("/ready/{ready}", get(async |Path(ready)| READINESS.set(ready)))
        .route("/log/{count}", get(log))
        .route("/allocate/{length}", get(async |Path(length)| vec![7_u8; length]))
        .route("/broken", get(broken))
        .route("/panic", get(explode))
}

async fn whoami(
    ConnectInfo(address): ConnectInfo<SocketAddr>,
    Extension(client): Extension<Client>,
) -> String {
    format!("{address} {:?} {}", client.port, client.tls)
}

async fn echo(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let _ = socket.send(message).await;
    }
}

/// Has one reference for each request that is asleep, beside its own.
static SLEEPERS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

async fn nap(Path(milliseconds): Path<u64>) -> &'static str {
    let _asleep = SLEEPERS.clone();
    sleep(Duration::from_millis(milliseconds)).await;
    "awake"
}

async fn log(Path(count): Path<u32>) {
    for line in 0..count {
        tracing::info!(line, "the sample app says hello");
    }
}

/// A body that fails after its first piece.
async fn broken() -> Body {
    let failure = stream::once(async {
        sleep(Duration::from_millis(50)).await;
        Err(std::io::Error::other("broken"))
    });
    Body::from_stream(stream::iter([Ok("the first half")]).chain(failure))
}

async fn explode() -> &'static str {
    panic!("the sample app exploded\n\x1b[31mforged line")
}
