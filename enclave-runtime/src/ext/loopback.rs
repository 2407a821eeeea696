//! HTTP services on the enclave's loopback, for its own program.

use std::convert::Infallible;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use vestibule_transport::{Address, Network, Workers};

use crate::Error;

/// A body that is passed on, or one of our own.
pub type Body = Either<Incoming, Full<Bytes>>;

/// Serves HTTP/1.1 on `127.0.0.1:port` for as long as the workers run, and returns its address.
///
/// It has no time-outs, since its only client is the program that it serves.
pub fn serve<F>(
    threads: &Workers,
    port: u16,
    respond: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
) -> Result<Address, Error>
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let listener = Network::real().listen(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    let address = listener.address().clone();
    let respond = Arc::new(respond);
    let serving = threads.serve(listener, move |_, client| {
        let respond = respond.clone();
        let service = service_fn(move |request| {
            let response = respond(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        // A body that fails must not end like one that is whole.
        let _ = client.reset_unless_finished();
        let mut http = http1::Builder::new();
        // With half-close allowed, a request would outlive a program that has given up on it.
        http.half_close(false).preserve_header_case(true);
        let connection = http.serve_connection(TokioIo::new(client), service).with_upgrades();
        async move {
            if let Err(error) = connection.await {
                tracing::debug!(port, %error, "a loopback connection failed");
            }
        }
    });
    serving.map(|_| address).map_err(Error::cannot("accept on a loopback port"))
}

/// A whole body of at most `limit` bytes, or the response that refuses it.
pub(crate) async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, Response<Body>> {
    match Limited::new(body, limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(text(StatusCode::PAYLOAD_TOO_LARGE, format_args!("the body is over {limit} bytes")))
        }
        Err(error) => Err(text(StatusCode::BAD_REQUEST, error)),
    }
}

pub(crate) fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Body> {
    let mut response = Response::new(Either::Right(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// A response in plain text.
pub fn text(status: StatusCode, message: impl Display) -> Response<Body> {
    respond(status, "text/plain; charset=utf-8", format!("{message}\n"))
}
