//! The messages on a link's control stream: a type, a 16-bit length and a body.
//!
//! The parent opens one control stream on each link. A message of an unknown type is skipped, so
//! that either side can be upgraded first.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The longest log record. The rest of a longer one is left out.
pub const MAX_RECORD: usize = 8 * 1024;

/// One message on a control stream.
///
/// ```
/// use vestibule_transport::link::control::Message;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// let mut wire = Vec::new();
/// Message::Drain.write(&mut wire).await?;
/// assert_eq!(Message::read(&mut &wire[..]).await?, Some(Message::Drain));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// From the enclave: at once, when its readiness changes or it fills, and every second.
    Status(Status),
    /// From the enclave: one log record, which may hold any bytes.
    Log(Vec<u8>),
    /// From the enclave: a panic's message.
    Panic(Vec<u8>),
    /// From the parent: send logs on this stream, if the manifest allows it.
    SendLogs,
    /// From the parent: finish what is open, and stop.
    Drain,
    /// A type from a later version.
    Unknown(u8),
}

/// What an enclave says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Whether it wants new clients.
    pub ready: bool,
    /// Whether it is at a limit, so that a new client would do better elsewhere.
    pub full: bool,
    figures: [u64; Figure::ALL.len()],
}

/// A number in a [`Status`]. The order is the order on the wire, and only grows at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    /// Requests begun.
    Requests,
    /// Connections open now.
    Connections,
    /// Connections refused at a limit.
    Refused,
    /// Connections ended by a time-out.
    TimedOut,
    /// Connections cut to free memory.
    Shed,
    /// Requests that wait for the NSM now.
    NsmQueue,
    /// The process's resident memory, in bytes.
    MemoryUsed,
    /// How many more bytes it could use.
    MemoryAvailable,
    /// Log records dropped because the parent was slow.
    LogsDropped,
}

impl Figure {
    /// Every figure, in order.
    pub const ALL: [Self; 9] = [
        Self::Requests,
        Self::Connections,
        Self::Refused,
        Self::TimedOut,
        Self::Shed,
        Self::NsmQueue,
        Self::MemoryUsed,
        Self::MemoryAvailable,
        Self::LogsDropped,
    ];
}

impl Status {
    /// A status that is not full, with the value that `read` gives for each figure.
    pub fn new(ready: bool, read: impl FnMut(Figure) -> u64) -> Self {
        Self { ready, full: false, figures: Figure::ALL.map(read) }
    }

    /// One figure. An older enclave's missing figures are zero.
    pub fn get(&self, figure: Figure) -> u64 {
        self.figures[figure as usize]
    }

    fn encode(&self) -> Vec<u8> {
        [u8::from(self.ready) | u8::from(self.full) << 1]
            .into_iter()
            .chain(self.figures.into_iter().flat_map(u64::to_be_bytes))
            .collect()
    }

    fn decode(body: &[u8]) -> Self {
        let (flags, figures) = body.split_first().unwrap_or((&0, &[]));
        let (figures, _) = figures.as_chunks();
        let status = Self::new(flags & 1 != 0, |figure| {
            figures.get(figure as usize).copied().map_or(0, u64::from_be_bytes)
        });
        Self { full: flags & 2 != 0, ..status }
    }
}

impl Message {
    /// Reads one message. `None` is a clean end. It is not cancel safe.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Self>> {
        let mut kind = [0];
        if stream.read(&mut kind).await? == 0 {
            return Ok(None);
        }
        let length = usize::from(stream.read_u16().await?);
        if length > MAX_RECORD {
            let message =
                format!("a control message of {length} bytes, where the most is {MAX_RECORD}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await?;
        Ok(Some(match kind {
            [1] => Self::Status(Status::decode(&body)),
            [2] => Self::Log(body),
            [3] => Self::Panic(body),
            [4] => Self::SendLogs,
            [5] => Self::Drain,
            [kind] => Self::Unknown(kind),
        }))
    }

    /// Writes the message. It is not cancel safe.
    pub async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (kind, body): (u8, &[u8]) = match self {
            Self::Status(status) => (1, &status.encode()),
            Self::Log(record) => (2, record),
            Self::Panic(record) => (3, record),
            Self::SendLogs => (4, &[]),
            Self::Drain => (5, &[]),
            Self::Unknown(kind) => (*kind, &[]),
        };
        let body = &body[..body.len().min(MAX_RECORD)];
        let length = u16::try_from(body.len()).map_err(io::Error::other)?;
        stream.write_all(&[&[kind][..], &length.to_be_bytes(), body].concat()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_message_reads_back() {
        let status = Message::Status(Status {
            full: true,
            ..Status::new(true, |figure| 1 << figure as u32)
        });
        for message in [
            status,
            Message::Log(b"a".into()),
            Message::Panic(b"b".into()),
            Message::SendLogs,
            Message::Unknown(99),
        ] {
            let mut wire = Vec::new();
            message.write(&mut wire).await.unwrap();
            assert_eq!(Message::read(&mut &wire[..]).await.unwrap(), Some(message));
        }
    }

    #[tokio::test]
    async fn an_older_status_is_read_and_an_oversized_message_is_not() {
        let read = Message::read(&mut &b"\x01\x00\x09\x01\0\0\0\0\0\0\0\x07"[..]).await.unwrap();
        let expected = Status::new(true, |figure| if figure == Figure::Requests { 7 } else { 0 });
        assert_eq!(read, Some(Message::Status(expected)));
        let error = Message::read(&mut &b"\x02\xff\xff"[..]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
