//! Fetches the program's own metrics, for the parent. The request holds nothing of the parent's.

use bytes::Bytes;
use enclave_runtime::Builder;
use enclave_runtime::supervisor::{self, ProgramAddress};
use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use vestibule_manifest::{Manifest, Metrics};

use crate::error::BoxError;

pub(super) fn add_source(builder: Builder, manifest: &Manifest) -> Builder {
    let Some(Metrics { port: Some(port), path, .. }) = manifest.metrics().cloned() else {
        return builder;
    };
    let program = ProgramAddress::port(port);
    supervisor::fetch_metrics(builder, move || Box::pin(fetch(program.clone(), path.clone())))
}

async fn fetch(program: ProgramAddress, path: String) -> Result<Bytes, BoxError> {
    let socket = program.connect().await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    let request = Request::get(path).header(HOST, "localhost").body(Empty::<Bytes>::new())?;
    let read = async move {
        let response = sender.send_request(request).await?;
        // An error page may say more than the manifest lets out.
        if response.status() != StatusCode::OK {
            return Err(format!("the program answered {}", response.status()).into());
        }
        Ok(Limited::new(response.into_body(), Metrics::MAX_LEN).collect().await?.to_bytes())
    };
    tokio::join!(read, connection).0
}
