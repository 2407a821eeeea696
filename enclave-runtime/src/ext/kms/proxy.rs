//! enclaver's `kms_proxy`: KMS's own protocol on loopback, for an SDK that knows of no enclave.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::Error;
use super::call::Call;
use super::client::Client;
use super::fields::Fields;
use super::sigv4::{CONTENT_TYPE, SERVICE, TARGET_HEADER, TARGET_PREFIX};
use crate::ext::loopback::{self, Body};

/// Twice KMS's largest field, a key policy.
const MAX_BODY: usize = 256 * 1024;

pub(super) async fn respond(client: Arc<Client>, request: Request<Incoming>) -> Response<Body> {
    match forward(&client, request).await {
        Ok(reply) => pass_on(reply.map(|fields| fields.to_json())),
        Err(Error::Service(error)) => pass_on(error.reply),
        Err(error) => refuse(&error),
    }
}

async fn forward(client: &Client, request: Request<Incoming>) -> Result<Response<Fields>, Error> {
    let invalid = |problem: &str| Error::Request(problem.to_owned());
    let (head, body) = request.into_parts();
    let body = (loopback::read_body(body, MAX_BODY).await)
        .map_err(|_| invalid(&format!("the body is cut short, or over {MAX_BODY} bytes")))?;
    if head.method != Method::POST || head.uri.path() != "/" {
        return Err(invalid("the only route is POST /"));
    }
    let action = (header(&head, TARGET_HEADER).and_then(|it| it.strip_prefix(TARGET_PREFIX)))
        .ok_or_else(|| invalid("expected the header X-Amz-Target: TrentService.ACTION"))?;
    let fields = Fields::parse(&body).ok_or_else(|| invalid("the body is not a JSON object"))?;
    let region = signed_region(&head)?;
    client.call(Call::check(&client.settings, region.as_deref(), action, fields)?).await
}

/// The region in the signature's scope. The signature is not checked: only the enclave's own
/// program can connect, and it has no credentials that mean anything.
fn signed_region(head: &Parts) -> Result<Option<String>, Error> {
    let signed = header(head, AUTHORIZATION.as_str()).or(head.uri.query());
    let Some((_, rest)) = signed.and_then(|text| text.split_once("Credential=")) else {
        return Ok(None);
    };
    let credential = rest.split([',', ' ', '&']).next().unwrap_or_default();
    match credential.replace("%2F", "/").replace("%2f", "/").rsplit('/').collect::<Vec<_>>()[..] {
        ["aws4_request", SERVICE, region, ..] => Ok(Some(region.to_owned())),
        _ => {
            Err(Error::Request("the signature's scope must end in REGION/kms/aws4_request".into()))
        }
    }
}

fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

fn pass_on(reply: Response<Bytes>) -> Response<Body> {
    let (head, body) = reply.into_parts();
    let mut response = loopback::respond(head.status, CONTENT_TYPE, body);
    for (name, value) in &head.headers {
        if name.as_str().starts_with("x-amzn-") || name == RETRY_AFTER {
            response.headers_mut().append(name, value.clone());
        }
    }
    response
}

/// In KMS's shape, so that an SDK shows the message, and retries only what may pass.
fn refuse(error: &Error) -> Response<Body> {
    let (status, code) = match error {
        Error::Request(_) => (StatusCode::BAD_REQUEST, "ValidationException"),
        Error::Unpinned { .. }
        | Error::Unlisted(_)
        | Error::WrongKey { .. }
        | Error::Denied(..) => (StatusCode::BAD_REQUEST, "AccessDeniedException"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "KMSInternalException"),
    };
    let body =
        Fields::default().with("__type", code).with("message", format!("vestibule: {error}"));
    loopback::respond(status, CONTENT_TYPE, body.to_json())
}
