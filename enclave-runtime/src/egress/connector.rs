//! The connector, which applies the manifest's rules and asks the parent to dial.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use vestibule_manifest::{Decision, Destination, InvalidDestination};
use vestibule_transport::link::{Link, Stream};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::egress::Answer;

use super::Connection;
use super::pool::EgressPool;
use crate::boxed::BoxFuture;

/// The time for a link, a look-up and a connection, each of which may take ten seconds.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Connects to what the manifest's egress rules permit. Clones are cheap, and work on any thread.
///
/// The parent carries the bytes and chooses where they really go, so speak TLS over it. It is also
/// a connector for hyper-util's client, which hyper-rustls can wrap.
///
/// ```no_run
/// use tokio::io::AsyncWriteExt;
///
/// # async fn example(app: axum::Router) -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = enclave_runtime::builder().boot()?;
/// let mut database = runtime.egress().connect("db.internal:5432").await?;
/// database.write_all(b"...").await?;
/// runtime.serve(app).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Egress(Arc<Shared>);

struct Shared {
    rules: vestibule_manifest::Egress,
    links: EgressPool,
}

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EgressError {
    /// The text is not `HOST:PORT`.
    #[error(transparent)]
    Destination(#[from] InvalidDestination),
    /// The manifest's rules refuse it. Nothing has left the enclave.
    #[error("{0} is {1}")]
    Denied(Destination, Decision),
    /// The parent's rules refuse it, for the reason that the parent gives.
    #[error("the parent refuses {0}: {1:?}")]
    Refused(Destination, String),
    /// It cannot be reached, for a reason that may be the parent's word.
    #[error("cannot connect to {0}: {1:?}")]
    Unreachable(Destination, String),
}

impl Egress {
    pub(crate) fn new(rules: vestibule_manifest::Egress) -> Self {
        Self(Arc::new(Shared { rules, links: EgressPool::default() }))
    }

    /// Connects to `HOST:PORT`. If no proxy is linked, it waits up to ten seconds for one.
    pub async fn connect(&self, destination: &str) -> Result<Connection, EgressError> {
        Ok(Connection(self.open(&destination.parse()?, None).await?))
    }

    /// As [`connect`](Self::connect), to one of the host's addresses if that is given. Dropping
    /// the result before its end resets the connection.
    pub(crate) async fn open(
        &self,
        destination: &Destination,
        address: Option<IpAddr>,
    ) -> Result<Stream, EgressError> {
        let header = StreamHeader::Connect { destination: destination.to_string(), address };
        Ok(self.request(destination, &header).await?.0)
    }

    /// The addresses that the parent would dial.
    pub(crate) async fn look_up(
        &self,
        destination: &Destination,
    ) -> Result<Vec<IpAddr>, EgressError> {
        let header = StreamHeader::LookUp { destination: destination.to_string() };
        Ok(self.request(destination, &header).await?.1)
    }

    /// Waits until a proxy has linked for the first time, however late that is.
    pub(crate) async fn first_link(&self) {
        self.0.links.first_link().await;
    }

    pub(crate) fn rules(&self) -> &vestibule_manifest::Egress {
        &self.0.rules
    }

    /// Takes a link whose parent has said that it serves egress.
    pub(crate) fn add_link(&self, link: Link) {
        self.0.links.add(link);
    }

    pub(crate) async fn request(
        &self,
        destination: &Destination,
        header: &StreamHeader,
    ) -> Result<(Stream, Vec<IpAddr>), EgressError> {
        let decision = self.rules().decide(destination);
        if !decision.is_allowed() {
            return Err(EgressError::Denied(destination.clone(), decision));
        }
        let reason = match self.ask(header).await {
            Ok((Answer::Addresses(addresses), stream)) => return Ok((stream, addresses)),
            Ok((Answer::Denied(reason), _)) => {
                return Err(EgressError::Refused(destination.clone(), reason));
            }
            Ok((Answer::Failed(reason), _)) | Err(reason) => reason,
            Ok(_) => "the parent answered another question".to_owned(),
        };
        Err(EgressError::Unreachable(destination.clone(), reason))
    }

    /// The caller has checked the rules.
    pub(crate) async fn ask(&self, header: &StreamHeader) -> Result<(Answer, Stream), String> {
        let exchange = async {
            let mut stream = self.0.links.open(&header.encode()).await?;
            std::io::Result::Ok((Answer::read(&mut stream).await?, stream))
        };
        let answered = timeout(TIME_LIMIT, exchange).await;
        let answered = answered.map_err(|_| format!("the parent gave no answer in {TIME_LIMIT:?}"));
        answered?.map_err(|error| error.to_string())
    }
}

/// Where a URL leads. Without a port, `https` and `wss` mean 443, and all else 80.
pub(crate) fn destination_of(uri: &Uri) -> Result<Destination, InvalidDestination> {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let host = uri.host().unwrap_or_default();
    // `Uri::port` would read a port that is out of range as no port at all.
    match authority.rsplit('@').next().unwrap_or_default() {
        with_port if with_port.strip_suffix(':').unwrap_or(with_port) != host => with_port.parse(),
        _ if matches!(uri.scheme_str(), Some("https" | "wss")) => Destination::new(host, 443),
        _ => Destination::new(host, 80),
    }
}

impl tower_service::Service<Uri> for Egress {
    type Response = TokioIo<Connection>;
    type Error = EgressError;
    type Future = BoxFuture<Result<Self::Response, EgressError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), EgressError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let egress = self.clone();
        Box::pin(async move {
            Ok(TokioIo::new(Connection(egress.open(&destination_of(&uri)?, None).await?)))
        })
    }
}

impl fmt::Debug for Egress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Egress").field(self.rules()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_leads_to_its_own_host_and_port() {
        let lead = |url: &str| Some(destination_of(&url.parse().unwrap()).ok()?.to_string());
        assert_eq!(lead("https://A.test/x").unwrap(), "a.test:443");
        assert_eq!(lead("http://b.test:1@[::1]").unwrap(), "[::1]:80");
        assert_eq!(lead("http://a.test:/").unwrap(), "a.test:80");
        assert_eq!(lead("http://a.test:81").unwrap(), "a.test:81");
        assert_eq!([lead("http://a.test:65616"), lead("/path")], [None, None]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_waits_ten_seconds_for_a_proxy() {
        let text = "{version: v1, name: a, egress: {allow: [a.test]}}";
        let egress = Egress::new(crate::Manifest::parse(text, "test").unwrap().egress().clone());
        let start = tokio::time::Instant::now();
        let error = egress.connect("a.test:443").await.unwrap_err().to_string();
        assert!(error.contains("no vestibule-proxy is linked"), "{error}");
        assert_eq!(start.elapsed(), Duration::from_secs(10));
    }
}
