//! The server's side of a TLS handshake.

use std::io;
use std::sync::Arc;

use rustls::server::Acceptor;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, crypto};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use vestibule_attest::server::Session;
use vestibule_manifest::ACME_PROTOCOL;

use crate::keys::KeySlot;
use crate::ports;
use crate::state::State;

/// A TLS record with the fatal alert `unrecognized_name`, which rustls never sends.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

/// Named, since the app may enable a second provider, and rustls then has no default.
pub(crate) fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

pub(crate) fn server_config(
    key: Arc<CertifiedKey>,
    protocols: &[&[u8]],
) -> Result<Arc<ServerConfig>, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(Arc::new(config))
}

/// Shakes hands under the slot's key of the moment. `None` means that the client was a CA, which
/// has had its answer.
pub(crate) async fn accept<T: AsyncRead + AsyncWrite + Unpin>(
    io: T,
    slot: &KeySlot,
    state: &State,
) -> io::Result<Option<(TlsStream<T>, Session)>> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), io).await?;
    let challenged = {
        let hello = start.client_hello();
        let is_challenge = hello.alpn().is_some_and(|offered| offered.eq([ACME_PROTOCOL]));
        hello.server_name().filter(|_| is_challenge).map(str::to_owned)
    };
    if let Some(name) = challenged {
        let config = state.parts.answer_challenge(&name).await;
        let config = config.ok_or_else(|| io::Error::other("no such challenge is open"))?;
        start.into_stream(config).await?.shutdown().await?;
        return Ok(None);
    }
    // The parent chooses the port that a connection lands on, and the client chooses this name.
    if let Some(name) = start.client_hello().server_name()
        && let Some(owner) = ports::other_owner(&state.ports, slot.port, name)
    {
        let message = format!("{name} is a name of port {owner}, and not of port {}", slot.port);
        let mut io = start.io;
        io.write_all(&UNRECOGNIZED_NAME).await?;
        io.shutdown().await?;
        return Err(io::Error::other(message));
    }
    let missing = || io::Error::other("the port has no key for sessions that end here");
    let (key, config) = slot.attested().ok_or_else(missing)?;
    let stream = start.into_stream(config).await?;
    let session = Session::tls(&key, stream.get_ref().1);
    Ok(Some((stream, session)))
}
