//! TLS to a server whose identity is not known yet, for clients with their own transport or HTTP.
//!
//! A handshake here proves only that the peer holds the key in its certificate. Whose key that is,
//! a document says afterwards. Until it has, send nothing but challenges, or a stream's request.
//!
//! ```no_run
//! use vestibule_attest::client::{Mode, danger};
//! use vestibule_attest::{Nonce, Policy, Verifier};
//!
//! # type Answer = (Option<http::HeaderValue>, bytes::Bytes);
//! # async fn get<S>(_: &mut S, _: &str) -> Answer { unimplemented!() }
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let verifier = Verifier::new(Policy::from_file("policy.yaml")?);
//! let socket = tokio::net::UnixStream::connect("enclave.sock").await?;
//! let (mut stream, peer) = danger::handshake(socket, "localhost".try_into()?, b"h2").await?;
//! let challenge = peer.challenge(Mode::Batched, Nonce::random());
//! let (proof, body) = get(&mut stream, &challenge.target()).await;
//! challenge.answered(proof, body).verify(&verifier)?;
//! // Only now may `stream` carry requests.
//! # Ok(()) }
//! ```

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::client::TlsStream;

use super::{Error, Peer, tls};
use crate::session::config;
use crate::stream::{Answer, Handshake, Step};

/// Makes a full TLS 1.3 handshake over `stream`, and offers `protocol` by ALPN.
///
/// The peer is unauthenticated until a [challenge](Peer::challenge) to the peer has
/// been answered and verified.
pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    name: ServerName<'static>,
    protocol: &[u8],
) -> Result<(TlsStream<S>, Peer), Error> {
    handshake_offering(stream, name, &[protocol]).await
}

/// As [`handshake`], with several names, such as an [offer's](crate::stream::Offer::alpn).
pub async fn handshake_offering<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    name: ServerName<'static>,
    protocols: &[&[u8]],
) -> Result<(TlsStream<S>, Peer), Error> {
    tls::handshake(&config::ANONYMOUS, stream, name, protocols).await
}

/// Sends an attested stream's request, and reads its answer and no byte more.
///
/// The peer is unauthenticated until that answer has been [verified](Answer::verify).
pub async fn exchange<S: AsyncRead + AsyncWrite + Unpin>(
    stream: &mut TlsStream<S>,
    mut handshake: Handshake,
) -> Result<Answer, Error> {
    let send = async {
        stream.write_all(&handshake.request()).await?;
        stream.flush().await
    };
    // If the server has refused our certificate and left, its alert is the better explanation.
    let _ = send.await;
    loop {
        let input = stream.fill_buf().await.map_err(Error::from_session)?;
        let (used, step) = handshake.receive(input)?;
        stream.consume(used);
        match step {
            Step::Wait(next) => handshake = next,
            Step::Answered(answer) => return Ok(answer),
        }
    }
}

/// Settings for TLS 1.2 or 1.3 to whoever answers, as with `curl --insecure`.
///
/// Their connections have no [`Peer`], and so cannot be attested.
pub fn trust_anyone() -> ClientConfig {
    config::anonymous(rustls::DEFAULT_VERSIONS)
}
