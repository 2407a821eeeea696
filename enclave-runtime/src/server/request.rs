//! One request: to one of the runtime's own routes, or to the app.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use vestibule_attest::server::Session;

use super::client::Client;
use super::hooks::Hooks;
use crate::App;
use crate::boxed::BoxError;
use crate::limits::Tracker;

/// A named type, since a boxed error here defeats the compiler's proof that our tasks are `Send`.
#[derive(Debug, thiserror::Error)]
#[error("the app failed: {0}")]
pub(super) struct AppError(BoxError);

pub(super) fn answer<A: App>(
    mut request: Request<Incoming>,
    app: &A,
    hooks: &Hooks,
    session: &Session,
    client: Client,
    tracker: &Arc<Tracker>,
) -> impl Future<Output = Result<Response<impl Body<Data = Bytes, Error = AppError> + use<A>>, AppError>>
+ use<A> {
    let version = request.version();
    let in_flight = tracker.begin_request(version);
    let destination = match hooks.routes.iter().find(|(path, _)| *path == request.uri().path()) {
        Some((_, route)) => Either::Right(route(request.into_parts().0, session.clone())),
        None => {
            client.add_to(request.extensions_mut());
            Either::Left(app.clone().respond(request))
        }
    };
    async move {
        let mut response = match destination {
            Either::Left(app) => app.await.map_err(AppError)?.map(Either::Left),
            Either::Right(route) => route.await.map(|body| Either::Right(Full::new(body))),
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
