//! From an `https` URI to a TLS connection that is ready for a challenge.

use http::Uri;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use super::{Error, Peer, danger};

pub(super) type Stream = tokio_rustls::client::TlsStream<TcpStream>;

pub(super) async fn connect(uri: &Uri) -> Result<(Stream, Peer), Error> {
    let (name, port) =
        destination(uri).map_err(|problem| Error::Uri { uri: uri.to_string(), problem })?;
    let unreachable = |error| Error::Connect {
        address: format!("{}:{port}", uri.host().unwrap_or_default()),
        error,
    };
    let tcp = TcpStream::connect((&*name.to_str(), port)).await.map_err(unreachable)?;
    tcp.set_nodelay(true).map_err(unreachable)?;
    // The connection changes hands after the first exchange, which HTTP/2's state would not survive.
    danger::handshake(tcp, name, b"http/1.1").await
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
