//! TLS to a server whose identity is not known yet, for clients with their own transport or HTTP.
//!
//! A handshake here proves only that the peer holds the key in its certificate. Whose key that is,
//! a document says afterwards. Until it has, send nothing but challenges.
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

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme, SupportedProtocolVersion};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Error, Peer};

/// Only TLS 1.3 has an exporter value that is sure to be one session's alone.
static ATTESTABLE: LazyLock<TlsConnector> =
    LazyLock::new(|| Arc::new(signature_only_config(&[&rustls::version::TLS13])).into());

/// Makes a full TLS 1.3 handshake over `stream`, and offers `protocol` by ALPN.
///
/// The peer is unauthenticated until a [challenge](Peer::challenge) to the peer has
/// been answered and verified.
pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    name: ServerName<'static>,
    protocol: &[u8],
) -> Result<(TlsStream<S>, Peer), Error> {
    let handshake = ATTESTABLE.with_alpn(vec![protocol.to_vec()]).connect(name, stream);
    let stream = handshake.await.map_err(Error::Tls)?;
    let peer = Peer::of(stream.get_ref().1).map_err(|error| Error::Tls(io::Error::other(error)))?;
    Ok((stream, peer))
}

/// Settings for TLS 1.2 or 1.3 to whoever answers, as with `curl --insecure`.
///
/// Their connections have no [`Peer`], and so cannot be attested.
pub fn trust_anyone() -> ClientConfig {
    signature_only_config(rustls::DEFAULT_VERSIONS)
}

fn signature_only_config(versions: &[&'static SupportedProtocolVersion]) -> ClientConfig {
    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = SignatureOnlyVerifier(provider.signature_verification_algorithms);
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(versions)
        .expect("aws-lc-rs supports TLS 1.2 and 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    // A resumed session shows a remembered certificate, with no new proof that the peer has its key.
    config.resumption = Resumption::disabled();
    config
}

#[derive(Debug)]
struct SignatureOnlyVerifier(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for SignatureOnlyVerifier {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
