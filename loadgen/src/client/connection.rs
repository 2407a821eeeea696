//! A connection in either version of HTTP.

use std::time::SystemTime;

use bytes::Bytes;
use vestibule_attest::client::{self as attest, Mode, Peer};
use vestibule_attest::{Nonce, Refusal, VerifiedDocument, Verifier, encoding};

use super::http1::{Http1, Stream};
use super::http2::Http2;
use super::reply::Reply;
use super::request::Message;
use super::{Request, Url, Version};
use crate::load::Failure;

pub(super) enum Connection {
    Http1(Http1),
    Http2(Http2),
}

/// A document that nothing has vouched for yet, and when it came.
#[derive(Debug)]
pub(super) struct UnverifiedReply {
    reply: attest::Reply,
    received: SystemTime,
}

impl Connection {
    pub(super) async fn over(stream: impl Stream, version: Version) -> Result<Self, Failure> {
        Ok(match version {
            Version::Http1 => Self::Http1(Http1::new(stream)),
            Version::Http2 => Self::Http2(Http2::start(stream).await?),
        })
    }

    /// Whether another request can be sent. It never waits.
    ///
    /// A request that fails is never sent again, since that would hide the failure. So a
    /// connection that the server closed while it was idle has to be noticed beforehand.
    pub(super) async fn is_usable(&mut self) -> bool {
        match self {
            Self::Http1(connection) => connection.is_usable().await,
            Self::Http2(connection) => connection.is_usable().await,
        }
    }

    /// Another handle on this connection, if it can carry several requests at once.
    pub(super) fn share(&self) -> Option<Self> {
        match self {
            Self::Http1(_) => None,
            Self::Http2(connection) => Some(Self::Http2(connection.share())),
        }
    }

    /// Sends `message` and reads its whole reply.
    pub(super) async fn exchange(&mut self, message: &Message) -> Result<&Reply, Failure> {
        match self {
            Self::Http1(connection) => connection.exchange(message).await,
            Self::Http2(connection) => connection.exchange(message).await,
        }
    }

    /// Asks an HTTP/1.1 connection for a document, with a new nonce. `keep` stores it, and may share
    /// it between replies.
    pub(super) async fn challenge(
        &mut self,
        peer: &Peer,
        url: &Url,
        mode: Mode,
        keep: impl FnOnce(&[u8]) -> Bytes,
    ) -> Result<UnverifiedReply, Failure> {
        let challenge = peer.challenge(mode, Nonce::random());
        let message = Request::default().message(&url.at(challenge.target()), Version::Http1);
        let message = Message { longest_kept: encoding::MAX_INPUT_LEN, ..message };
        let reply = self.exchange(&message).await?;
        match reply.status {
            200 => {
                let document = reply.body().ok_or(Failure::Malformed("too long for a document"))?;
                let reply = challenge.answered(reply.proof.clone(), keep(document));
                Ok(UnverifiedReply { reply, received: SystemTime::now() })
            }
            503 => Err(Failure::Busy),
            other => Err(Failure::Status(other)),
        }
    }
}

impl UnverifiedReply {
    pub(super) fn document(&self) -> &Bytes {
        self.reply.unverified_body()
    }

    /// Checks the reply against its own nonce and TLS session, at the time when it arrived.
    pub(super) fn verify(&self, verifier: &Verifier) -> Result<VerifiedDocument, Refusal> {
        self.reply.verify_at(verifier, self.received)
    }
}
