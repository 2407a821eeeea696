//! TLS to a server whose identity is not known yet.
//!
//! The handshake proves only that the peer holds the key in its certificate. Whose key that is,
//! the document says afterwards. So nothing here is public.

use std::io;
use std::sync::{Arc, LazyLock};

use http::Uri;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Error;
use crate::{TlsBinding, binding};

pub(super) type Stream = tokio_rustls::client::TlsStream<TcpStream>;

/// What the handshake showed of the server.
#[derive(Debug)]
pub(super) struct Peer {
    pub(super) certificate: CertificateDer<'static>,
    pub(super) binding: TlsBinding,
}

static CONFIG: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let provider = aws_lc_rs::default_provider();
    let verifier = HoldsItsKey(provider.signature_verification_algorithms);
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("aws-lc-rs supports TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    // A resumed session shows a remembered certificate, with no new proof that the peer has its key.
    config.resumption = Resumption::disabled();
    // The connection changes hands after the first exchange, which HTTP/2's state would not survive.
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Arc::new(config)
});

pub(super) async fn connect(uri: &Uri) -> Result<(Stream, Peer), Error> {
    let (name, port) =
        destination(uri).map_err(|problem| Error::Uri { uri: uri.to_string(), problem })?;
    let unreachable = |error| Error::Connect {
        address: format!("{}:{port}", uri.host().unwrap_or_default()),
        error,
    };
    let tcp = TcpStream::connect((&*name.to_str(), port)).await.map_err(unreachable)?;
    tcp.set_nodelay(true).map_err(unreachable)?;
    let handshake = TlsConnector::from(Arc::clone(&CONFIG)).connect(name, tcp);
    let stream = handshake.await.map_err(Error::Tls)?;
    let peer = peer(stream.get_ref().1).map_err(|error| Error::Tls(io::Error::other(error)))?;
    Ok((stream, peer))
}

fn destination(uri: &Uri) -> Result<(ServerName<'static>, u16), &'static str> {
    let (Some("https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return Err("it must begin with https://, since a document vouches for a TLS key");
    };
    // `Uri::port` would read a port that is out of range as no port at all.
    let port = match authority.as_str().strip_prefix(authority.host()) {
        _ if authority.as_str().contains('@') => return Err("it has a user name"),
        Some("") => 443,
        _ => authority.port_u16().ok_or("its port is not a number up to 65535")?,
    };
    let host = authority.host().trim_matches(['[', ']']).to_owned();
    Ok((host.try_into().map_err(|_| "its host is not a name or an address")?, port))
}

fn peer(connection: &ClientConnection) -> Result<Peer, rustls::Error> {
    let certificate = connection.peer_certificates().and_then(<[_]>::first);
    let certificate = certificate.ok_or(rustls::Error::NoCertificatesPresented)?;
    // The parser that checked the handshake's signature, so this is the key that it checked.
    let key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
    let exporter = binding::exporter(connection).ok_or(rustls::Error::HandshakeNotComplete)?;
    Ok(Peer {
        certificate: certificate.clone().into_owned(),
        binding: TlsBinding::new(&key, Some(exporter)),
    })
}

#[derive(Debug)]
struct HoldsItsKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for HoldsItsKey {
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
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
