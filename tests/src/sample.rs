//! An axum app with the behaviours that hello-world lacks, bad ones included.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::ws::WebSocket;
use axum::extract::{ConnectInfo, Path, WebSocketUpgrade};
use axum::routing::get;
use axum::{Extension, Router};
use enclave_runtime::Client;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

pub(crate) fn app() -> Router {
    Router::new()
        .route("/whoami", get(whoami))
        .route("/echo", get(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo)))
        .route("/sleep/{milliseconds}", get(nap))
        .route("/sleepers", get(async || (Arc::strong_count(&SLEEPERS) - 1).to_string()))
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
