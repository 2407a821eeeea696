//! The three kinds of address, as text and as values.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

/// The CID that listens on all of a machine's VSOCK addresses, written `any`.
pub const ANY_CID: u32 = u32::MAX;

/// An endpoint: `tcp:HOST:PORT`, `vsock:CID:PORT` or `unix:PATH`.
///
/// ```
/// use vestibule_transport::Address;
///
/// assert_eq!("vsock:16:8443".parse(), Ok(Address::Vsock { cid: 16, port: 8443 }));
/// assert!("16:8443".parse::<Address>().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// A TCP endpoint.
    Tcp {
        /// A name or an IP address, without brackets.
        host: String,
        /// When listening, 0 picks a free port.
        port: u16,
    },
    /// A VSOCK endpoint.
    Vsock {
        /// The machine's context id, or [`ANY_CID`].
        cid: u32,
        /// VSOCK ports are 32 bits wide.
        port: u32,
    },
    /// A Unix stream socket.
    Unix(PathBuf),
}

/// Text that is not an [`Address`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {problem}")]
pub struct ParseAddressError {
    text: String,
    problem: &'static str,
}

impl FromStr for Address {
    type Err = ParseAddressError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "tcp" => parse_tcp(rest),
            "vsock" => parse_vsock(rest),
            "unix" if rest.is_empty() => Err("write unix:PATH"),
            "unix" => Ok(Self::Unix(rest.into())),
            _ => Err("write tcp:HOST:PORT, vsock:CID:PORT or unix:PATH"),
        }
        .map_err(|problem| ParseAddressError { text: text.to_owned(), problem })
    }
}

fn parse_tcp(text: &str) -> Result<Address, &'static str> {
    let (host, port) = text.rsplit_once(':').ok_or("write tcp:HOST:PORT")?;
    let port = port.parse().map_err(|_| "the port must be a number up to 65535")?;
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    let host = match host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')) {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
        None if !host.is_empty() && host.chars().all(is_name) => host,
        _ => return Err("the host must be a name, an IPv4 address or an IPv6 address in brackets"),
    };
    Ok(Address::Tcp { host: host.to_owned(), port })
}

fn parse_vsock(text: &str) -> Result<Address, &'static str> {
    let (cid, port) = text.split_once(':').ok_or("write vsock:CID:PORT")?;
    let cid = if cid.eq_ignore_ascii_case("any") {
        ANY_CID
    } else {
        cid.parse().map_err(|_| "the CID must be a 32-bit number, or `any`")?
    };
    let port = port.parse().map_err(|_| "the port must be a 32-bit number")?;
    Ok(Address::Vsock { cid, port })
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "tcp:[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "tcp:{host}:{port}"),
            Self::Vsock { cid: ANY_CID, port } => write!(f, "vsock:any:{port}"),
            Self::Vsock { cid, port } => write!(f, "vsock:{cid}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_reads_back_as_written() {
        for text in [
            "tcp:127.0.0.1:80",
            "tcp:[::1]:0",
            "tcp:db.internal:5432",
            "vsock:16:70000",
            "vsock:any:1",
            "unix:/run/a:b.sock",
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_address_names_its_fault() {
        for (text, fault) in [
            ("", "write tcp:HOST:PORT, vsock"),
            ("localhost:80", "write tcp:HOST:PORT, vsock"),
            ("tcp:80", "write tcp:HOST:PORT"),
            ("tcp::80", "the host"),
            ("tcp://host:80", "the host"),
            ("tcp:::1:80", "in brackets"),
            ("tcp:host:65536", "up to 65535"),
            ("vsock:-1:80", "the CID"),
            ("vsock:16:http", "the port"),
            ("unix:", "unix:PATH"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(fault), "{message}");
        }
    }
}
