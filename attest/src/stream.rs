//! The client's side of an attested stream, as a state machine with no I/O and no clock.
//!
//! `client::Connector` drives it with tokio, and `session::Opening` with rustls alone. To drive it
//! with another TLS library:
//!
//! 1. Make a full TLS 1.3 handshake that offers [`Offer::alpn`]. Check the handshake's signature,
//!    resume no session and present no certificate.
//! 2. [Begin](Offer::begin), and send the [request](Handshake::request).
//! 3. Give what arrives to [`receive`](Handshake::receive), and [verify](Answer::verify) its answer.
//!
//! ```no_run
//! use std::io::{BufRead, Write};
//! use std::time::SystemTime;
//! use vestibule_attest::stream::{ALPN, Attested, Intent, Offer, Path, Step};
//! use vestibule_attest::{Nonce, TlsBinding, Verifier};
//!
//! fn attest(
//!     tls: &mut (impl BufRead + Write),
//!     binding: TlsBinding,
//!     verifier: &Verifier,
//! ) -> Result<Attested, Box<dyn std::error::Error>> {
//!     let offer = Offer::new(Intent::Bytes, 5432);
//!     let Path::Stream(mut handshake) = offer.begin(Some(ALPN), binding, Nonce::random())? else {
//!         unreachable!("only HTTP/1.1 falls back");
//!     };
//!     tls.write_all(&handshake.request())?;
//!     loop {
//!         let (used, step) = handshake.receive(tls.fill_buf()?)?;
//!         tls.consume(used);
//!         match step {
//!             Step::Wait(next) => handshake = next,
//!             Step::Answered(answer) => return Ok(answer.verify(verifier, SystemTime::now())?),
//!         }
//!     }
//! }
//! ```

use std::time::SystemTime;

#[cfg(fuzzing)]
#[doc(hidden)]
pub use crate::format::stream::check_round_trips;
use crate::format::stream::{self as wire, Decoded, Request, Status};
pub use crate::format::stream::{ALPN, Ingress, Protocol};
use crate::{Nonce, Proof, Refusal, TlsBinding, VerifiedDocument, Verifier};

const HTTP1: &[u8] = b"http/1.1";

/// What a client will do with its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// Nothing: it wants only the document. The port's program sees no connection.
    Attest,
    /// Speak HTTP/1.1.
    Http1,
    /// Speak HTTP/2.
    Http2,
    /// Speak any protocol, to whatever the port serves.
    Bytes,
    /// Carry another program's bytes. After a fallback, it must let only HTTP/1.1 through.
    Relay,
}

/// What a client asks of a server, before it has connected.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    intent: Intent,
    port: u16,
    /// `port` was given as the ingress, and is not merely the port that was dialled.
    is_required: bool,
    may_fall_back: bool,
}

/// How a connection is to be attested.
#[derive(Debug)]
pub enum Path {
    /// As an attested stream.
    Stream(Handshake),
    /// By a request to `/attestation`, since the server has no attested streams.
    Fallback,
}

/// A stream that waits for its answer. Until that is verified, send nothing but the request.
#[derive(Debug)]
pub struct Handshake {
    offer: Offer,
    tls: TlsBinding,
    nonce: Nonce,
    received: Vec<u8>,
}

/// Where a [`Handshake`] stands after some input.
#[derive(Debug)]
pub enum Step {
    /// It needs more.
    Wait(Handshake),
    /// It has a document.
    Answered(Answer),
}

/// A server's answer. It is worth nothing until it is [verified](Self::verify).
#[derive(Debug)]
pub struct Answer {
    offer: Offer,
    tls: TlsBinding,
    nonce: Nonce,
    ingress: Ingress,
    proof: Proof,
    document: Vec<u8>,
}

/// What is known of a connection that ends in an accepted enclave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attested {
    /// The document that vouches for the connection.
    pub document: VerifiedDocument,
    /// The port that the connection has reached. `/attestation` does not say.
    pub ingress: Option<Ingress>,
}

impl Offer {
    /// An offer to the port that the client dials.
    ///
    /// An enclave with several attested ports takes it if the connection has landed on that port,
    /// or on the only one that has the TLS server name.
    pub fn new(intent: Intent, dialled_port: u16) -> Self {
        Self { intent, port: dialled_port, is_required: false, may_fall_back: true }
    }

    /// Accepts only the ingress with this `listen_port`, whichever port was dialled.
    #[must_use]
    pub fn with_ingress(self, port: u16) -> Self {
        Self { port, is_required: true, ..self.without_fallback() }
    }

    /// Accepts only an attested stream, so that [`begin`](Self::begin) never falls back.
    #[must_use]
    pub fn without_fallback(self) -> Self {
        Self { may_fall_back: false, ..self }
    }

