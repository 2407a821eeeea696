//! TLS to a server whose identity is not known yet.
//!
//! The handshake proves that the peer holds the key in its certificate, and no more. Whose key it
//! is, a document says afterwards; or, with `--insecure`, nothing does.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, ProtocolVersion};
use tokio::io::BufReader;
use vestibule_attest::TlsBinding;
use vestibule_transport::Socket;

use super::connection::Connection;

/// rustls reads 4 KiB at a time, which would take two system calls for every document.
const READ_AHEAD: usize = 32 * 1024;

static CONNECTOR: LazyLock<tokio_rustls::TlsConnector> = LazyLock::new(|| {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Arc::new(AnyKeyHolder(provider.signature_verification_algorithms));
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("aws-lc-rs supports the default versions").dangerous();
    let mut config = builder.with_custom_certificate_verifier(verifier).with_no_client_auth();
    // A resumed session would skip the proof that the peer holds the key.
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Arc::new(config).into()
});

pub(super) async fn handshake(socket: Socket, host: &str) -> io::Result<Connection> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let stream = CONNECTOR.connect(name, BufReader::with_capacity(READ_AHEAD, socket)).await?;
    let binding = binding(stream.get_ref().1);
    Ok(Connection::new(stream, binding))
}

/// Only TLS 1.3 has an exporter value that is sure to be this session's alone.
fn binding(session: &ClientConnection) -> Option<TlsBinding> {
    session.protocol_version().filter(|&version| version == ProtocolVersion::TLSv1_3)?;
    let certificate = ParsedCertificate::try_from(session.peer_certificates()?.first()?).ok()?;
    let exporter =
        session.export_keying_material([0; 32], TlsBinding::EXPORTER_LABEL, None).ok()?;
    Some(TlsBinding::new(&certificate.subject_public_key_info(), Some(exporter)))
}

#[derive(Debug)]
struct AnyKeyHolder(WebPkiSupportedAlgorithms);

type Checked<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyKeyHolder {
    fn verify_server_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.0.supported_schemes()
    }
}
