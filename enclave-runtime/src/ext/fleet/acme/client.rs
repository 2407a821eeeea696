//! HTTPS to the CA, and what its replies say about trying again.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use serde_json::Value;
use vestibule_transport::lock;

use crate::boxed::{BoxError, BoxFuture};
use crate::egress::https_client::HttpsClient;

#[derive(Clone)]
pub(super) struct CaClient {
    https: HttpsClient,
    refusal: Arc<Mutex<Option<Duration>>>,
}

impl CaClient {
    pub(super) fn new(https: HttpsClient) -> Self {
        Self { https, refusal: Arc::default() }
    }

    /// Notes that the CA itself has refused something, and asks for this pause.
    pub(super) fn note_refusal(&self, pause: Duration) {
        let mut refusal = lock(&self.refusal);
        *refusal = (*refusal).max(Some(pause));
    }

    /// The longest pause that the CA has asked for, if it has refused anything.
    pub(super) fn refusal(&self) -> Option<Duration> {
        *lock(&self.refusal)
    }

    pub(super) async fn get(&self, url: &str) -> Result<Response<Value>, BoxError> {
        let (head, body) = self.send(Request::get(url).body(Bytes::new())?).await?.into_parts();
        if !head.status.is_success() {
            return Err(format!("{url} answered {}", head.status).into());
        }
        Ok(Response::from_parts(head, serde_json::from_slice(&body)?))
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let reply = self.https.send(request).await?;
        if matches!(reply.status().as_u16(), 429 | 503) {
            self.note_refusal(retry_after(reply.headers(), SystemTime::now()).unwrap_or_default());
        }
        Ok(reply)
    }
}

impl HttpClient for CaClient {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<Result<BytesResponse, instant_acme::Error>> {
        let client = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let reply = client.send(Request::from_parts(head, body.to_bytes())).await;
            Ok(reply.map_err(instant_acme::Error::Other)?.map(Full::new).into())
        })
    }
}

pub(super) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let date = || httpdate::parse_http_date(text).ok();
    let seconds = text.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| Some(date()?.duration_since(now).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            retry_after(&headers, SystemTime::UNIX_EPOCH).map(|pause| pause.as_secs())
        };
        let texts = ["120", "Thu, 01 Jan 1970 01:00:00 GMT", "soon"];
        assert_eq!(texts.map(read), [Some(120), Some(3600), None]);
    }
}
