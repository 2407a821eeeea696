//! Describing a runtime.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use vestibule_manifest::Manifest;
use vestibule_transport::WriteCap;

use crate::boxed::BoxError;
use crate::config::Config;
use crate::platform::Platform;
use crate::server::Services;
use crate::{App, Error, Limits, Readiness, Runtime, Server, Stream, failure};

/// Describes a runtime, and starts it. [`builder`](crate::builder()) makes one.
///
/// ```no_run
/// use enclave_runtime::Manifest;
///
/// # async fn example(app: axum::Router) -> Result<(), enclave_runtime::Error> {
/// enclave_runtime::builder()
///     .manifest(Manifest::load("/etc/enclaver/enclaver.yaml")?)
///     .serve(app)
///     .await
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder(pub(crate) Config, pub(crate) Services);

impl Builder {
    /// Serves the manifest's ingress ports, in place of port 8443 alone.
    pub fn manifest(self, manifest: Manifest) -> Self {
        Self(Config { manifest, ..self.0 }, self.1).watched()
    }

    /// Runs without Nitro: Unix sockets in `dir` stand in for VSOCK, and a simulator signs the
    /// documents. `dir/policy.yaml` verifies them, with `--allow-simulated`. Starting fails where
    /// `/dev/nsm` exists.
    pub fn simulate(self, dir: impl Into<PathBuf>) -> Self {
        Self(Config { platform: Platform::Simulated(dir.into()), ..self.0 }, self.1).watched()
    }

    /// Simulates if the variable `VESTIBULE_SIMULATE` names a folder, so that one binary serves
    /// both a laptop and an enclave.
    pub fn simulate_from_env(self) -> Self {
        match Platform::from_env() {
            Some(platform) => Self(Config { platform, ..self.0 }, self.1).watched(),
            None => self,
        }
    }

    /// Pairs real VSOCK with the simulated NSM. Starting fails outside the project's QEMU guests.
    #[doc(hidden)]
    pub fn lab(self, dir: impl Into<PathBuf>) -> Self {
        Self(Config { platform: Platform::Lab(dir.into()), ..self.0 }, self.1).watched()
    }

    /// The CID to listen on. By default that is any, or 16 in simulation.
    pub fn cid(self, cid: u32) -> Self {
        Self(Config { cid: Some(cid), ..self.0 }, self.1).watched()
    }

    /// Serves one ingress port as plain HTTP, which the parent can read and change. Unless the port
    /// has [a service of its own](Self::port), that is the whole app.
    pub fn plain(mut self, port: u16) -> Self {
        self.0.plain.push(port);
        self
    }

    /// Serves `service`, and nothing of the app, on one HTTP ingress.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    ///
    /// let status = Router::new().route("/status", get(async || "fine"));
    /// let builder = enclave_runtime::builder().plain(9100).port(9100, status);
    /// ```
    pub fn port(mut self, port: u16, service: impl App) -> Self {
        self.1.add_http(port, service);
        self
    }

    /// Has `render` write the app's metrics in Prometheus's text format, whenever the proxy's
    /// `/metrics/app` is read. It is called only if the manifest has `metrics: {forward: true}`.
    ///
    /// ```
    /// let builder = enclave_runtime::builder().metrics(|| "signatures_total 7\n".to_owned());
    /// ```
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.1.set_metrics(render);
        self
    }

    /// Serves a port that has `protocol: tcp`. `handler` is called on a worker for each client that
    /// has had its document. If it returns an error, that client is reset.
    ///
    /// ```
    /// use tokio::io::AsyncWriteExt;
    ///
    /// let builder = enclave_runtime::builder().tcp(7000, async |mut stream| {
    ///     stream.write_all(b"220 ready\r\n").await?;
    ///     let (mut reader, mut writer) = tokio::io::split(stream);
    ///     tokio::io::copy(&mut reader, &mut writer).await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn tcp<F: Future<Output = io::Result<()>> + Send + 'static>(
        mut self,
        port: u16,
        handler: impl Fn(Stream) -> F + Send + Sync + 'static,
    ) -> Self {
        self.1.add_tcp(port, handler);
        self
    }

    /// Also serves the app as plain HTTP on TCP: the baseline that the other paths are measured by.
    pub fn direct(self, address: SocketAddr) -> Self {
        Self(Config { direct: Some(address), ..self.0 }, self.1)
    }

    /// The number of worker threads. By default there is one for each core.
    pub fn workers(self, workers: NonZeroUsize) -> Self {
        Self(Config { workers: Some(workers), ..self.0 }, self.1)
    }

    /// The most that one system call writes toward VSOCK.
    pub fn write_cap(self, write_cap: WriteCap) -> Self {
        Self(Config { write_cap, ..self.0 }, self.1)
    }

    /// Puts the app's own claim, such as the hash of a key, into every document. For one that is
    /// known only after the boot, use [`Attester::set_claim`](crate::Attester::set_claim).
    pub fn claim(self, claim: impl Into<Vec<u8>>) -> Self {
        Self(Config { claim: Some(claim.into()), ..self.0 }, self.1)
    }

    /// Replaces the default limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self(Config { limits, ..self.0 }, self.1)
    }

    /// Lets the app say when it is ready. By default it is as soon as it is served.
    pub fn readiness(self, readiness: Readiness) -> Self {
        Self(Config { readiness, ..self.0 }, self.1)
    }

    /// Whether raw VSOCK connections begin with a PROXY header, as `--send-proxy` makes them do.
    pub fn raw_proxy_protocol(self, raw_proxy_protocol: bool) -> Self {
        Self(Config { raw_proxy_protocol, ..self.0 }, self.1)
    }

    /// Serves `app` until SIGTERM, SIGINT or the parent's request, and then drains.
    pub async fn serve(self, app: impl App) -> Result<(), Error> {
        self.start(app)?.run().await
    }

    /// As [`serve`](Self::serve), but the runtime starts before `make_app` runs.
    ///
    /// So the enclave has entropy and the right time while the app sets itself up, and the app's
    /// start-up logs, error or panic can reach the parent.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), enclave_runtime::Error> {
    /// let make_app = async {
    ///     let page = std::fs::read_to_string("/srv/index.html")?;
    ///     std::io::Result::Ok(axum::Router::new().fallback(async || page))
    /// };
    /// enclave_runtime::builder().serve_with(make_app).await
    /// # }
    /// ```
    pub async fn serve_with<A: App, E: Into<BoxError>>(
        self,
        make_app: impl Future<Output = Result<A, E>>,
    ) -> Result<(), Error> {
        let runtime = self.boot()?;
        let app = make_app.await.map_err(|error| Error::App(error.into()));
        let app =
            app.inspect_err(|error| failure::report_app_failure("the app has failed", error))?;
        runtime.serve(app).await
    }

    /// Starts serving `app` in the background. It needs no tokio runtime of the caller's.
    pub fn start(self, app: impl App) -> Result<Server, Error> {
        self.boot()?.start(app)
    }

    /// Starts all but the app, which can then be made with the runtime's
    /// [egress](Runtime::egress), [settings](Runtime::setting), secrets from KMS or the fleet's
    /// state. If the manifest declares settings or secrets, it blocks until it has them.
    pub fn boot<A: App>(self) -> Result<Runtime<A>, Error> {
        let Self(config, services) = self.watched();
        Runtime::boot(&config, services)
    }

    /// Has a failure from here on reach the parent, by what is known so far.
    fn watched(self) -> Self {
        failure::watch(&self.0);
        self
    }
}
