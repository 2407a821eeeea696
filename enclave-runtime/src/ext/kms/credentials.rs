//! AWS credentials, from the proxy's environment or else from IMDSv2. Both are the parent's word.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use tokio::time::{Instant, timeout};
use vestibule_manifest::Destination;
use vestibule_transport::lock;
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::egress::Answer;
use zeroize::Zeroizing;

use super::Error;
use super::fields::Fields;
use crate::egress::Egress;
use crate::egress::https_client::HttpsClient;

const TOKEN_PATH: &str = "/latest/api/token";
const ROLES_PATH: &str = "/latest/meta-data/iam/security-credentials/";
/// EC2 offers new credentials at least five minutes before the old ones expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(4 * 60);
/// A token comes in milliseconds, or never.
const TOKEN_TIME: Duration = Duration::from_secs(3);
const NO_TOKEN: &str = "the metadata service sent no token. If the proxy is in a container, the \
    instance's hop limit of 1 keeps it out: give the pod a role by Pod Identity or IRSA, or raise \
    the instance's HttpPutResponseHopLimit to 2";

pub(super) struct Credentials {
    pub(super) id: String,
    pub(super) secret: Zeroizing<String>,
    /// Empty with long-term keys.
    pub(super) token: Zeroizing<String>,
    expiry: Instant,
}

pub(super) struct Role {
    egress: Egress,
    https: HttpsClient,
    service: Destination,
    /// The newest credentials, and when to look for their successors.
    held: Mutex<Option<(Arc<Credentials>, Instant)>>,
    /// Calls that need new credentials at the same time share one fetch.
    fetching: tokio::sync::Mutex<()>,
}

impl Role {
    pub(super) fn new(egress: Egress, https: HttpsClient, service: Destination) -> Self {
        Self {
            egress,
            https,
            service,
            held: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        }
    }

    /// While credentials are valid no call waits for their renewal, or fails with it.
    pub(super) async fn credentials(self: &Arc<Self>) -> Result<Arc<Credentials>, Error> {
        let now = Instant::now();
        let expired = match &mut *lock(&self.held) {
            Some((credentials, renewal)) if now < credentials.expiry => {
                if now >= *renewal {
                    *renewal = credentials.renewal(now);
                    tokio::spawn(self.clone().renew(credentials.clone()));
                }
                return Ok(credentials.clone());
            }
            held => held.as_ref().map(|(credentials, _)| credentials.clone()),
        };
        self.replace(expired).await
    }

    /// Credentials that were fetched after `old` was.
    pub(super) async fn replace(
        &self,
        old: Option<Arc<Credentials>>,
    ) -> Result<Arc<Credentials>, Error> {
        let _turn = self.fetching.lock().await;
        if let Some((held, _)) = &*lock(&self.held)
            && !old.is_some_and(|old| Arc::ptr_eq(&old, held))
        {
            return Ok(held.clone());
        }
        let new = Arc::new(self.fetch().await.map_err(Error::Credentials)?);
        *lock(&self.held) = Some((new.clone(), new.renewal(Instant::now())));
        Ok(new)
    }

    async fn renew(self: Arc<Self>, old: Arc<Credentials>) {
        if let Err(error) = self.replace(Some(old)).await {
            tracing::warn!("{error}; the old ones are still in use");
        }
    }

    async fn fetch(&self) -> Result<Credentials, String> {
        let mut answer = self.egress.ask(&StreamHeader::Credentials).await;
        // A lost link must not change whose credentials these are. An older proxy resets both.
        if answer.is_err() {
            answer = self.egress.ask(&StreamHeader::Credentials).await;
        }
        match answer {
            Ok((Answer::Credentials(json), _)) => {
                Credentials::parse(Zeroizing::new(json).as_bytes())
            }
            Ok((Answer::Failed(reason), _)) => Err(reason.replace(char::is_control, " ")),
            _ => self.fetch_from_metadata().await,
        }
    }

    async fn fetch_from_metadata(&self) -> Result<Credentials, String> {
        let lifetime = ("x-aws-ec2-metadata-token-ttl-seconds", &b"60"[..]);
        let token = timeout(TOKEN_TIME, self.ask(Method::PUT, TOKEN_PATH, lifetime)).await;
        let token = token.map_err(|_| NO_TOKEN)??;
        let token = ("x-aws-ec2-metadata-token", token.trim_ascii());
        let role = self.ask(Method::GET, ROLES_PATH, token).await?;
        let is_name = |c: char| c.is_ascii_alphanumeric() || "+=,.@_-".contains(c);
        let role = str::from_utf8(role.trim_ascii()).ok();
        let role = role.filter(|name| !name.is_empty() && name.chars().all(is_name));
        let path = [ROLES_PATH, role.ok_or("the metadata service names no role")?].concat();
        Credentials::parse(&self.ask(Method::GET, &path, token).await?)
    }

    async fn ask(
        &self,
        method: Method,
        path: &str,
        header: (&str, &[u8]),
    ) -> Result<Bytes, String> {
        let url = format!("http://{}{path}", self.service);
        let request = Request::builder().method(method).uri(&url).header(header.0, header.1);
        // A PUT must state its length, and hyper leaves out that of an empty body.
        let request = request.header(http::header::CONTENT_LENGTH, 0).body(Bytes::new());
        let request = request.map_err(|error| format!("{url}: {error}"))?;
        let reply = self.https.send(request).await.map_err(|error| error.to_string())?;
        match reply.status() {
            StatusCode::OK => Ok(reply.into_body()),
            StatusCode::NOT_FOUND if path == ROLES_PATH => {
                Err("the instance has no IAM role; attach an instance profile".to_owned())
            }
            status => Err(format!("{url} answered {status}")),
        }
    }
}

impl Credentials {
    fn parse(json: &[u8]) -> Result<Self, String> {
        let fields = Fields::parse(json).ok_or("they are not a JSON object")?;
        let text = |name| {
            let fits_a_header = |text: &&str| text.bytes().all(|byte| byte.is_ascii_graphic());
            fields.text(name).filter(fits_a_header).ok_or(format!("they have no valid {name}"))
        };
        let expiry = humantime::parse_rfc3339(text("Expiration")?)
            .map_err(|error| format!("their Expiration is not a time: {error}"))?;
        Ok(Self {
            id: text("AccessKeyId")?.to_owned(),
            secret: text("SecretAccessKey")?.to_owned().into(),
            token: text("Token")?.to_owned().into(),
            expiry: Instant::now() + expiry.duration_since(SystemTime::now()).unwrap_or_default(),
        })
    }

    /// At the margin, and after that whenever half of what was left has passed.
    fn renewal(&self, now: Instant) -> Instant {
        self.expiry - RENEWAL_MARGIN.min(self.expiry.saturating_duration_since(now) / 2)
    }
}
