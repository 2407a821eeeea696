//! The messages of keyless TLS, in which the proxy ends TLS and the key stays in the enclave.

use std::io;

use crate::protocol::record;

/// A key that the enclave will sign handshakes with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The ingress.
    pub port: u16,
    /// The SHA-256 of the key's SubjectPublicKeyInfo.
    pub key: [u8; 32],
    /// The TLS signature schemes that it can use, best first.
    pub schemes: Vec<u16>,
    /// A PKCS #10 request for it in PEM, or nothing if the enclave gets its own certificates.
    pub signing_request: Vec<u8>,
    /// Its certificates in DER, the leaf first.
    pub chain: Vec<Vec<u8>>,
}

/// One handshake to sign.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignRequest {
    /// The ingress.
    pub port: u16,
    /// Which key, since the port's may just have been renewed.
    pub key: [u8; 32],
    /// The TLS signature scheme.
    pub scheme: u16,
    /// The whole message, and not its hash, so that the enclave can check its shape.
    pub message: Vec<u8>,
}

impl Offer {
    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let schemes = self.schemes.iter().flat_map(|scheme| scheme.to_be_bytes()).collect();
        let mut body = [&self.port.to_be_bytes()[..], &self.key].concat();
        for field in [&schemes, &self.signing_request].into_iter().chain(&self.chain) {
            body.extend(record::checked(field.len())?.to_be_bytes());
            body.extend(field);
        }
        Ok(body)
    }

    pub(super) fn decode(mut body: &[u8]) -> Option<Self> {
        let port = number(&mut body)?;
        let key = array(&mut body)?;
        let schemes = field(&mut body)?.as_chunks().0.iter().copied().map(u16::from_be_bytes);
        let schemes = schemes.collect();
        let signing_request = field(&mut body)?.to_vec();
        let mut chain = Vec::new();
        while !body.is_empty() {
            chain.push(field(&mut body)?.to_vec());
        }
        Some(Self { port, key, schemes, signing_request, chain })
    }
}

impl SignRequest {
    pub(super) fn encode(&self) -> Vec<u8> {
        [&self.port.to_be_bytes()[..], &self.key, &self.scheme.to_be_bytes(), &self.message]
            .concat()
    }

    pub(super) fn decode(mut body: &[u8]) -> Option<Self> {
        let port = number(&mut body)?;
        let key = array(&mut body)?;
        let scheme = number(&mut body)?;
        Some(Self { port, key, scheme, message: body.to_vec() })
    }
}

fn array<const N: usize>(body: &mut &[u8]) -> Option<[u8; N]> {
    body.split_off(..N)?.try_into().ok()
}

fn number(body: &mut &[u8]) -> Option<u16> {
    array(body).map(u16::from_be_bytes)
}

fn field<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(body)?;
    body.split_off(..usize::from(length))
}
