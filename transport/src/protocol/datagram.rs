//! UDP datagrams on a stream: each is a 16-bit length, and that many bytes.
//!
//! ```
//! use vestibule_transport::protocol::datagram::Datagram;
//!
//! let mut bytes = Vec::new();
//! Datagram::Payload(b"up").append_to(&mut bytes);
//! assert_eq!(bytes, b"\0\x02up");
//! ```

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// The most that UDP carries, which it does over IPv6.
pub const MAX_PAYLOAD: usize = 65_527;

/// In a length's place. No bytes follow it.
const UNREACHABLE: u16 = u16::MAX;

/// One message of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datagram<'a> {
    /// A datagram's bytes.
    Payload(&'a [u8]),
    /// From the parent: the destination has refused an earlier one.
    Unreachable,
}

impl<'a> Datagram<'a> {
    /// Reads the next one into `buffer`. `None` is a clean end.
    pub async fn read(
        stream: &mut (impl AsyncBufRead + Unpin),
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Self>> {
        if stream.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let length = stream.read_u16().await?;
        if length == UNREACHABLE {
            return Ok(Some(Self::Unreachable));
        }
        buffer.resize(length.into(), 0);
        stream.read_exact(buffer).await?;
        Ok(Some(Self::Payload(buffer)))
    }

    /// A payload that UDP could not have carried is left out.
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        let (length, payload) = match self {
            Self::Payload(payload) => match u16::try_from(payload.len()) {
                Ok(length) if payload.len() <= MAX_PAYLOAD => (length, payload),
                _ => return,
            },
            Self::Unreachable => (UNREACHABLE, &[][..]),
        };
        bytes.extend_from_slice(&length.to_be_bytes());
        bytes.extend_from_slice(payload);
    }
}
