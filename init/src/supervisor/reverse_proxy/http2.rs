//! A request of a client that speaks HTTP/2.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use enclave_runtime::Client;
use enclave_runtime::supervisor::{BoxFuture, root_cause};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tower_service::Service;

use super::exchange::{Exchange, NoReply, Reply, Upload};
use super::origin::Origin;
use super::program::{NO_REPLY, Program, Route};
use super::request::{Outgoing, Request, refusal};
use super::{grpc, raw_target};
use crate::error::BoxError;
use crate::http1::{Field, Framing, Kind, Malformed, Summary};

/// As long as an HTTP/1 client gets.
const LINGER_TIME: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Http2Proxy(pub(super) Arc<Program>);

/// The program's reply over HTTP/1.1 or gRPC, or one of our own.
type ReplyBody = Either<Either<Download, Incoming>, Full<Bytes>>;

pub(crate) struct Download {
    /// `None` only while it is dropped.
    exchange: Option<Exchange<'static>>,
}

/// A request's body, whose rest is discarded when it is dropped. hyper would reset its stream, and
/// curl then throws away the reply that it has already been sent.
struct Lingering(Option<Incoming>);

impl Service<http::Request<Incoming>> for Http2Proxy {
    type Response = Response<ReplyBody>;
    type Error = BoxError;
    type Future = BoxFuture<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Incoming>) -> Self::Future {
        let program = self.0.clone();
        Box::pin(async move {
            let client = *request.extensions().get::<Client>().ok_or("it has no client")?;
            let route = program.route(client, request.extensions().get().copied());
            let origin = Origin::new(client, request.extensions().get());
            let own = |response: Response<_>| response.map(|it| Either::Right(Full::new(it)));
            let replied = if grpc::is_call(request.headers()) {
                let replied = grpc::send(route, &origin, request).await;
                replied.map(|response| response.map(Either::Right)).map_err(NoReply::Program)
            } else {
                let (parts, body) = request.into_parts();
                let mut head = Vec::with_capacity(512);
                let request = match write_head(parts, body.is_end_stream(), &origin, &mut head) {
                    Ok(request) => request,
                    Err(fault) => return Ok(own(refusal(fault))),
                };
                forward(route, request, &head, body).await.map(|it| it.map(Either::Left))
            };
            match replied {
                Ok(response) => Ok(response.map(Either::Left)),
                Err(NoReply::Client(error)) => Err(error),
                Err(NoReply::Program(cause)) => {
                    Ok(own(program.bad_gateway(route, &root_cause(&*cause), NO_REPLY)))
                }
            }
        })
    }
}

fn write_head(
    mut parts: Parts,
    is_bodiless: bool,
    origin: &Origin,
    output: &mut Vec<u8>,
) -> Result<Outgoing, Malformed> {
    let raw = parts.headers.remove(raw_target::HEADER);
    let target = raw_target::choose(&parts.uri, raw.as_ref()).ok_or(Malformed::Target)?;
    let fields =
        parts.headers.iter().map(|(name, value)| Field::new(name.as_ref(), value.as_ref()));
    let fields = Vec::from_iter(fields);
    let summary = Summary::of(&fields)?;
    let unsized_framing = if is_bodiless { Framing::Length(0) } else { Framing::Chunked };
    let request = Request {
        method: parts.method.as_str().as_bytes(),
        target,
        authority: parts.uri.authority().map(|authority| authority.as_str().as_bytes()),
        fields: &fields,
        summary: &summary,
        framing: summary.length.map_or(unsized_framing, Framing::Length),
        upgrade: None,
    };
    match request.framing {
        Framing::Length(1..) if is_bodiless => Err(Malformed::Length),
        _ => request.write(origin, output),
    }
}

async fn forward(
    route: Route<'_>,
    request: Outgoing,
    head: &[u8],
    body: Incoming,
) -> Result<Response<Download>, NoReply> {
    let (mut exchange, head) = Exchange::begin(route, request, head, Lingering(Some(body))).await?;
    let reply = exchange.parse(&head).map_err(NoReply::Program)?;
    let response = convert(&reply, &head).map_err(NoReply::Program)?;
    // hyper polls a reply only while the client reads it, and the upload must not wait for that.
    if exchange.upload.is_sending()
        && !reply.ends_upload()
        && let Upload::Sending(sending) =
            std::mem::replace(&mut exchange.upload, Upload::Ended(None))
    {
        let task = tokio::spawn(sending);
        exchange.upload = Upload::Sending(Box::pin(async { task.await? }));
    }
    let download = Download { exchange: Some(exchange) };
    Ok(response.map(|()| download))
}

/// A field whose name HTTP/2 cannot carry is left out.
fn convert(reply: &Reply<'_>, head: &Bytes) -> Result<Response<()>, BoxError> {
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(reply.line.status)?;
    let headers = response.headers_mut();
    headers.reserve(reply.fields.len());
    for field in &reply.fields {
        let Ok(name) = HeaderName::from_bytes(field.name) else { continue };
        let value = || HeaderValue::from_maybe_shared(head.slice_ref(field.value));
        if field.kind == Kind::ContentLength && reply.passes_length() {
            headers.insert(name, value()?);
        } else if reply.summary.passes(field) {
            headers.append(name, value()?);
        }
    }
    Ok(response)
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(Exchange { reply, upload, .. }) = &mut self.exchange else {
            return Poll::Ready(None);
        };
        let _ = upload.poll(cx)?;
        Pin::new(reply).poll_frame(cx).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.exchange.as_ref().is_none_or(|exchange| exchange.reply.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.exchange.as_ref().map(|exchange| exchange.reply.size_hint()).unwrap_or_default()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.exchange.take().into_iter().for_each(Exchange::end);
    }
}

impl Body for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take_if(|body| !body.is_end_stream())
            && let Ok(worker) = Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            worker.spawn(timeout(LINGER_TIME, discard));
        }
    }
}
