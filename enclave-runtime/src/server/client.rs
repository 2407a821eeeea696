//! What the app is told about a request's client.

use std::net::SocketAddr;

/// Where a request came from. Every request has one among its extensions.
///
/// With the `axum` feature, which is on by default, `ConnectInfo<SocketAddr>` is there too. Its
/// address is `0.0.0.0:0` where this one is `None`.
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

impl Client {
    pub(super) fn add_to(self, extensions: &mut http::Extensions) {
        #[cfg(feature = "axum")]
        extensions.insert(axum::extract::ConnectInfo(
            self.address.unwrap_or(SocketAddr::from(([0; 4], 0))),
        ));
        extensions.insert(self);
    }
}
