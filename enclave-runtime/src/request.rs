//! One request: to one of the runtime's own routes, or to the app.

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use std::sync::Arc;
use vestibule_attest::server::{self as attestation, Session};

use crate::app::BoxError;
use crate::parts::Reply;
use crate::state::State;
use crate::watch::Tracker;
use crate::{App, Client};

/// A named type, since a boxed error here defeats the compiler's proof that our tasks are `Send`.
#[derive(Debug, thiserror::Error)]
#[error("the app failed: {0}")]
pub(crate) struct AppError(BoxError);

pub(crate) fn answer<A: App>(
    mut request: Request<Incoming>,
    app: &A,
    state: &State,
    session: &Session,
    client: Client,
    tracker: &Arc<Tracker>,
) -> impl Future<Output = Result<Response<impl Body<Data = Bytes, Error = AppError> + use<A>>, AppError>>
+ use<A> {
    let version = request.version();
    let in_flight = tracker.begin_request(version);
    let destination = if request.uri().path() == attestation::PATH {
        let (endpoint, session, (head, _)) =
            (state.endpoint.clone(), session.clone(), request.into_parts());
        let reply = async move { endpoint.respond(&head.method, &head.uri, &session).await };
        Either::Right(Box::pin(reply) as Reply)
    } else if let Some(reply) = state.parts.route(&request, &state.endpoint, session) {
        Either::Right(reply)
    } else {
        client.add_to(request.extensions_mut());
        Either::Left(app.clone().respond(request))
    };
    async move {
        let mut response = match destination {
            Either::Left(app) => app.await.map_err(AppError)?.map(Either::Left),
            Either::Right(endpoint) => {
                endpoint.await.map(|document| Either::Right(Full::new(document)))
            }
        };
        if in_flight.is_last()
            && version < Version::HTTP_2
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        // The closure carries `in_flight`, so the request lasts as long as its body.
        Ok(response.map(|body| {
            body.map_err(move |error| {
                let _ = &in_flight;
                AppError(error)
            })
        }))
    }
}
