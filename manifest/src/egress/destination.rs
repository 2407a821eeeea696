//! Where a connection wants to go.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use crate::host::{self, Host, Invalid, PARENT, UDP};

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
    pub(super) is_udp: bool,
}

impl Destination {
    /// Takes a name or an address, with or without brackets, and a port that is not zero.
    pub fn new(host: &str, port: u16) -> Result<Self, InvalidDestination> {
        match host.contains(':') && !host.starts_with('[') {
            true => format!("[{host}]:{port}").parse(),
            false => format!("{host}:{port}").parse(),
        }
    }

    /// The same host and port, reached over UDP. It then displays with `udp:` before it.
    #[must_use]
    pub fn over_udp(self) -> Self {
        Self { is_udp: true, ..self }
    }

    /// Reads `HOST:PORT` or `udp:HOST:PORT`.
    pub fn of_any_protocol(text: &str) -> Result<Self, InvalidDestination> {
        host::strip_udp(text).map_or_else(|| text.parse(), |rest| rest.parse().map(Self::over_udp))
    }

    /// The name or the address, without brackets.
    pub fn host(&self) -> String {
        self.host.to_string()
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The address, if it takes no look-up: it was written as one, or is `host`.
    pub fn address(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Address(address) => Some(*address),
            Host::Name(name) => (name == PARENT).then_some(Ipv4Addr::LOCALHOST.into()),
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        let (host, port) = host::split_port(text)?;
        Ok(Self { port: port.ok_or(Invalid::NoPort)?, host: Host::parse(host)?, is_udp: false })
    }

    pub(crate) fn parse_or(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let (host, port) = host::split_port(text)?;
        Ok(Self { port: port.unwrap_or(default_port), host: Host::parse(host)?, is_udp: false })
    }
}

impl FromStr for Destination {
    type Err = InvalidDestination;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).map_err(|why| InvalidDestination { text: text.to_owned(), why })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_udp { UDP } else { "" })?;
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
