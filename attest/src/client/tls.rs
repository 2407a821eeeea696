//! A TLS handshake on tokio, with a server that has yet to be attested.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::carrier::Carrier;
use super::{Error, Peer};
use crate::session::config::UNATTESTED_KEY;

pub(super) type Stream = TlsStream<Box<dyn Carrier>>;

pub(super) async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    config: &Arc<ClientConfig>,
    stream: S,
    name: ServerName<'static>,
    alpn: &[&[u8]],
) -> Result<(TlsStream<S>, Peer), Error> {
    let connector = TlsConnector::from(Arc::clone(config));
    let connector = connector.with_alpn(alpn.iter().map(|name| name.to_vec()).collect());
    let stream = connector.connect(name, stream).await.map_err(Error::from_handshake)?;
    let peer = Peer::of(stream.get_ref().1).map_err(|error| Error::Tls(io::Error::other(error)))?;
    Ok((stream, peer))
}

/// Whether a handshake that would have presented a certificate met a key that is not attested.
pub(super) fn is_unattested_key(error: &Error) -> bool {
    let Error::Tls(error) = error else { return false };
    error.get_ref().and_then(|cause| cause.downcast_ref()) == Some(&UNATTESTED_KEY)
}
