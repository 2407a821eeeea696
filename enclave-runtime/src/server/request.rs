//! One request: to one of the runtime's own routes, or to the app.

use std::future::poll_fn;
use std::pin::pin;
use std::task::ready;

use bytes::Buf;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};

use super::http_connection::HttpConnection;
use crate::App;
use crate::boxed::BoxError;

/// A named type, since a boxed error here defeats the compiler's proof that our tasks are `Send`.
#[derive(Debug, thiserror::Error)]
#[error("the app failed: {0}")]
pub(super) struct AppError(BoxError);

pub(super) fn answer<A: App>(
    mut request: Request<Incoming>,
    app: &A,
    connection: &HttpConnection,
) -> impl Future<
    Output = Result<Response<impl Body<Data: Buf + Send, Error = AppError> + use<A>>, AppError>,
> + use<A> {
    let version = request.version();
    let mut in_flight = connection.begin_request(version, request.headers().len());
    let destination = match connection.own_route(request.uri().path().as_bytes()) {
        Some(route) => Either::Right(route(request.into_parts().0)),
        None => {
            connection.peer.add_to(request.extensions_mut());
            if let Some(id) = connection.id {
                request.extensions_mut().insert(id);
            }
            Either::Left(app.clone().respond(request))
        }
    };
    async move {
        poll_fn(|cx| in_flight.poll_may_begin(cx)).await;
        let mut response = match destination {
            Either::Left(app) => {
                let mut app = pin!(app);
                let answered = poll_fn(|cx| {
                    ready!(in_flight.poll_may_continue(cx));
                    app.as_mut().poll(cx)
                });
                answered.await.map_err(AppError)?.map(Either::Left)
            }
            Either::Right(route) => route.await.map(|body| Either::Right(Full::new(body))),
        };
        if in_flight.is_last()
            && version < Version::HTTP_2
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response.map(|body| in_flight.meter(body.map_err(AppError))))
    }
}
