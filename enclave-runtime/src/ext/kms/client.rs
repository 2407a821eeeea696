//! Carries a checked call to KMS, and checks what comes back.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Response, StatusCode};
use tokio::time::{sleep, timeout};
use vestibule_attest::server::Endpoint;

use super::call::{Call, sealed_field};
use super::credentials::Role;
use super::fields::Fields;
use super::recipient::Recipient;
use super::{Error, ServiceError, roots, sigv4};
use crate::Egress;
use crate::egress::https_client::{HttpsClient, HttpsError};

/// Under the minute after which SDKs give up, so that they show our reason.
const TIME_LIMIT: Duration = Duration::from_secs(50);
const THROTTLING_RETRIES: u32 = 5;
/// The longest first pause. It doubles with each retry.
const BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Client {
    pub(super) settings: vestibule_manifest::Kms,
    egress: Egress,
    https: HttpsClient,
    root_names: Vec<String>,
    role: Arc<Role>,
    recipient: Recipient,
}

impl Client {
    /// Contacts nothing.
    pub(super) fn new(
        settings: &vestibule_manifest::Kms,
        endpoint: &Endpoint,
        egress: &Egress,
    ) -> Result<Self, crate::Error> {
        let roots = roots::trusted(settings.roots.as_deref())?;
        let root_names = roots.roots.iter().map(roots::common_name).collect();
        let https = HttpsClient::new(egress.clone(), roots)?;
        Ok(Self {
            settings: settings.clone(),
            egress: egress.clone(),
            role: Arc::new(Role::new(
                egress.clone(),
                https.clone(),
                settings.metadata_endpoint.clone(),
            )),
            https,
            root_names,
            recipient: Recipient::new(endpoint.clone()),
        })
    }

    /// The reply, as KMS would have given it to a call with no `Recipient`.
    pub(super) async fn call(&self, call: Call<'_>) -> Result<Response<Fields>, Error> {
        for destination in [&call.endpoint, &self.settings.metadata_endpoint] {
            let decision = self.egress.rules().decide(destination);
            if !decision.is_allowed() {
                return Err(Error::Denied(destination.clone(), decision));
            }
        }
        self.egress.first_link().await;
        let late = |_| Err(Error::Unreachable(format!("no reply in {TIME_LIMIT:?}")));
        timeout(TIME_LIMIT, self.exchange(call)).await.unwrap_or_else(late)
    }

    async fn exchange(&self, mut call: Call<'_>) -> Result<Response<Fields>, Error> {
        let sealed = sealed_field(call.action);
        if sealed.is_some() {
            call.request.set("Recipient", self.recipient.introduce().await?);
        }
        let (head, body) = self.send(&call).await?.into_parts();
        // SDKs would take any other 2xx for a success too.
        if head.status != StatusCode::OK {
            return Err(Error::Reply(format!("its status is {}", head.status)));
        }
        let mut reply = Fields::parse(&body)
            .ok_or_else(|| Error::Reply("it is not a JSON object".to_owned()))?;
        call.pins.check(&reply)?;
        if let Some(field) = sealed {
            reply = self.recipient.unseal(reply, field).await?;
        }
        Ok(Response::from_parts(head, reply))
    }

    /// Repeats only what KMS has refused to act on, so no action happens twice.
    async fn send(&self, call: &Call<'_>) -> Result<Response<Bytes>, Error> {
        let body = call.request.to_json();
        let mut retries = 0;
        let mut has_renewed = false;
        let mut credentials = self.role.credentials().await?;
        loop {
            let request = sigv4::request(call, body.clone(), &credentials, SystemTime::now())?;
            let reply = self.https.send(request).await.map_err(|error| self.unreachable(&error))?;
            if reply.status() < StatusCode::BAD_REQUEST {
                return Ok(reply);
            }
            let error = ServiceError::new(reply);
            if error.is_throttling() && retries < THROTTLING_RETRIES {
                sleep(jitter(BACKOFF * (1 << retries))).await;
                retries += 1;
            } else if error.blames_credentials() && !has_renewed {
                credentials = self.role.replace(Some(credentials)).await?;
                has_renewed = true;
            } else {
                return Err(Error::Service(Box::new(error)));
            }
        }
    }

    fn unreachable(&self, error: &HttpsError) -> Error {
        Error::Unreachable(match error.is_untrusted() {
            true => format!("{error}: {:?}; the manifest's kms.roots sets them", self.root_names),
            false => error.to_string(),
        })
    }
}

/// From half of `most` to all of it, so that a fleet that was throttled together returns apart.
fn jitter(most: Duration) -> Duration {
    let mut random = [0];
    // Without it the pause is merely the shortest.
    let _ = aws_lc_rs::rand::fill(&mut random);
    most / 2 + most * u32::from(random[0]) / 512
}
