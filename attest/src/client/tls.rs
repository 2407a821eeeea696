//! TLS that proves only that the peer holds the key in its certificate. A document says whose it is.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WantsClientCert};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, SignatureScheme,
    SupportedProtocolVersion,
};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::destination::Destination;
use super::identity::AttestedKeys;
use super::{Error, Identity, Peer};
use crate::Sha256;

/// rustls reads 4 KiB at a time, which would take a system call for each.
const READ_AHEAD: usize = 64 * 1024;

/// Only TLS 1.3 has an exporter value that is sure to be one session's alone.
const ATTESTABLE: &[&SupportedProtocolVersion] = &[&rustls::version::TLS13];

/// How a handshake fails that would have shown a certificate to a key that is not attested.
const UNATTESTED_KEY: rustls::Error =
    rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

pub(super) static ANONYMOUS: LazyLock<Arc<ClientConfig>> =
    LazyLock::new(|| Arc::new(anonymous(ATTESTABLE)));

pub(super) type Stream = TlsStream<BufReader<TcpStream>>;

pub(super) async fn connect(
    config: &Arc<ClientConfig>,
    destination: &Destination,
    alpn: &[&[u8]],
) -> Result<(Stream, Peer), Error> {
    let tcp = BufReader::with_capacity(READ_AHEAD, destination.dial().await?);
    handshake(config, tcp, destination.name.clone(), alpn).await
}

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

pub(super) fn anonymous(versions: &[&'static SupportedProtocolVersion]) -> ClientConfig {
    without_resumption(builder(versions, None).with_no_client_auth())
}

/// Settings that present `identity`, and only to one of `keys`.
///
/// rustls picks the client's certificate before it has seen the server's, so with any other key the
/// handshake has to fail. That happens before the client's second flight, which has the certificate.
pub(super) fn presenting(identity: Identity, keys: Arc<AttestedKeys>) -> ClientConfig {
    let resolver = Arc::new(SingleCertAndKey::from(identity.0));
    without_resumption(builder(ATTESTABLE, Some(keys)).with_client_cert_resolver(resolver))
}

/// Whether a handshake under [`presenting`] met a key that is not attested.
pub(super) fn is_unattested_key(error: &Error) -> bool {
    let Error::Tls(error) = error else { return false };
    error.get_ref().and_then(|cause| cause.downcast_ref()) == Some(&UNATTESTED_KEY)
}

fn builder(
    versions: &[&'static SupportedProtocolVersion],
    only_keys: Option<Arc<AttestedKeys>>,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let provider = crypto::aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(versions)
        .expect("aws-lc-rs supports TLS 1.2 and 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(KeyVerifier { algorithms, only_keys }))
}

/// A resumed session shows a remembered certificate, with no new proof that the peer has its key.
fn without_resumption(mut config: ClientConfig) -> ClientConfig {
    config.resumption = Resumption::disabled();
    config
}

/// Checks the handshake's signature. Authorities, names and dates play no part.
#[derive(Debug)]
struct KeyVerifier {
    algorithms: WebPkiSupportedAlgorithms,
    only_keys: Option<Arc<AttestedKeys>>,
}

impl ServerCertVerifier for KeyVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(keys) = &self.only_keys {
            let key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
            if !keys.contains(Sha256::of(&key)) {
                return Err(UNATTESTED_KEY);
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
