//! hello-world's app on hyper and TCP, with nothing of Vestibule around it.
//!
//! With a key it is the plain TLS server that `cost` compares with, and without one the backend.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, ValueEnum};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use vestibule_attest::server::{Algorithm, EnclaveKey, KeyRole, Usage};

use crate::error::{Context, Error};
use crate::{console, load};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyType {
    /// RSA-2048
    Rsa,
    /// ECDSA on P-256
    Ecdsa,
}

#[derive(Debug, Parser)]
struct Cli {
    key_type: Option<KeyType>,
}

impl KeyType {
    /// As in a manifest, and on a command line.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Rsa => "rsa",
            Self::Ecdsa => "ecdsa",
        }
    }
}

pub(super) fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let key_type = Cli::parse_from(args).key_type;
    let served = load::event_loop().and_then(|event_loop| event_loop.block_on(serve(key_type)));
    served.map_or_else(console::exit_with, |()| ExitCode::SUCCESS)
}

async fn serve(key_type: Option<KeyType>) -> Result<(), Error> {
    let tls = key_type.map(acceptor).transpose()?;
    let listener = TcpListener::bind("127.0.0.1:0").await.cannot("listen")?;
    console::result(format_args!("direct tcp:{}\nready", listener.local_addr().cannot("listen")?))?;
    loop {
        let (client, _) = listener.accept().await.cannot("accept a client")?;
        let _ = client.set_nodelay(true);
        match tls.clone() {
            None => tokio::spawn(answer(client)),
            Some(tls) => tokio::spawn(async move {
                if let Ok(client) = tls.accept(client).await {
                    answer(client).await;
                }
            }),
        };
    }
}

async fn answer(client: impl AsyncRead + AsyncWrite + Unpin) {
    let app = service_fn(vestibule_hello_world::app::respond);
    // The client reports what goes wrong.
    let _ = http1::Builder::new().serve_connection(TokioIo::new(client), app).await;
}

/// The runtime's provider and settings, which are rustls's defaults, and a key made as its keys are.
fn acceptor(key_type: KeyType) -> Result<TlsAcceptor, Error> {
    let algorithm = match key_type {
        KeyType::Rsa => Algorithm::Rsa,
        KeyType::Ecdsa => Algorithm::Ecdsa,
    };
    let key = EnclaveKey::generate(KeyRole::Attested, algorithm, &["localhost".into()]);
    let Usage::Attested(key) = key.cannot("make a key")?.usage() else {
        unreachable!("a key keeps its role")
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .cannot("set up TLS")?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key.certified())));
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
