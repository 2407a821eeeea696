//! The two messages that open an attested stream, inside TLS 1.3. Integers are big-endian.
//!
//! ```text
//! request   ingress u16, flags u8, nonce length u16, nonce
//! answer    status u8, port u16, protocol u8, flags u8, proof length u16, document length u16,
//!           proof, document
//! ```

use std::fmt;

use crate::format::batch::MAX_PROOF_LEN;
use crate::{Document, Malformed, Nonce, Proof};

/// The ALPN name of attested streams.
pub const ALPN: &[u8] = b"vestibule/1";

const ATTESTED: u8 = 0;
const BUSY: u8 = 1;
const OTHER_INGRESS: u8 = 2;
const FAILED: u8 = 3;

/// What a port carries once it has been attested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// HTTP/1.1 or HTTP/2, told apart by the client's first bytes.
    Http = 0,
    /// Any bytes. Either side may speak first.
    Tcp = 1,
}

/// What an enclave says of the port that a session has landed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ingress {
    /// Its `listen_port` in the manifest.
    pub port: u16,
    /// What it carries.
    pub protocol: Protocol,
    /// The port requires a client certificate and this session has none, so it can only attest.
    pub needs_certificate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) ingress: u16,
    /// The client wants a document and no stream, so the port's program is not disturbed.
    pub(crate) attest_only: bool,
    pub(crate) nonce: Nonce,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Answer<D> {
    pub(crate) ingress: Ingress,
    pub(crate) status: Status<D>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Status<D> {
    Attested { proof: Proof, document: D },
    Busy,
    OtherIngress,
    Failed,
}

/// What the first bytes of a message amount to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decoded<T> {
    Whole(T),
    /// It takes at least this many bytes in all. What follows a message is not the decoder's.
    Needs(usize),
}

impl Request {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let nonce = self.nonce.as_bytes();
        [&self.ingress.to_be_bytes()[..], &[self.attest_only.into()], &length(nonce), nonce]
            .concat()
    }

    #[cfg(any(feature = "server", fuzzing))]
    pub(crate) fn decode(bytes: &[u8]) -> Result<Decoded<Self>, Malformed> {
        const PART: &str = "stream request";
        const HEAD_LEN: usize = 5;
        let Some((&[a, b, flags, c, d], rest)) = bytes.split_first_chunk::<HEAD_LEN>() else {
            return Ok(Decoded::Needs(HEAD_LEN));
        };
        let attest_only = only_flag(PART, flags)?;
        let nonce_len = bounded(PART, "nonce", [c, d], Nonce::MAX_LEN)?;
        let Some(nonce) = rest.get(..nonce_len) else {
            return Ok(Decoded::Needs(HEAD_LEN + nonce_len));
        };
        let nonce = Nonce::new(nonce.to_vec()).map_err(|error| Malformed::new(PART, error))?;
        Ok(Decoded::Whole(Self { ingress: u16::from_be_bytes([a, b]), attest_only, nonce }))
    }
}

