use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, Parts, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::JoinHandle;

use super::Error;
use super::tls::{self, Peer};
use crate::protocol::{BATCH_PARAMETER, BATCH_VERSION, NONCE_PARAMETER, PATH, PROOF_HEADER};
use crate::{Nonce, Proof, Refusal, VerifiedDocument, Verifier, encoding};

const NITRIDING_PATH: &str = "/enclave/attestation";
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
    peer: Arc<Peer>,
}

/// How to ask for a document. A reply is checked as what was asked for, whatever it claims to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// A document shared with other clients, and a proof that it covers this nonce and TLS session.
    Batched,
    /// A document of its own, which holds the nonce and the hash of the TLS key.
    Plain,
    /// From a nitriding enclave: a document that holds the nonce and the hash of the certificate.
    Nitriding,
}

/// A server's answer to a challenge. It is worth nothing until it is [verified](Self::verify).
#[derive(Debug)]
pub struct Reply {
    mode: Mode,
    nonce: Nonce,
    peer: Arc<Peer>,
    proof: Option<HeaderValue>,
    body: Bytes,
}

impl Challenger {
    /// Connects to the host and port of an `https` URI.
    pub async fn connect(uri: &Uri) -> Result<Self, Error> {
        let (stream, peer) = tls::connect(uri).await?;
        let host = uri.authority().map_or("", |authority| authority.as_str());
        let (sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(Error::exchange)?;
        Ok(Self {
            sender,
            host: HeaderValue::from_str(host).map_err(Error::exchange)?,
            driver: tokio::spawn(connection.without_shutdown()),
            peer: Arc::new(peer),
        })
    }

    /// Asks for a document. The connection stays usable after [`Error::Status`].
    pub async fn fetch(&mut self, mode: Mode, nonce: Nonce) -> Result<Reply, Error> {
        let target = match mode {
            Mode::Batched => {
                format!("{PATH}?{NONCE_PARAMETER}={nonce}&{BATCH_PARAMETER}={BATCH_VERSION}")
            }
            Mode::Plain => format!("{PATH}?{NONCE_PARAMETER}={nonce}"),
            Mode::Nitriding => format!("{NITRIDING_PATH}?nonce={nonce}"),
        };
        let request = Request::get(target).header(HOST, &self.host).body(Empty::new());
        let request = request.map_err(Error::exchange)?;
        self.sender.ready().await.map_err(Error::exchange)?;
        let response = self.sender.send_request(request).await.map_err(Error::exchange)?;

        let (mut head, body) = response.into_parts();
        let body = Limited::new(body, encoding::MAX_INPUT_LEN).collect().await;
        if head.status != StatusCode::OK {
            let mut body = body.map(|body| body.to_bytes()).unwrap_or_default();
            body.truncate(MAX_MESSAGE_LEN);
            let message = String::from_utf8_lossy(&body).trim().to_owned();
            return Err(Error::Status { status: head.status, message });
        }
        Ok(Reply {
            mode,
            nonce,
            peer: Arc::clone(&self.peer),
            proof: head.headers.remove(PROOF_HEADER),
            body: body.map_err(Error::exchange)?.to_bytes(),
        })
    }

    pub(super) async fn into_stream(self) -> Result<TokioIo<tls::Stream>, Error> {
        drop(self.sender);
        let parts = self.driver.await.map_err(Error::exchange)?.map_err(Error::exchange)?;
        if !parts.read_buf.is_empty() {
            return Err(Error::exchange("the server sent more than its reply"));
        }
        Ok(parts.io)
    }
}

impl Reply {
    /// Checks the reply against its own nonce and connection, at the system's time.
    ///
    /// A verifier that is shared checks each batch's document once, and every proof.
    pub fn verify(&self, verifier: &Verifier) -> Result<VerifiedDocument, Refusal> {
        let Self { nonce, peer, body, .. } = self;
        let now = SystemTime::now();
        match self.mode {
            Mode::Batched => {
                let header = crate::cbor::required("Vestibule-Proof header", self.proof.as_ref())?;
                let proof = Proof::parse(header.as_bytes())?;
                verifier.verify_batched(body, &proof, nonce, &peer.binding, now)
            }
            Mode::Plain => verifier.verify_connection(body, nonce, &peer.binding, now),
            Mode::Nitriding => {
                verifier.verify_nitriding(&encoding::decode(body)?, nonce, &peer.certificate, now)
            }
        }
    }

    /// The body as it arrived: the document, in base64 if it is nitriding's.
    pub fn unverified_body(&self) -> &Bytes {
        &self.body
    }
}