    /// The names to offer by ALPN, best first.
    pub fn alpn(&self) -> &'static [&'static [u8]] {
        match self.intent {
            Intent::Attest | Intent::Http1 | Intent::Relay if self.may_fall_back => &[ALPN, HTTP1],
            _ => &[ALPN],
        }
    }

    /// Takes the outcome of the TLS handshake: the name that the server chose, and the session.
    /// `nonce` must be new.
    pub fn begin(
        self,
        chosen: Option<&[u8]>,
        tls: TlsBinding,
        nonce: Nonce,
    ) -> Result<Path, Error> {
        match chosen.filter(|name| self.alpn().contains(name)) {
            Some(ALPN) if tls.exporter.is_some() => {
                Ok(Path::Stream(Handshake { offer: self, tls, nonce, received: Vec::new() }))
            }
            Some(HTTP1) => Ok(Path::Fallback),
            _ => Err(Error::NotOffered),
        }
    }

    fn landed_on(&self, ingress: Ingress) -> Error {
        Refusal::Ingress { wanted: self.port, actual: ingress.port }.into()
    }
}

impl Handshake {
    /// The bytes to send.
    pub fn request(&self) -> Vec<u8> {
        let attest_only = self.offer.intent == Intent::Attest;
        Request { ingress: self.offer.port, attest_only, nonce: self.nonce.clone() }.encode()
    }

    /// Takes what has arrived, and says how many bytes it used. Any others follow the answer, and
    /// are the stream's first. An empty `input` means that the server has closed.
    pub fn receive(mut self, input: &[u8]) -> Result<(usize, Step), Error> {
        let mut rest = input;
        let wire::Answer { ingress, status } = loop {
            match wire::Answer::decode(&self.received).map_err(Refusal::from)? {
                Decoded::Whole(answer) => break answer,
                Decoded::Needs(_) if input.is_empty() => return Err(Error::Closed),
                Decoded::Needs(_) if rest.is_empty() => return Ok((input.len(), Step::Wait(self))),
                Decoded::Needs(length) => {
                    let (part, later) = rest.split_at(rest.len().min(length - self.received.len()));
                    self.received.extend_from_slice(part);
                    rest = later;
                }
            }
        };
        let Self { offer, tls, nonce, .. } = self;
        match status {
            Status::Attested { proof, document } => {
                let answer =
                    Answer { offer, tls, nonce, ingress, proof, document: document.into() };
                Ok((input.len() - rest.len(), Step::Answered(answer)))
            }
            Status::Busy => Err(Error::Busy),
            Status::OtherIngress => Err(offer.landed_on(ingress)),
            Status::Failed => Err(Error::Failed),
        }
    }
}

impl Answer {
    /// Checks that an accepted enclave received the nonce in this very TLS session, shortly before
    /// `now`, and that its port suits the offer.
    pub fn verify(self, verifier: &Verifier, now: SystemTime) -> Result<Attested, Error> {
        let Self { offer, tls, nonce, ingress, proof, document } = self;
        let document = verifier.verify_batched(&document, &proof, &nonce, &tls, now)?;
        // The session ends in the enclave, so the rest of the answer is the enclave's word too.
        match offer.intent {
            _ if offer.is_required && ingress.port != offer.port => Err(offer.landed_on(ingress)),
            Intent::Http1 | Intent::Http2 if ingress.protocol != Protocol::Http => {
                Err(Error::NotHttp { port: ingress.port })
            }
            intent if intent != Intent::Attest && ingress.needs_certificate => {
                Err(Error::NeedsCertificate { port: ingress.port })
            }
            _ => Ok(Attested { document, ingress: Some(ingress) }),
        }
    }
}

/// Why a stream may not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server chose no ALPN name that this client can attest with.
    #[error(
        "the server does not offer attested streams (ALPN `vestibule/1`): its TLS does not end in \
         an enclave, or its image has Vestibule 0.1, which attests only HTTP/1.1 and names no ingress"
    )]
    NotOffered,
    /// The stream ended before the answer did.
    #[error("the server closed the connection before it had answered")]
    Closed,
    /// The enclave's queue for documents is full. Connect again shortly.
    #[error("the enclave is busy: too many clients are waiting for a document")]
    Busy,
    /// The enclave could not get a document signed.
    #[error("the enclave's Nitro Secure Module failed; its log has the cause")]
    Failed,
    /// The client speaks HTTP, and the port does not.
    #[error("ingress {port} has `protocol: tcp`, so it serves no HTTP")]
    NotHttp {
        /// Its `listen_port`.
        port: u16,
    },
    /// The port has a `client_ca`, and the client presented no certificate.
    #[error("ingress {port} requires a client certificate")]
    NeedsCertificate {
        /// Its `listen_port`.
        port: u16,
    },
    /// The answer was refused.
    #[error(transparent)]
    Refused(#[from] Refusal),
}