impl<'a> Answer<&'a [u8]> {
    #[cfg(any(feature = "server", fuzzing))]
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (status, proof, document) = match &self.status {
            Status::Attested { proof, document } => (ATTESTED, proof.to_bytes(), *document),
            Status::Busy => (BUSY, Vec::new(), &[][..]),
            Status::OtherIngress => (OTHER_INGRESS, Vec::new(), &[][..]),
            Status::Failed => (FAILED, Vec::new(), &[][..]),
        };
        let Ingress { port, protocol, needs_certificate } = self.ingress;
        let [high, low] = port.to_be_bytes();
        let head = [status, high, low, protocol as u8, needs_certificate.into()];
        [&head[..], &length(&proof), &length(document), &proof, document].concat()
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Decoded<Self>, Malformed> {
        const PART: &str = "stream answer";
        const HEAD_LEN: usize = 9;
        let Some((&[status, a, b, protocol, flags, c, d, e, f], rest)) =
            bytes.split_first_chunk::<HEAD_LEN>()
        else {
            return Ok(Decoded::Needs(HEAD_LEN));
        };
        let ingress = Ingress {
            port: u16::from_be_bytes([a, b]),
            protocol: [Protocol::Http, Protocol::Tcp]
                .into_iter()
                .find(|&known| known as u8 == protocol)
                .ok_or_else(|| Malformed::new(PART, format!("unknown protocol {protocol}")))?,
            needs_certificate: only_flag(PART, flags)?,
        };
        let proof_len = bounded(PART, "proof", [c, d], MAX_PROOF_LEN)?;
        let body_len = proof_len + bounded(PART, "document", [e, f], Document::MAX_LEN)?;
        let status = match (status, body_len) {
            (ATTESTED, _) => {
                let Some(body) = rest.get(..body_len) else {
                    return Ok(Decoded::Needs(HEAD_LEN + body_len));
                };
                let (proof, document) = body.split_at(proof_len);
                Status::Attested { proof: Proof::from_bytes(proof)?, document }
            }
            (BUSY, 0) => Status::Busy,
            (OTHER_INGRESS, 0) => Status::OtherIngress,
            (FAILED, 0) => Status::Failed,
            _ => {
                let problem = format!("status {status} with a body of {body_len} bytes is unknown");
                return Err(Malformed::new(PART, problem));
            }
        };
        Ok(Decoded::Whole(Self { ingress, status }))
    }
}

/// As the manifest writes it.
impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http",
            Self::Tcp => "tcp",
        })
    }
}

fn length(field: &[u8]) -> [u8; 2] {
    u16::try_from(field.len()).expect("no field has a limit above 20 KiB").to_be_bytes()
}

fn bounded(part: &str, field: &str, length: [u8; 2], most: usize) -> Result<usize, Malformed> {
    match u16::from_be_bytes(length).into() {
        length if length <= most => Ok(length),
        length => {
            let problem = format!("its {field} has {length} bytes, and the most is {most}");
            Err(Malformed::new(part, problem))
        }
    }
}

fn only_flag(part: &str, flags: u8) -> Result<bool, Malformed> {
    match flags {
        0 | 1 => Ok(flags == 1),
        _ => Err(Malformed::new(part, format!("unknown flags {flags:#04x}"))),
    }
}

/// Panics unless whatever the decoders accept of `bytes` is written back as the same bytes.
#[cfg(any(all(test, feature = "server"), fuzzing))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub))]
pub fn check_round_trips(bytes: &[u8]) {
    fn check<T>(bytes: &[u8], decoded: Result<Decoded<T>, Malformed>, encode: fn(&T) -> Vec<u8>) {
        match decoded {
            Ok(Decoded::Whole(message)) => assert!(bytes.starts_with(&encode(&message))),
            Ok(Decoded::Needs(length)) => assert!(bytes.len() < length && length < 20 * 1024),
            Err(_) => {}
        }
    }
    check(bytes, Request::decode(bytes), Request::encode);
    check(bytes, Answer::decode(bytes), Answer::encode);
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_request_is_refused_by_its_head_or_read_to_its_last_byte() {
        let request = Request { ingress: 443, attest_only: true, nonce: Nonce::random() };
        let bytes = request.encode();
        assert_eq!(bytes[..5], [1, 187, 1, 0, 20]);
        assert_eq!(Request::decode(&bytes[..4]), Ok(Decoded::Needs(5)));
        assert_eq!(Request::decode(&bytes[..24]), Ok(Decoded::Needs(25)));
        assert_eq!(Request::decode(&bytes), Ok(Decoded::Whole(request)));
        for bad in [&[0, 0, 2, 0, 20][..], &[0, 0, 0, 2, 1], &[0, 0, 0, 0, 1, 7], b"GET /"] {
            assert!(Request::decode(bad).is_err(), "{bad:?}");
        }
    }

    proptest! {
        #[test]
        fn each_message_has_one_encoding(bytes in vec(prop_oneof![9 => Just(0), 4 => 0..5_u8, 1 => any::<u8>()], 0..60)) {
            check_round_trips(&bytes);
        }
    }
}
