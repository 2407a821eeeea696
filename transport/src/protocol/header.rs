//! The PROXY protocol v2 header that begins each stream.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use proxy_header::{ParseConfig, Protocol, ProxyHeader, Tlv};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::proxy_protocol;

/// The signature, the command, the family and the length of the rest.
const FIXED_LEN: usize = 16;
const MAX_LEN: usize = 512;

/// The TLV that gives a stream a purpose other than ingress.
const PURPOSE_TLV: u8 = 0xE0;
const CONTROL: u8 = 1;
const CONNECT: u8 = 2;
const LOOK_UP: u8 = 3;
const METRICS: u8 = 4;
const QUERY: u8 = 5;
const DATAGRAMS: u8 = 6;
const CREDENTIALS: u8 = 7;

/// What a stream is for. Whoever opens it says so: it is no proof.
///
/// ```
/// use vestibule_transport::protocol::StreamHeader;
///
/// let header = StreamHeader::Ingress { client: "192.0.2.7:50000".parse()?, port: 8443 };
/// assert_eq!(StreamHeader::decode(&header.encode())?, header);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamHeader {
    /// One client's connection.
    Ingress {
        /// The client's address, or `0.0.0.0:0` if it is hidden.
        client: SocketAddr,
        /// The `listen_port` of the manifest's ingress.
        port: u16,
    },
    /// The link's [`control`](super::control) stream.
    Control,
    /// From the parent: write the app's metrics and end the stream, or else reset it.
    Metrics,
    /// From the enclave: an [`egress`](super::egress) connection.
    Connect {
        /// `HOST:PORT`.
        destination: String,
        /// Which of the host's addresses to dial, if not any.
        address: Option<IpAddr>,
    },
    /// From the enclave: which addresses would a connection be made to?
    LookUp {
        /// `HOST:PORT`.
        destination: String,
    },
    /// From the enclave: which DNS records of one type does a name have?
    Query {
        /// The name.
        name: String,
        /// The type's number.
        kind: u16,
    },
    /// From the enclave: a flow of UDP [`datagram`](super::datagram)s.
    Datagrams {
        /// `HOST:PORT`.
        destination: String,
    },
    /// From the enclave: which AWS credentials does the proxy's environment give?
    Credentials,
}

/// A stream that does not begin with a [`StreamHeader`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum HeaderError {
    #[error("cannot read the stream's header: {0}")]
    Io(#[from] io::Error),
    #[error("the stream's header claims {length} bytes, and the most is {MAX_LEN}")]
    TooLong { length: usize },
    #[error("the stream's header is not PROXY protocol v2 for TCP")]
    Malformed,
    #[error("the stream has a purpose that this version does not know")]
    UnknownPurpose,
}

