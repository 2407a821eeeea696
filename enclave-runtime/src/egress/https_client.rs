//! The runtime's own HTTP client. Its TLS ends in the enclave, and it reads no CA file.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Egress, destination_of, root_cause};
use crate::boxed::{BoxError, BoxFuture, Io};
use crate::{Error, keys};

const MAX_REPLY: usize = 1024 * 1024;
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Idle connections close soon, since a proxy that drains waits for them.
const POOL_TIME: Duration = Duration::from_secs(5);
const AGENT: &str = concat!("vestibule/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(crate) struct HttpsClient(Client<Connector, Full<Bytes>>);

/// Why a request has no reply.
#[derive(Debug, thiserror::Error)]
#[error("{uri}: {}", root_cause(&**.cause))]
pub(crate) struct HttpsError {
    uri: Uri,
    cause: BoxError,
}

/// Stands in for rustls's message, which says only `UnknownIssuer`.
#[derive(Debug, thiserror::Error)]
#[error("its certificate was not issued under a trusted root")]
struct Untrusted;

impl HttpsError {
    /// Whether the server's certificate leads to none of the roots.
    pub(crate) fn is_untrusted(&self) -> bool {
        root_cause(&*self.cause).is::<Untrusted>()
    }
}

impl HttpsClient {
    pub(crate) fn new(egress: Egress, roots: RootCertStore) -> Result<Self, Error> {
        let config = ClientConfig::builder_with_provider(keys::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_TIME);
        Ok(Self(client.build(Connector { egress, tls: Arc::new(config).into() })))
    }

    /// Sends a request to an `https` or `http` URL, and reads the whole reply.
    pub(crate) async fn send(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, HttpsError> {
        let uri = request.uri().clone();
        request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        let exchange = async {
            let (head, body) = self.0.request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY).collect().await?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let late = |_| Err(format!("no reply in {TIME_LIMIT:?}").into());
        let reply = timeout(TIME_LIMIT, exchange).await.unwrap_or_else(late);
        reply.map_err(|cause| HttpsError { uri, cause })
    }
}

#[derive(Clone)]
struct Connector {
    egress: Egress,
    tls: TlsConnector,
}

impl Connection for Box<dyn Io> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Io>>;
    type Error = BoxError;
    type Future = BoxFuture<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { mut egress, tls } = self.clone();
        Box::pin(async move {
            let name = ServerName::try_from(destination_of(&uri)?.host())?;
            let is_plain = uri.scheme_str() == Some("http");
            let connection = egress.call(uri).await?.into_inner();
            Ok(TokioIo::new(match is_plain {
                true => Box::new(connection) as Box<dyn Io>,
                false => Box::new(tls.connect(name, connection).await.map_err(explain)?),
            }))
        })
    }
}

fn explain(error: io::Error) -> BoxError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            Untrusted.into()
        }
        _ => error.into(),
    }
}
