use std::path::Path;

use crate::client::AttestedStream;
use crate::json::Report;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Method, Response, Uri, Version};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::args::Request;
use super::failure::Failure;
use super::{block_on, input, output};

/// For bodies that are held in memory: the request's, and the response's with `--json`.
const MAX_BODY_LEN: usize = 256 << 20;

pub(super) fn run(args: Request, json: bool) -> Result<(), Failure> {
    let connector = args.identity.add_to(args.connection.connector(args.policy.load()?))?;
    let connector = if args.http2 { connector.with_http2() } else { connector };
    let request = build(&args)?;
    let status = block_on(async {
        let stream = connector.connect(&args.url).await?;
        let verified = stream.verified().clone();
        let report = Report::Verified(&verified, stream.ingress());
        for warning in report.warnings() {
            output::note(&format!("warning: {warning}"));
        }

        let exchange = async {
            let response = send(stream, request).await;
            let response =
                response.map_err(|error| Failure::failed(format!("no response: {error}")))?;
            let status = response.status();
            match json {
                true => print_json(response, report.json()).await?,
                false => print_raw(response, args.include).await?,
            }
            Ok(status)
        };
        match exchange.await {
            // The enclave may have acted on the request, which `"verified": false` would deny.
            Err(Failure::Failed(message)) if json => {
                let mut report = report.json();
                report["error"] = message.as_str().into();
                drop(output::json(&report));
                Err(Failure::FailedAfterOutput(message))
            }
            outcome => outcome,
        }
    })?;
    if args.fail && status.as_u16() >= 400 {
        return Err(Failure::FailedAfterOutput(format!("the enclave answered {status}")));
    }
    Ok(())
}

async fn send(
    stream: AttestedStream,
    request: http::Request<Full<Bytes>>,
) -> hyper::Result<Response<Incoming>> {
    if request.version() == Version::HTTP_2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    } else {
        let (mut sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    }
}

fn build(args: &Request) -> Result<http::Request<Full<Bytes>>, Failure> {
    let body = match args.data.as_deref().map(|data| (data, data.strip_prefix('@'))) {
        None => Vec::new(),
        Some((text, None)) => text.into(),
        Some((_, Some(path))) => input::read(Path::new(path), MAX_BODY_LEN as u64)?,
    };
    let usual_method = if args.data.is_some() { Method::POST } else { Method::GET };
    let query = args.url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut request = http::Request::builder()
        .method(args.method.clone().unwrap_or(usual_method))
        .uri(format!("{}{query}", args.url.path()))
        .body(Full::from(body))
        .map_err(|_| Failure::unusable(format!("{} is not an https:// URL", args.url)))?;

    let headers = request.headers_mut();
    headers.extend(args.headers.iter().cloned());
    let host = args.url.authority().map_or("", |authority| authority.as_str());
    headers.entry(HOST).or_insert(host.parse().map_err(Failure::unusable)?);
    let agent = concat!("vestibule-attest/", env!("CARGO_PKG_VERSION"));
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(agent));
    if args.http2 {
        // HTTP/2 has the host in the URI, and not in a header.
        let host = headers.remove(HOST).expect("it was just set");
        let uri = Uri::builder().scheme("https").authority(host.as_bytes());
        let uri = uri.path_and_query(request.uri().to_string()).build();
        *request.uri_mut() = uri.map_err(|_| Failure::unusable("the Host header is no host"))?;
        *request.version_mut() = Version::HTTP_2;
    }
    Ok(request)
}

async fn print_raw(response: Response<Incoming>, include_head: bool) -> Result<(), Failure> {
    if include_head {
        let mut head = format!("{:?} {}\n", response.version(), response.status());
        for (name, value) in response.headers() {
            let value = output::printable(&String::from_utf8_lossy(value.as_bytes()));
            head.push_str(&format!("{name}: {value}\n"));
        }
        output::bytes((head + "\n").as_bytes())?;
    }
    let mut body = response.into_body();
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame.map_err(incomplete)?.data_ref() {
            output::bytes(data)?;
        }
    }
    Ok(())
}

async fn print_json(response: Response<Incoming>, mut report: Value) -> Result<(), Failure> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_BODY_LEN).collect().await.map_err(incomplete)?.to_bytes();
    let headers = (head.headers.iter())
        .map(|(name, value)| json!([name.as_str(), String::from_utf8_lossy(value.as_bytes())]));
    report["response"] =
        json!({ "status": head.status.as_u16(), "headers": Value::from_iter(headers) });
    match str::from_utf8(&body) {
        Ok(text) => report["response"]["body"] = text.into(),
        Err(_) => report["response"]["body_base64"] = BASE64_STANDARD.encode(&body).into(),
    }
    output::json(&report)
}

fn incomplete(cause: impl std::fmt::Display) -> Failure {
    Failure::failed(format!("the response is incomplete: {cause}"))
}
