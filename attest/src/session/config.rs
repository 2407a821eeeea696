//! TLS that proves only that the peer holds the key in its certificate. A document says whose it is.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WantsClientCert};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, ConfigBuilder, DigitallySignedStruct,
    SignatureScheme, SupportedProtocolVersion,
};

use super::identity::{AttestedKeys, Identity};
use crate::crypto::tls_provider;
use crate::format::binding;
use crate::{Sha256, TlsBinding};

/// Only TLS 1.3 has an exporter value that is sure to be one session's alone.
const ATTESTABLE: &[&SupportedProtocolVersion] = &[&rustls::version::TLS13];

/// How a handshake fails that would have shown a certificate to a key that is not attested.
pub(crate) const UNATTESTED_KEY: rustls::Error =
    rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

pub(crate) static ANONYMOUS: LazyLock<Arc<ClientConfig>> =
    LazyLock::new(|| Arc::new(anonymous(ATTESTABLE)));

/// Settings that present a client's certificate, and the keys that they present it to.
#[derive(Clone, Debug)]
pub(crate) struct Presenting {
    pub(crate) config: Arc<ClientConfig>,
    pub(crate) keys: Arc<AttestedKeys>,
}

impl Presenting {
    /// rustls picks the client's certificate before it has seen the server's, so with a key that is
    /// not attested the handshake has to fail. That happens before the client's second flight, which
    /// has the certificate.
    pub(crate) fn new(identity: Identity) -> Self {
        let keys = Arc::<AttestedKeys>::default();
        let resolver = Arc::new(SingleCertAndKey::from(identity.0));
        let config =
            builder(ATTESTABLE, Some(Arc::clone(&keys))).with_client_cert_resolver(resolver);
        Self { config: Arc::new(without_resumption(config)), keys }
    }
}

pub(crate) fn anonymous(versions: &[&'static SupportedProtocolVersion]) -> ClientConfig {
    without_resumption(builder(versions, None).with_no_client_auth())
}

/// The certificate whose key signed the handshake.
pub(crate) fn certificate(
    connection: &ClientConnection,
) -> Result<&CertificateDer<'static>, rustls::Error> {
    let certificate = connection.peer_certificates().and_then(<[_]>::first);
    certificate.ok_or(rustls::Error::NoCertificatesPresented)
}

/// What a finished handshake says of the server's key and of the session.
pub(crate) fn binding(connection: &ClientConnection) -> Result<TlsBinding, rustls::Error> {
    // The parser that checked the handshake's signature, so this is the key that it checked.
    let key = ParsedCertificate::try_from(certificate(connection)?)?.subject_public_key_info();
    let exporter = binding::exporter(connection).ok_or(rustls::Error::HandshakeNotComplete)?;
    Ok(TlsBinding::new(&key, Some(exporter)))
}

fn builder(
    versions: &[&'static SupportedProtocolVersion],
    only_keys: Option<Arc<AttestedKeys>>,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let provider = tls_provider();
    let algorithms = provider.signature_verification_algorithms;
    ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(versions)
        .expect("the provider has suites for TLS 1.3")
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
