//! Where a connection wants to go.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use crate::host::{self, Host, Invalid};

/// A host and a port, parsed from `HOST:PORT` and reduced to one spelling.
///
/// ```
/// # use vestibule_manifest::Destination;
/// let name: Destination = "API.Example.com.:443".parse()?;
/// assert_eq!(name.to_string(), "api.example.com:443");
///
/// let mapped: Destination = "[::ffff:10.0.0.1]:80".parse()?;
/// assert_eq!(mapped.to_string(), "10.0.0.1:80");
/// # Ok::<(), vestibule_manifest::InvalidDestination>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub(super) host: Host,
    pub(super) port: u16,
}

impl FromStr for Destination {
    type Err = InvalidDestination;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        host::split_port(text)
            .and_then(|(host, port)| {
                Ok(Self { port: port.ok_or(Invalid::NoPort)?, host: Host::parse(host)? })
            })
            .map_err(|why| InvalidDestination { text: text.to_owned(), why })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(address) => SocketAddr::new(*address, self.port).fmt(f),
            Host::Name(name) => write!(f, "{name}:{}", self.port),
        }
    }
}

/// Why some text is not a [`Destination`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text:?} is not a destination: {why}")]
pub struct InvalidDestination {
    text: String,
    why: Invalid,
}
