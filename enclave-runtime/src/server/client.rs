//! What the app is told about a request's client.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// Where a request came from. Every request has one among its extensions.
///
/// With the `axum` feature, which is on by default, `ConnectInfo<SocketAddr>` is there too. Its
/// address is `0.0.0.0:0` where this one is `None`. The `tonic` feature does the same for tonic's
/// `remote_addr()`.
///
/// ```
/// use axum::Extension;
/// use enclave_runtime::Client;
///
/// async fn whoami(Extension(client): Extension<Client>) -> String {
///     format!("{:?} on port {:?}", client.address, client.port)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Client {
    /// The client's address, as the untrusted parent tells it. It is `None` where the manifest
    /// hides it, and on raw VSOCK without a PROXY header.
    pub address: Option<SocketAddr>,
    /// The ingress's `listen_port`, or `None` on the direct listener.
    pub port: Option<u16>,
    /// Whether the connection's TLS ends in this runtime.
    pub tls: bool,
}

/// The certificate that a client has proved to be its own, on a port with `tls.client_ca`. It is
/// among the extensions of each of its requests.
///
/// It leads to that authority, allows client authentication, and was within its dates by the
/// enclave's clock. All of an app's HTTP ports lead to the same service, so a handler that is for
/// such clients alone has to ask for it:
///
/// ```
/// use axum::Extension;
/// use enclave_runtime::ClientCertificate;
///
/// async fn whoami(Extension(certificate): Extension<ClientCertificate>) -> String {
///     certificate.subject().unwrap_or_default()
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientCertificate(Arc<[u8]>);

impl ClientCertificate {
    /// The certificate itself.
    pub fn der(&self) -> &[u8] {
        &self.0
    }

    /// Its subject as RFC 4514 writes it, such as `CN=billing,O=Example`, unless the certificate
    /// breaks RFC 5280's encoding rules.
    pub fn subject(&self) -> Option<String> {
        Some(Certificate::from_der(&self.0).ok()?.tbs_certificate().subject().to_string())
    }
}

/// All that is known of a connection's client.
#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub(super) client: Client,
    pub(super) certificate: Option<ClientCertificate>,
    /// Its port requires a certificate and it has none, so it may attest and do nothing else.
    pub(super) needs_certificate: bool,
}

impl Peer {
    pub(super) fn anonymous(client: Client) -> Self {
        Self { client, certificate: None, needs_certificate: false }
    }

    /// `chain` is what the handshake has verified.
    pub(super) fn with_certificate(client: Client, chain: Option<&[CertificateDer<'_>]>) -> Self {
        let certificate =
            chain.and_then(<[_]>::first).map(|leaf| ClientCertificate(leaf[..].into()));
        Self { client, needs_certificate: certificate.is_none(), certificate }
    }

    pub(super) fn add_to(&self, extensions: &mut http::Extensions) {
        #[cfg(any(feature = "axum", feature = "tonic"))]
        let address = self.client.address.unwrap_or(SocketAddr::from(([0; 4], 0)));
        #[cfg(feature = "axum")]
        extensions.insert(axum::extract::ConnectInfo(address));
        #[cfg(feature = "tonic")]
        extensions.insert(tonic::transport::server::TcpConnectInfo {
            local_addr: None,
            remote_addr: Some(address),
        });
        if let Some(certificate) = &self.certificate {
            extensions.insert(certificate.clone());
        }
        extensions.insert(self.client);
    }
}
