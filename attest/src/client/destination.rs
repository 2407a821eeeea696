//! The host and port of an enclave.

use std::fmt;

use http::Uri;
use http::uri::Authority;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use super::Error;

#[derive(Clone, Debug)]
pub(super) struct Destination {
    pub(super) name: ServerName<'static>,
    pub(super) port: u16,
    /// As it was written, for the `Host` header.
    pub(super) authority: String,
}

impl Destination {
    pub(super) fn of(uri: &Uri) -> Result<Self, Error> {
        Self::read(uri).map_err(|problem| Error::Uri { uri: uri.to_string(), problem })
    }

    /// Reads `HOST:PORT`, or an `https` URL with no path.
    pub(super) fn parse(address: &str) -> Result<Self, Error> {
        let scheme = if address.contains("://") { "" } else { "https://" };
        let uri = format!("{scheme}{address}").parse().map_err(|_| "expected HOST:PORT");
        let read = |uri: Uri| match uri.path_and_query().is_none_or(|path| path == "/") {
            true => Self::read(&uri),
            false => Err("a stream has no path, so give only HOST:PORT"),
        };
        uri.and_then(read).map_err(|problem| Error::Uri { uri: address.to_owned(), problem })
    }

    fn read(uri: &Uri) -> Result<Self, &'static str> {
        let (Some("https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err("it must begin with https://, since a document vouches for a TLS key");
        };
        Self::at(authority, 443)
    }

    pub(super) fn at(authority: &Authority, default_port: u16) -> Result<Self, &'static str> {
        // `Uri::port` would read a port that is out of range as no port at all.
        let port = match authority.as_str().strip_prefix(authority.host()) {
            _ if authority.as_str().contains('@') => return Err("it has a user name"),
            Some("") => default_port,
            _ => authority.port_u16().ok_or("its port is not a number up to 65535")?,
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let name = host.try_into().map_err(|_| "its host is not a name or an address")?;
        Ok(Self { name, port, authority: authority.to_string() })
    }

    pub(super) async fn dial(&self) -> Result<TcpStream, Error> {
        let unreachable = |error| Error::Connect { address: self.to_string(), error };
        let tcp = TcpStream::connect((&*self.name.to_str(), self.port)).await;
        let tcp = tcp.map_err(unreachable)?;
        tcp.set_nodelay(true).map_err(unreachable)?;
        Ok(tcp)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.to_str() {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}
