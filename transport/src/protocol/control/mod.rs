//! The messages on a link's control stream: a type, a 16-bit length and a body.
//!
//! The parent opens one control stream on each link. A message of an unknown type is skipped, so
//! that either side can be upgraded first.

mod signing;
mod status;

use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::signing::{Offer, SignRequest};
pub use self::status::{Metric, Status};
use super::record;

/// The longest log record. The rest of a longer one is left out.
pub const MAX_RECORD: usize = 8 * 1024;

/// One message on a control stream.
///
/// ```
/// use vestibule_transport::protocol::control::Message;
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
    /// From the enclave: a panic's message, or why it has failed to start.
    Panic(Vec<u8>),
    /// From the parent: send logs on this stream, if the manifest allows it.
    SendLogs,
    /// From the parent: finish what is open, and stop.
    Drain,
    /// From the parent: answer this nonce with a link-purpose document. Once for each stream.
    Challenge(Vec<u8>),
    /// From the enclave: that document.
    Document(Vec<u8>),
    /// From the parent: [egress](super::egress) streams on this link will be answered.
    TakesEgress,
    /// From the enclave, among its logs: how its supervised program ended.
    Exit(Exit),
    /// From the parent: offer the keys of keyless TLS ports, now and as they change.
    SendOffers,
    /// From the enclave: one such key.
    Offer(Offer),
    /// From the parent: sign a handshake. Answers come in the order of the requests.
    Sign(SignRequest),
    /// From the enclave: the signature, or nothing if it refuses.
    Signature(Vec<u8>),
    /// From the parent: if no peer has the fleet's keys, create them.
    CreateKeys,
    /// From the parent, before all else: values for the manifest's `settings` and `secrets`.
    Settings(Vec<u8>),
    /// A type from a later version.
    Unknown(u8),
}

/// How a supervised program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exited with this status.
    Status(u8),
    /// This signal killed it.
    Signal(u8),
}

impl Exit {
    /// The status that a shell would report.
    pub fn code(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "the program exited with status {status}"),
            Self::Signal(signal) => write!(f, "the program was killed by signal {signal}"),
        }
    }
}

impl Message {
    /// Reads one message. `None` is a clean end. It is not cancel safe.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Self>> {
        let Some((kind, body)) = record::read(stream).await? else { return Ok(None) };
        Self::decode(kind, body).map(Some).ok_or_else(|| record::malformed(kind))
    }

    fn decode(kind: u8, body: Vec<u8>) -> Option<Self> {
        Some(match kind {
            1 => Self::Status(Status::decode(&body)),
            2 | 3 if body.len() > MAX_RECORD => return None,
            2 => Self::Log(body),
            3 => Self::Panic(body),
            4 => Self::SendLogs,
            5 => Self::Drain,
            6 => Self::Challenge(body),
            7 => Self::Document(body),
            8 => Self::TakesEgress,
            9 => Self::Exit(match body[..] {
                [0, status, ..] => Exit::Status(status),
                [1, signal, ..] => Exit::Signal(signal),
                _ => return None,
            }),
            10 => Self::SendOffers,
            11 => Self::Offer(Offer::decode(&body)?),
            12 => Self::Sign(SignRequest::decode(&body)?),
            13 => Self::Signature(body),
            14 => Self::CreateKeys,
            15 => Self::Settings(body),
            kind => Self::Unknown(kind),
        })
    }

    /// Writes the message. It is not cancel safe.
    pub async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (kind, body): (u8, &[u8]) = match self {
            Self::Status(status) => (1, &status.encode()),
            Self::Log(record) => (2, &record[..record.len().min(MAX_RECORD)]),
            Self::Panic(record) => (3, &record[..record.len().min(MAX_RECORD)]),
            Self::SendLogs => (4, &[]),
            Self::Drain => (5, &[]),
            Self::Challenge(nonce) => (6, nonce),
            Self::Document(document) => (7, document),
            Self::TakesEgress => (8, &[]),
            Self::Exit(Exit::Status(status)) => (9, &[0, *status]),
            Self::Exit(Exit::Signal(signal)) => (9, &[1, *signal]),
            Self::SendOffers => (10, &[]),
            Self::Offer(offer) => (11, &offer.encode()?),
            Self::Sign(request) => (12, &request.encode()),
            Self::Signature(signature) => (13, signature),
            Self::CreateKeys => (14, &[]),
            Self::Settings(values) => (15, values),
            Self::Unknown(kind) => (*kind, &[]),
        };
        record::write(stream, kind, body).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_message_reads_back() {
        let mut status = Status::new(true, |metric| 1 << metric as u32);
        status.full = true;
        status.lacks_keys = true;
        for message in [
            Message::Status(status),
            Message::Log(b"a".into()),
            Message::Panic(b"b".into()),
            Message::SendLogs,
            Message::Challenge(b"c".into()),
            Message::Document(vec![7; 16_640]),
            Message::Exit(Exit::Status(3)),
            Message::Exit(Exit::Signal(9)),
            Message::Offer(Offer {
                port: 443,
                key: [1; 32],
                schemes: vec![0x0403, 0x0804],
                signing_request: b"d".into(),
                chain: vec![b"leaf".into(), b"issuer".into()],
            }),
            Message::Sign(SignRequest { port: 443, key: [2; 32], scheme: 7, message: b"e".into() }),
            Message::Signature(Vec::new()),
            Message::Settings(b"A=f\0".into()),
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
        let expected = Status::new(true, |metric| if metric == Metric::Requests { 7 } else { 0 });
        assert_eq!(read, Some(Message::Status(expected)));
        let error = Message::read(&mut &b"\x02\xff\xff"[..]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[tokio::test]
    async fn a_truncated_message_is_an_error() {
        for wire in [&b"\x09\x00\x01\x00"[..], b"\x0b\x00\x03abc", b"\x0c\x00\x00"] {
            let error = Message::read(&mut &wire[..]).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