impl StreamHeader {
    /// The header's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let (purpose, text) = match self {
            &Self::Ingress { client, port } => {
                return proxy_protocol::encode(client, (Ipv4Addr::UNSPECIFIED, port).into());
            }
            Self::Control => (CONTROL, String::new()),
            Self::Metrics => (METRICS, String::new()),
            Self::Credentials => (CREDENTIALS, String::new()),
            Self::Connect { destination, address: None } => (CONNECT, destination.clone()),
            Self::Connect { destination, address: Some(address) } => {
                (CONNECT, format!("{destination} {address}"))
            }
            Self::LookUp { destination } => (LOOK_UP, destination.clone()),
            Self::Query { name, kind } => (QUERY, format!("{name} {kind}")),
            Self::Datagrams { destination } => (DATAGRAMS, destination.clone()),
        };
        // Its reader refuses a header that is truncated here.
        let value: Vec<u8> = [purpose].into_iter().chain(text.bytes().take(MAX_LEN)).collect();
        let mut bytes = Vec::new();
        let header = ProxyHeader::with_tlvs(None, [Tlv::Custom(PURPOSE_TLV, value.into())]);
        header.encode_v2(&mut bytes).expect("the header is short");
        bytes
    }

    fn from_purpose(value: &[u8]) -> Result<Self, HeaderError> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| HeaderError::Malformed);
        match value {
            [CONTROL] => Ok(Self::Control),
            [METRICS] => Ok(Self::Metrics),
            [CREDENTIALS] => Ok(Self::Credentials),
            [CONNECT, rest @ ..] => {
                let rest = text(rest)?;
                let (destination, address) = rest.split_once(' ').unzip();
                let address = address.map(str::parse).transpose();
                Ok(Self::Connect {
                    destination: destination.unwrap_or(rest).to_owned(),
                    address: address.map_err(|_| HeaderError::Malformed)?,
                })
            }
            [LOOK_UP, rest @ ..] => Ok(Self::LookUp { destination: text(rest)?.to_owned() }),
            [QUERY, rest @ ..] => {
                let (name, kind) = text(rest)?.split_once(' ').ok_or(HeaderError::Malformed)?;
                let kind = kind.parse().map_err(|_| HeaderError::Malformed)?;
                Ok(Self::Query { name: name.to_owned(), kind })
            }
            [DATAGRAMS, rest @ ..] => Ok(Self::Datagrams { destination: text(rest)?.to_owned() }),
            _ => Err(HeaderError::UnknownPurpose),
        }
    }

    /// Parses exactly one header.
    pub fn decode(bytes: &[u8]) -> Result<Self, HeaderError> {
        let config = ParseConfig { include_tlvs: true, allow_v1: false, allow_v2: true };
        let (header, length) =
            ProxyHeader::parse(bytes, config).map_err(|_| HeaderError::Malformed)?;
        if length != bytes.len() {
            return Err(HeaderError::Malformed);
        }
        for tlv in header.tlvs() {
            if let Tlv::Custom(PURPOSE_TLV, purpose) = tlv.map_err(|_| HeaderError::Malformed)? {
                return Self::from_purpose(&purpose);
            }
        }
        match header.proxied_address() {
            Some(address) if address.protocol == Protocol::Stream => {
                Ok(Self::Ingress { client: address.source, port: address.destination.port() })
            }
            _ => Err(HeaderError::Malformed),
        }
    }

    /// Reads the header off the front of a stream, and nothing past it.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Result<Self, HeaderError> {
        let mut fixed = [0; FIXED_LEN];
        stream.read_exact(&mut fixed).await?;
        let [.., high, low] = fixed;
        let length = FIXED_LEN + usize::from(u16::from_be_bytes([high, low]));
        if length > MAX_LEN {
            return Err(HeaderError::TooLong { length });
        }
        let mut bytes = vec![0; length];
        bytes[..FIXED_LEN].copy_from_slice(&fixed);
        stream.read_exact(&mut bytes[FIXED_LEN..]).await?;
        Self::decode(&bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const IPV4: &[u8] =
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x07\0\0\0\0\xc3\x50\x20\xfb";

    fn header(client: &str) -> StreamHeader {
        StreamHeader::Ingress { client: client.parse().unwrap(), port: 8443 }
    }

    #[test]
    fn an_ipv4_client_is_sent_as_ipv4_even_from_a_dual_stack_socket() {
        assert_eq!(header("192.0.2.7:50000").encode(), IPV4);
        assert_eq!(header("[::ffff:192.0.2.7]:50000").encode(), IPV4);
    }

    #[tokio::test]
    async fn reading_leaves_the_payload() {
        let sent = header("[2001:db8::1]:1");
        let bytes = [&sent.encode(), &b"GET"[..]].concat();
        let mut input = &bytes[..];
        assert_eq!(StreamHeader::read(&mut input).await.unwrap(), sent);
        assert_eq!(input, b"GET");
    }

    #[tokio::test]
    async fn a_long_header_is_refused_unread() {
        let bytes = [&IPV4[..14], b"\xff\xff"].concat();
        let refusal = StreamHeader::read(&mut &bytes[..]).await;
        assert!(matches!(refusal, Err(HeaderError::TooLong { length: 65551 })));
    }

    #[test]
    fn a_stream_with_another_purpose_is_never_taken_for_ingress() {
        let mut bytes = [IPV4, &[PURPOSE_TLV, 0, 1, 9]].concat();
        bytes[15] += 4;
        assert!(matches!(StreamHeader::decode(&bytes), Err(HeaderError::UnknownPurpose)));
    }

    #[test]
    fn control_and_egress_headers_read_back() {
        let destination = || "db.example:5432".to_owned();
        for header in [
            StreamHeader::Control,
            StreamHeader::Metrics,
            StreamHeader::Credentials,
            StreamHeader::Connect { destination: destination(), address: None },
            StreamHeader::Connect { destination: destination(), address: "::1".parse().ok() },
            StreamHeader::LookUp { destination: destination() },
            StreamHeader::Query { name: "db.example".to_owned(), kind: 33 },
            StreamHeader::Datagrams { destination: destination() },
        ] {
            assert_eq!(StreamHeader::decode(&header.encode()).unwrap(), header);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2048))]

        #[test]
        fn whatever_is_accepted_has_the_addresses_that_were_sent(
            family in prop_oneof![Just(0x11), any::<u8>()],
            rest in prop::collection::vec(prop_oneof![0..8u8, any::<u8>()], 0..48),
        ) {
            let bytes = [&IPV4[..13], &[family, 0, u8::try_from(rest.len()).unwrap()], &rest].concat();
            if let Ok(StreamHeader::Ingress { port, .. }) = StreamHeader::decode(&bytes) {
                let sent = if family == 0x11 { &rest[10..12] } else { &rest[34..36] };
                prop_assert_eq!(&port.to_be_bytes(), sent);
            }
        }
    }
}
