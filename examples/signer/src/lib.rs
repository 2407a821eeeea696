//! Signs messages for certified clients, over HTTP and gRPC, with a key that is made in the enclave
//! and never leaves it. A document tells third parties which code holds that key.

pub mod grpc;
mod key;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router};
use enclave_runtime::manifest::IMAGE_PATH;
use enclave_runtime::{Builder, ClientCertificate, DocumentRequest, Manifest, Server};
use tonic::service::Routes;

use self::grpc::signer_server::SignerServer;
use self::key::Key;

/// Why the signer has not started.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The ingress that needs no client certificate.
const PUBLIC_PORT: u16 = 8444;

/// Serves until it is told to drain. In an enclave, the manifest is the image's.
pub async fn run(manifest: Option<String>) -> Result<(), Error> {
    let builder = enclave_runtime::builder().simulate_from_env();
    tracing_subscriber::fmt().with_writer(enclave_runtime::log_writer).with_ansi(false).init();
    let manifest = Manifest::load(manifest.as_deref().unwrap_or(IMAGE_PATH))?;
    Ok(start(builder.manifest(manifest)).await?.run().await?)
}

/// Makes the key, and starts serving.
pub async fn start(builder: Builder) -> Result<Server, Error> {
    let runtime = builder.boot()?;
    let key = Arc::new(Key::generate()?);

    let attester = runtime.attester();
    attester.set_claim(key.public.clone())?;
    let request = DocumentRequest { public_key: Some(key.public.clone()), ..Default::default() };
    let document = attester.document(request).await?;
    let public = Router::new()
        .route("/", get(async || "the signer's key is in /document\n"))
        .route("/document", get(async || document));

    let grpc = Routes::new(SignerServer::from_arc(key.clone())).into_axum_router();
    let app = grpc.route("/sign", post(sign).with_state(key.clone()));
    let metrics = move || format!("signer_signatures_total {}\n", key.signatures());
    Ok(runtime.port(PUBLIC_PORT, public).metrics(metrics).start(app)?)
}

async fn sign(
    State(key): State<Arc<Key>>,
    Extension(client): Extension<ClientCertificate>,
    message: Bytes,
) -> Result<Vec<u8>, StatusCode> {
    key.sign(&client, &message).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
