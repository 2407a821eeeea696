//! One request: to one of the runtime's own routes, or to the app.

use std::future::{self, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use vestibule_attest::server::{PATH, Session};

use super::client::Peer;
use super::hooks::Hooks;
use crate::App;
use crate::boxed::{BoxError, BoxFuture};
use crate::limits::{InFlight, Tracker};

/// A named type, since a boxed error here defeats the compiler's proof that our tasks are `Send`.
#[derive(Debug, thiserror::Error)]
#[error("the app failed: {0}")]
pub(super) struct AppError(BoxError);

pub(super) fn answer<A: App>(
    mut request: Request<Incoming>,
    app: &A,
    hooks: &Hooks,
    session: &Session,
    peer: &Peer,
    tracker: &Arc<Tracker>,
) -> impl Future<
    Output = Result<Response<impl Body<Data: Buf + Send, Error = AppError> + use<A>>, AppError>,
> + use<A> {
    let version = request.version();
    let mut in_flight = InFlight::begin(tracker, &request);
    let destination = match hooks.routes.iter().find(|(path, _)| *path == request.uri().path()) {
        _ if peer.needs_certificate && request.uri().path() != PATH => Either::Right(forbidden()),
        Some((_, route)) => Either::Right(route(request.into_parts().0, session.clone())),
        None => {
            peer.add_to(request.extensions_mut());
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

fn forbidden() -> BoxFuture<Response<Bytes>> {
    let mut response = Response::new("this port requires a client certificate\n".into());
    *response.status_mut() = StatusCode::FORBIDDEN;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    Box::pin(future::ready(response))
}
