//! The service itself. Nothing here knows that it runs in an enclave.

use std::pin::Pin;
use std::task::{Context, Poll};

use aws_lc_rs::digest;
use bytes::Bytes;
use http::header::ALLOW;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};

type Reply = Response<Either<Full<Bytes>, Pattern>>;

/// The most that `/bytes/N` sends: 1 TiB.
const MOST_BYTES: u64 = 1 << 40;

/// Answers `GET /hello-world`, `GET /bytes/N`, `POST /sha256` and `POST /discard`.
pub async fn respond(request: Request<Incoming>) -> Result<Reply, hyper::Error> {
    let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
    let is_post = request.method() == Method::POST;
    Ok(match request.uri().path() {
        "/hello-world" if is_get => text(StatusCode::OK, "hello world"),
        "/hello-world" => wrong_method("GET, HEAD"),
        "/sha256" if is_post => Box::pin(sha256(request.into_body())).await?,
        "/discard" if is_post => Box::pin(discard(request.into_body())).await?,
        "/sha256" | "/discard" => wrong_method("POST"),
        path => match path.strip_prefix("/bytes/").map(str::parse) {
            Some(_) if !is_get => wrong_method("GET, HEAD"),
            Some(Ok(left @ ..=MOST_BYTES)) => Response::new(Either::Right(Pattern { left })),
            Some(_) => text(StatusCode::BAD_REQUEST, "N must be a number of bytes, up to 2^40\n"),
            None => {
                text(StatusCode::NOT_FOUND, "try /hello-world, /bytes/N, /sha256 or /discard\n")
            }
        },
    })
}

async fn sha256(mut body: Incoming) -> Result<Reply, hyper::Error> {
    let mut hash = digest::Context::new(&digest::SHA256);
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame?.data_ref() {
            hash.update(data);
        }
    }
    Ok(text(StatusCode::OK, hex::encode(hash.finish())))
}

/// Replies with the body's length, so that an upload can be timed with no hash in its way.
async fn discard(mut body: Incoming) -> Result<Reply, hyper::Error> {
    let mut count = 0;
    while let Some(frame) = body.frame().await {
        count += frame?.data_ref().map_or(0, |data| data.len() as u64);
    }
    Ok(text(StatusCode::OK, count.to_string()))
}

fn text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Either::Left(Full::new(body.into())));
    *reply.status_mut() = status;
    reply
}

fn wrong_method(allowed: &'static str) -> Reply {
    let mut reply = text(StatusCode::METHOD_NOT_ALLOWED, "");
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    reply
}

/// A body whose byte at offset `i` is `i % 251`. The period is prime, so a block that is lost or
/// repeated on the way shows.
#[derive(Debug)]
pub struct Pattern {
    left: u64,
}

const PERIOD: u8 = 251;

static BLOCK: [u8; 1024 * PERIOD as usize] = {
    let mut block = [0; 1024 * PERIOD as usize];
    let mut at = 1;
    while at < block.len() {
        block[at] = (block[at - 1] + 1) % PERIOD;
        at += 1;
    }
    block
};

impl Body for Pattern {
    type Data = Bytes;
    type Error = std::convert::Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let count = usize::try_from(self.left).unwrap_or(usize::MAX).min(BLOCK.len());
        self.left -= count as u64;
        Poll::Ready((count > 0).then(|| Ok(Frame::data(Bytes::from_static(&BLOCK[..count])))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}
