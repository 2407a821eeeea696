//! Tests a service as its clients will meet it: in a simulated enclave, behind the real proxy, over
//! attested TLS. All three run in the test's own process, on free ports, and need no root.
//!
//! ```
//! use axum::{Router, routing::get};
//! use vestibule_test::TestEnclave;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), vestibule_test::Error> {
//! let enclave = TestEnclave::serve(Router::new().route("/", get(async || "hello"))).await?;
//! assert_eq!(enclave.get("/").await?.body(), "hello");
//! # Ok(()) }
//! ```
//!
//! The service shares the test's network. `vestibule-proxy run` keeps it from that.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use enclave_runtime::{App, Builder, Manifest, Server};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tempfile::TempDir;
pub use vestibule_attest as attest;
use vestibule_attest::client::{Connector, Identity};
use vestibule_attest::{Policy, danger};
use vestibule_proxy::InProcess;

/// Why a test's enclave did not start, or gave no reply.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

const READY_TIME: Duration = Duration::from_secs(60);

/// A service that is running and ready. Dropping it stops the service and its proxy.
#[derive(Debug)]
pub struct TestEnclave {
    _server: Server,
    proxy: InProcess,
    _dir: TempDir,
    first_port: u16,
    policy: Policy,
    identity: Option<Identity>,
}

impl TestEnclave {
    /// Serves `app` with the default manifest.
    pub async fn serve(app: impl App) -> Result<Self, Error> {
        Self::start(Manifest::default(), "", async |builder| builder.start(app)).await
    }

    /// Has `start` bring the service up, from a builder that has the manifest and the simulation.
    /// `settings` is the text of a `.env` file.
    ///
    /// ```
    /// use axum::Router;
    /// use enclave_runtime::Manifest;
    /// use vestibule_test::TestEnclave;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), vestibule_test::Error> {
    /// let text = "{version: v1, name: a, ingress: [listen_port: 443], settings: [GREETING]}";
    /// let enclave = TestEnclave::start(Manifest::parse(text, "test")?, "GREETING=hi", async |builder| {
    ///     let runtime = builder.boot()?;
    ///     let greeting = runtime.setting("GREETING")?.to_owned();
    ///     runtime.start(Router::new().fallback(async || greeting))
    /// });
    /// assert_eq!(enclave.await?.get("/").await?.body(), "hi");
    /// # Ok(()) }
    /// ```
    pub async fn start<E: Into<Error>>(
        manifest: Manifest,
        settings: &str,
        start: impl AsyncFnOnce(Builder) -> Result<Server, E>,
    ) -> Result<Self, Error> {
        let dir = tempfile::tempdir()?;
        let mut flags: Vec<OsString> = vec!["--simulate".into(), dir.path().into()];
        for (name, contents) in [("manifest", manifest.source()), ("settings", settings.as_bytes())]
        {
            fs::write(dir.path().join(name), contents)?;
            flags.extend([format!("--{name}").into(), dir.path().join(name).into()]);
        }
        // A test that stands at a breakpoint must not lose its links.
        let fixed = ["--workers=1", "--admin=127.0.0.1:0", "--link-timeout=1h"];
        flags.extend(fixed.map(OsString::from));
        let ports = manifest.public_ports();
        flags.extend(ports.iter().map(|port| format!("--publish=0:{port}").into()));
        flags.extend(manifest.sync().map(|_| "--create-keys".into()));
        let first_port = *ports.first().ok_or("the manifest has no ingress")?;
        let proxy = InProcess::start(flags)?;

        let builder = enclave_runtime::builder().manifest(manifest).simulate(dir.path());
        let server = start(builder).await.map_err(Into::into)?;
        let ready = tokio::time::timeout(READY_TIME, proxy.ready()).await;
        ready.map_err(|_| format!("the service was not ready within {READY_TIME:?}"))?;
        let policy = danger::policy_from_file(dir.path().join("policy.yaml"))?;
        Ok(Self { _server: server, proxy, _dir: dir, first_port, policy, identity: None })
    }

    /// Presents a client certificate from now on.
    #[must_use]
    pub fn with_identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Makes an attested GET to the manifest's first ingress.
    pub async fn get(&self, path: &str) -> Result<Response<Bytes>, Error> {
        self.send(self.first_port, Request::get(path).body("")?).await
    }

    /// Makes an attested request to an ingress. Of its URI, only the path and the query count.
    pub async fn send(
        &self,
        ingress: u16,
        mut request: Request<impl Into<Bytes>>,
    ) -> Result<Response<Bytes>, Error> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = Uri::try_from(format!("https://{}{path}", self.address(ingress)?))?;
        let client = Client::builder(TokioExecutor::new()).build(self.connector(ingress));
        let response = client.request(request.map(|body| Full::new(body.into()))).await?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    /// A connector that accepts this enclave's `ingress` alone, for tonic or another protocol.
    pub fn connector(&self, ingress: u16) -> Connector {
        let connector = Connector::new(self.policy.clone()).with_ingress(ingress);
        self.identity.iter().cloned().fold(connector, Connector::with_identity)
    }

    /// Where the proxy takes the clients of an ingress.
    pub fn address(&self, ingress: u16) -> Result<SocketAddr, Error> {
        let address = self.proxy.address(&format!("ingress:{ingress}"));
        Ok(address.ok_or(format!("the manifest has no port {ingress}"))?)
    }

    /// Where the proxy serves `/readyz`, `/metrics` and `/metrics/app`.
    pub fn admin_address(&self) -> SocketAddr {
        self.proxy.address("admin").expect("the proxy has --admin")
    }

    /// The policy that accepts this enclave, under its simulator's root.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }
}
