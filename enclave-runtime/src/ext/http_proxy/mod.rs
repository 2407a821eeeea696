//! The HTTP proxy on loopback, for programs that follow `http_proxy`. Its statuses are enclaver's.

mod dialer;
mod hop;

use http::header::HOST;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use vestibule_transport::{Address, Socket, Workers};

pub use self::dialer::{Dialer, Outbound};
use super::loopback::{self, Body, text};
use crate::boxed::BoxError;
use crate::egress::destination_of;
use crate::{EgressError, Error};

/// Serves on `port` of loopback for as long as the workers run, and returns its address.
pub fn serve(threads: &Workers, port: u16, dialer: Dialer) -> Result<Address, Error> {
    loopback::serve(threads, port, move |request| respond(dialer.clone(), request))
}

async fn respond(dialer: Dialer, mut request: Request<Incoming>) -> Response<Body> {
    let uri = request.uri();
    let is_tunnel = request.method() == Method::CONNECT;
    let destination = match uri.authority() {
        Some(authority) if is_tunnel => authority.as_str().parse(),
        Some(_) if uri.scheme_str() == Some("http") => destination_of(uri),
        _ => return text(StatusCode::BAD_REQUEST, "this proxy takes CONNECT, or an http:// URL"),
    };
    let connect = async { dialer.connect(&destination?).await };
    let outbound = match connect.await {
        Ok(outbound) => outbound,
        Err(error @ EgressError::Destination(_)) => return text(StatusCode::BAD_REQUEST, error),
        Err(error @ EgressError::Unreachable(..)) => {
            return text(StatusCode::SERVICE_UNAVAILABLE, error);
        }
        Err(error) => return text(StatusCode::UNAUTHORIZED, error),
    };
    if is_tunnel {
        tokio::spawn(tunnel(upgrade::on(&mut request), outbound));
        return Response::new(Either::Right(Full::default()));
    }
    let response = forward(request, outbound).await;
    response.unwrap_or_else(|error| text(StatusCode::BAD_GATEWAY, error))
}

/// Takes the socket back from hyper, so that the relay can splice.
async fn tunnel(upgrade: OnUpgrade, mut outbound: Outbound) -> Result<(), BoxError> {
    let parts = upgrade.await?.downcast::<TokioIo<Socket>>().map_err(|_| "it is not our socket")?;
    outbound.stream.write_all(&parts.read_buf).await?;
    outbound.relay(parts.io.inner()).await;
    Ok(())
}

async fn forward(
    mut request: Request<Incoming>,
    outbound: Outbound,
) -> Result<Response<Body>, BoxError> {
    let authority = request.uri().authority().map_or("", |authority| authority.as_str());
    let host = HeaderValue::try_from(authority.rsplit('@').next().unwrap_or_default())?;
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{}{query}", request.uri().path()).parse()?;
    *request.version_mut() = Version::HTTP_11;
    hop::pass_on_request(&mut request)?;
    request.headers_mut().insert(HOST, host);
    let upgrade = upgrade::on(&mut request);

    let mut http = http1::Builder::new();
    let handshake = http.preserve_header_case(true).handshake(TokioIo::new(outbound.stream));
    let (mut sender, connection) = handshake.await?;
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await?;
    hop::join_upgrades(upgrade, &mut response);
    hop::pass_on(response.headers_mut())?;
    Ok(response.map(Either::Left))
}
