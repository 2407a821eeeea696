//! The parent's answer on a stream that the enclave has opened.
//!
//! It comes before any byte of the destination's.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncWrite};

use super::record;

/// The most addresses that an answer lists.
pub const MAX_ADDRESSES: usize = 256;

/// The longest DNS reply that an answer holds.
pub const MAX_REPLY: usize = record::MAX_BODY;

/// What became of the request in a [`StreamHeader`](super::StreamHeader). The parent is not trusted, so neither is this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The address that was connected to, or all those that were found.
    Addresses(Vec<IpAddr>),
    /// The parent's rules refuse it, for this reason.
    Denied(String),
    /// It is permitted and cannot be reached, for this reason.
    Failed(String),
    /// The reply of the parent's DNS server. It is empty if the name has no such record.
    Records(Vec<u8>),
    /// DNS says that the name does not exist.
    NoSuchName,
    /// AWS credentials, in the JSON of the instance metadata service.
    Credentials(String),
}

impl Answer {
    /// Reads the answer, and nothing past it.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let (kind, body) = record::read(stream).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let text = String::from_utf8_lossy(&body).into_owned();
        match kind {
            0 => {
                let words = text.split_terminator(' ').take(MAX_ADDRESSES);
                let addresses = words.map(|word| word.parse().ok()).collect::<Option<_>>();
                addresses.map(Self::Addresses).ok_or_else(|| record::malformed(kind))
            }
            1 => Ok(Self::Denied(text)),
            3 => Ok(Self::Records(body)),
            4 => Ok(Self::NoSuchName),
            5 => Ok(Self::Credentials(text)),
            _ => Ok(Self::Failed(text)),
        }
    }

    /// Writes the answer.
    pub async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (kind, text): (u8, &str) = match self {
            Self::Addresses(addresses) => {
                let words = addresses.iter().take(MAX_ADDRESSES).map(IpAddr::to_string);
                (0, &words.collect::<Vec<_>>().join(" "))
            }
            Self::Denied(reason) => (1, reason),
            Self::Failed(reason) => (2, reason),
            Self::Records(reply) => return record::write(stream, 3, reply).await,
            Self::NoSuchName => (4, ""),
            Self::Credentials(json) => (5, json),
        };
        record::write(stream, kind, text.as_bytes()).await
    }
}
