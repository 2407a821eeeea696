//! What a runtime can serve.

use std::future::poll_fn;

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use tower_service::Service;

use crate::boxed::BoxError;

/// Any tower `Service` of HTTP requests that can be cloned and sent between threads, such as an
/// axum `Router`. There is nothing to implement: this only gives those bounds a name.
pub trait App: Clone + Send + 'static {
    /// The body of its responses.
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;

    /// Waits until the service is ready, and calls it.
    fn respond(
        self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Self::Body>, BoxError>> + Send;
}

impl<S, B> App for S
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;

    async fn respond(mut self, request: Request<Incoming>) -> Result<Response<B>, BoxError> {
        poll_fn(|cx| self.poll_ready(cx).map_err(Into::into)).await?;
        self.call(request).await.map_err(Into::into)
    }
}
