//! The server's side of a TLS handshake.

use std::io;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use vestibule_attest::server::Session;
use vestibule_attest::stream::ALPN;
use vestibule_manifest::{ACME_PROTOCOL, Protocol};
use vestibule_transport::{RateLimiter, lock};

use super::state::State;
use crate::keys::KeySlot;

/// A TLS record with the fatal alert `unrecognized_name`, which rustls never sends.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

/// The same with `no_application_protocol`, which it does not send to a client that offers none.
const NO_APPLICATION_PROTOCOL: [u8; 7] = [21, 3, 3, 0, 2, 2, 120];

/// Any client can cause a warning, so there is at most one a second.
static WARNINGS: LazyLock<Mutex<RateLimiter>> =
    LazyLock::new(|| Mutex::new(RateLimiter::new(1, Instant::now())));

#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) slot: &'a KeySlot,
    /// What the port serves inside the session.
    pub(super) protocol: Protocol,
    /// The connection's first byte, if that has been taken from it.
    pub(super) already_read: Option<u8>,
    /// A client that does not offer an attested stream is refused.
    pub(super) requires_stream: bool,
}

/// Completes a handshake under the slot's current key. `None` means that the client was a CA, which
/// has had its answer.
pub(super) async fn accept<T: AsyncRead + AsyncWrite + Unpin>(
    io: T,
    Terms { slot, already_read, requires_stream, .. }: Terms<'_>,
    state: &State,
) -> io::Result<Option<(TlsStream<T>, Session)>> {
    let mut acceptor = Acceptor::default();
    if let Some(first) = already_read {
        acceptor.read_tls(&mut &[first][..])?;
    }
    let start = LazyConfigAcceptor::new(acceptor, io).await?;
    let challenged = {
        let hello = start.client_hello();
        let is_challenge = hello.alpn().is_some_and(|offered| offered.eq([ACME_PROTOCOL]));
        hello.server_name().filter(|_| is_challenge).map(str::to_owned)
    };
    if let Some(name) = challenged {
        let missing = || io::Error::other(format!("no ACME challenge is open for {name}"));
        let answer = state.hooks.tls_challenge.as_ref().ok_or_else(missing)?;
        let config = answer(name.clone()).await.ok_or_else(missing)?;
        start.into_stream(config).await?.shutdown().await?;
        return Ok(None);
    }
    let port = slot.port;
    // The parent chooses the port that a connection lands on, and the client chooses this name.
    if let Some(name) = start.client_hello().server_name()
        && let Some(owner) = state.ports.other_owner(port, name)
    {
        let message = format!(
            "refused a client that asked port {port} for {name}, which is a name of port {owner}; if \
             both ports are to serve it, add it to the names in port {port}'s `tls` block"
        );
        return refuse(start.io, UNRECOGNIZED_NAME, message).await;
    }
    let is_stream = start.client_hello().alpn().is_some_and(|mut names| names.any(|it| it == ALPN));
    if requires_stream && !is_stream {
        let message = format!(
            "refused a client that did not ask port {port} for an attested stream, which `protocol: \
             tcp` and a WebSocket require; it can connect through `vestibule-attest tunnel`"
        );
        return refuse(start.io, NO_APPLICATION_PROTOCOL, message).await;
    }
    let key = slot.attested().ok_or_else(|| {
        io::Error::other(match slot.spec.keyless {
            Some(_) => {
                format!("port {port} uses keyless TLS, so the enclave does not accept TLS on it")
            }
            None => format!("port {port} has no key yet"),
        })
    })?;
    let stream = start.into_stream(if is_stream { &key.stream } else { &key.http }.clone()).await?;
    let session = Session::tls(&key.key, stream.get_ref().1);
    Ok(Some((stream, session)))
}

async fn refuse<T>(
    mut io: impl AsyncWrite + Unpin,
    alert: [u8; 7],
    message: String,
) -> io::Result<T> {
    if lock(&WARNINGS).try_acquire(1, Instant::now()) {
        tracing::warn!("{message}");
    }
    io.write_all(&alert).await?;
    io.shutdown().await?;
    Err(io::Error::other(message))
}
