use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, Parts, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::JoinHandle;

use super::destination::Destination;
use super::{Challenge, Error, Mode, Peer, Reply, carrier, tls};
use crate::Nonce;
use crate::format::encoding;
use crate::session::config::ANONYMOUS;

/// How much of an error's body is worth showing.
const MAX_MESSAGE_LEN: usize = 200;

/// A TLS connection on which nothing can be sent but requests for documents, as many as wanted.
///
/// It sets no time limits of its own.
///
/// ```no_run
/// use vestibule_attest::client::{Challenger, Mode};
/// use vestibule_attest::{Nonce, Policy, Verifier};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let verifier = Verifier::new(Policy::from_file("policy.yaml")?);
/// let mut challenger = Challenger::connect(&"https://127.0.0.1:8443".parse()?).await?;
/// for _ in 0..1000 {
///     challenger.fetch(Mode::Batched, Nonce::random()).await?.verify(&verifier)?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Challenger {
    sender: SendRequest<Empty<Bytes>>,
    /// Ends, and gives the stream back, when `sender` is dropped.
    driver: JoinHandle<hyper::Result<Parts<TokioIo<tls::Stream>>>>,
    host: HeaderValue,
    peer: Peer,
}

impl Challenger {
    /// The connection may change hands after an exchange, which HTTP/2's state would not survive.
    pub(super) const ALPN: &[&[u8]] = &[b"http/1.1"];

    /// Connects to the host and port of an `https` URI.
    pub async fn connect(uri: &Uri) -> Result<Self, Error> {
        let destination = Destination::of(uri)?;
        let tcp = carrier::tcp(&destination).await?;
        let (stream, peer) = tls::handshake(&ANONYMOUS, tcp, destination.name, Self::ALPN).await?;
        Self::over(stream, peer, &destination.authority).await
    }

    pub(super) async fn over(stream: tls::Stream, peer: Peer, host: &str) -> Result<Self, Error> {
        let (sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(Error::exchange)?;
        Ok(Self {
            sender,
            host: HeaderValue::from_str(host).map_err(Error::exchange)?,
            driver: tokio::spawn(connection.without_shutdown()),
            peer,
        })
    }

    /// Asks for a document. The connection stays usable after [`Error::Status`].
    pub async fn fetch(&mut self, mode: Mode, nonce: Nonce) -> Result<Reply, Error> {
        let challenge = self.peer.challenge(mode, nonce);
        let request = Request::get(challenge.target()).header(HOST, &self.host).body(Empty::new());
        let request = request.map_err(Error::exchange)?;
        self.sender.ready().await.map_err(Error::exchange)?;
        let response = self.sender.send_request(request).await.map_err(Error::from_request)?;

        let (mut head, body) = response.into_parts();
        let body = Limited::new(body, encoding::MAX_INPUT_LEN).collect().await;
        if head.status != StatusCode::OK {
            let mut body = body.map(|body| body.to_bytes()).unwrap_or_default();
            body.truncate(MAX_MESSAGE_LEN);
            let message = String::from_utf8_lossy(&body).trim().to_owned();
            return Err(Error::Status { status: head.status, message });
        }
        let body = body.map_err(Error::exchange)?.to_bytes();
        Ok(challenge.answered(head.headers.remove(Challenge::PROOF_HEADER), body))
    }

    pub(super) async fn into_stream(self) -> Result<tls::Stream, Error> {
        drop(self.sender);
        let parts = self.driver.await.map_err(Error::exchange)?.map_err(Error::exchange)?;
        if !parts.read_buf.is_empty() {
            return Err(Error::exchange("the server sent more than its reply"));
        }
        Ok(parts.io.into_inner())
    }
}
