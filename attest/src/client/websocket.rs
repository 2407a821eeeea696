//! A WebSocket as the carrier, for a path on which something ends TLS.

use std::sync::{Arc, LazyLock};

use http::Uri;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::Error as UpgradeError;

use super::carrier::{self, Carrier};
use super::destination::Destination;
use super::{Error, danger, tls};
use crate::websocket::{self, ByteStream, PATH};

/// The outer TLS protects nothing, so it needs no authority.
static OUTER: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| Arc::new(danger::trust_anyone()));

/// Where a WebSocket is opened.
#[derive(Clone, Debug)]
pub(super) enum Address {
    /// At the enclave's own host and port, with TLS.
    Same,
    Other(Uri),
}

impl Address {
    pub(super) async fn open(&self, enclave: &Destination) -> Result<Box<dyn Carrier>, Error> {
        let (destination, has_tls, path) = match self {
            Self::Same => (enclave.clone(), true, PATH),
            Self::Other(uri) => {
                read(uri).map_err(|problem| Error::Uri { uri: uri.to_string(), problem })?
            }
        };
        let url =
            format!("{}://{}{path}", if has_tls { "wss" } else { "ws" }, destination.authority);
        let failed = |problem| Error::WebSocket { url: url.clone(), problem };
        let mut io = carrier::tcp(&destination).await?;
        if has_tls {
            let connector = TlsConnector::from(Arc::clone(&OUTER));
            let outer =
                connector.with_alpn(vec![b"http/1.1".into()]).connect(destination.name, io).await;
            io = Box::new(outer.map_err(|error| match Error::from_handshake(error) {
                Error::Stream(_) => failed(NOT_OFFERED.to_owned()),
                other => other,
            })?);
        }
        match client_async_with_config(&url, io, Some(websocket::config())).await {
            Ok((socket, _)) => Ok(Box::new(ByteStream::new(socket))),
            Err(UpgradeError::Http(reply)) if reply.status().is_server_error() => {
                Err(Error::Status { status: reply.status(), message: "no WebSocket".to_owned() })
            }
            Err(UpgradeError::Http(reply)) => {
                Err(failed(format!("the answer was {}; {NOT_OFFERED}", reply.status())))
            }
            Err(UpgradeError::Io(error)) => Err(Error::Connect { address: url, error }),
            Err(error) => Err(failed(format!("{error}; {NOT_OFFERED}"))),
        }
    }
}

const NOT_OFFERED: &str =
    "the ingress must list `browser_origins`, and a load balancer must pass WebSockets on";

fn read(uri: &Uri) -> Result<(Destination, bool, &str), &'static str> {
    let (Some(scheme @ ("ws" | "wss")), Some(authority)) = (uri.scheme_str(), uri.authority())
    else {
        return Err("a WebSocket's URL begins with wss:// or ws://");
    };
    let has_tls = scheme == "wss";
    let path = uri.path_and_query().map(|path| path.as_str()).filter(|&path| path != "/");
    Ok((Destination::at(authority, if has_tls { 443 } else { 80 })?, has_tls, path.unwrap_or(PATH)))
}

impl Carrier for tls::Stream {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0.socket()
    }
}

impl Carrier for ByteStream<Box<dyn Carrier>> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().socket()
    }
}
