//! Starting a runtime: first its sockets, then the NSM and the settings, the extensions and the keys,
//! then the links and the secrets, and last the app.

#[cfg(feature = "kms")]
use std::collections::BTreeMap;
use std::{fmt, io};

use vestibule_attest::nsm::Nsm;
use vestibule_attest::server::Endpoint;
use vestibule_manifest::{Settings, Supplied};
use vestibule_transport::Workers;

use crate::config::Config;
use crate::ext::{self, Extensions, Handle};
use crate::platform::{Identity, measure};
use crate::server::{Health, Listeners, Ports, Services, Starting, State};
use crate::{App, Attester, Egress, Error, Server, Stream, early_link, failure, logs};

/// A runtime that has booted and has yet to be given its app.
/// [`Builder::boot`](crate::Builder::boot) makes one.
///
/// It has entropy and the right time, and its egress works. It tells the parent that it is not ready.
#[must_use = "dropping a runtime stops it"]
pub struct Runtime<A> {
    server: Starting<A>,
    egress: Egress,
    extensions: Extensions,
    services: Services,
    attester: Attester,
    settings: Settings,
    #[cfg(feature = "kms")]
    secrets: BTreeMap<String, crate::kms::Secret>,
}

impl<A: App> Runtime<A> {
    pub(crate) fn boot(config: &Config, services: Services) -> Result<Self, Error> {
        #[cfg_attr(not(feature = "kms"), expect(unused_mut))]
        let mut runtime = Self::link(config, services).inspect_err(failure::report_error)?;
        #[cfg(feature = "kms")]
        runtime.open_secrets().inspect_err(failure::report_error)?;
        Ok(runtime)
    }

    /// Goes as far as taking links.
    fn link(config: &Config, services: Services) -> Result<Self, Error> {
        let Config { manifest, platform, .. } = config;
        ext::check_features(manifest)?;
        let ports = Ports::plan(config)?;
        platform.prepare()?;
        // Binding comes first, or a second enclave on this CID would replace the simulator's policy.
        let listeners = Listeners::bind(config)?;

        let program = config.supervised.iter().flat_map(|supervised| &supervised.measured);
        let mut nsm = match platform.simulation() {
            Some(dir) => Nsm::simulate(dir, &measure(manifest.source(), program)?)?,
            None => Nsm::open()?,
        };
        let mut supplied = Vec::new();
        let mut settings = Settings::default();
        if manifest.has_settings() {
            tracing::info!("waiting for the settings from the proxy");
            supplied = (listeners.links.try_clone())
                .and_then(early_link::receive_settings)
                .map_err(Error::cannot("receive the settings"))?;
            settings = Supplied::decode(&supplied)?.check(manifest)?;
            nsm.lock_settings(&settings.measured())?;
        }
        let identity = manifest.sync().map(|_| Identity::read(&mut nsm, platform.simulation()));
        let identity = identity.transpose()?;
        let endpoint = Endpoint::start(nsm, config.claim.clone())?;

        let threads = Workers::start(config.workers).map_err(Error::Workers)?;
        let egress = Egress::new(manifest.egress().clone());
        let health = Health::new(ports.keys().cloned().collect(), config.readiness.clone());
        let (extensions, hooks) = ext::start(&Handle {
            manifest,
            identity: identity.as_ref(),
            endpoint: &endpoint,
            egress: &egress,
            health: &health,
            threads: &threads,
        })?;
        if hooks.create_keys.is_none() {
            ports.keys().try_for_each(|slot| slot.install(&slot.generate()?))?;
        }

        if manifest.forwards_logs() {
            logs::start_forwarding();
        }
        let workers = threads.handles().len();
        let attester = Attester(endpoint.clone());
        let mut state = State::new(config, ports, endpoint, egress.clone(), health, hooks, workers);
        state.settings = supplied;
        Ok(Self {
            server: Starting::new(state, threads, listeners)?,
            egress,
            extensions,
            services,
            attester,
            settings,
            #[cfg(feature = "kms")]
            secrets: BTreeMap::new(),
        })
    }

    #[cfg(feature = "kms")]
    fn open_secrets(&mut self) -> Result<(), Error> {
        let Some(kms) = self.kms() else { return Ok(()) };
        let open = crate::kms::open_secrets(kms, self.settings.clone());
        let (done, opened) = std::sync::mpsc::sync_channel(1);
        self.server.threads().handles()[0].spawn(async move { done.send(open.await) });
        self.secrets = opened.recv().map_err(io::Error::other)??;
        Ok(())
    }

    /// The value of one of the manifest's `settings`.
    ///
    /// ```no_run
    /// # fn example(runtime: enclave_runtime::Runtime<axum::Router>) -> Result<(), enclave_runtime::Error> {
    /// let database = runtime.setting("DATABASE_URL")?;
    /// # Ok(()) }
    /// ```
    pub fn setting(&self, name: &str) -> Result<&str, Error> {
        self.settings.get(name).ok_or_else(|| undeclared("settings", name))
    }

    /// The plaintext of one of the manifest's `secrets`.
    #[cfg(feature = "kms")]
    pub fn secret(&self, name: &str) -> Result<&crate::kms::Secret, Error> {
        self.secrets.get(name).ok_or_else(|| undeclared("secrets", name))
    }

    /// Makes documents for the app, and changes its claim.
    pub fn attester(&self) -> Attester {
        self.attester.clone()
    }

    /// Starts an HTTP proxy on loopback that leads to [`egress`](Self::egress), and returns its URL.
    /// It is for clients that take no connector, such as reqwest and the AWS SDK.
    ///
    /// ```no_run
    /// # fn example(runtime: enclave_runtime::Runtime<axum::Router>) -> Result<(), enclave_runtime::Error> {
    /// assert!(runtime.http_proxy()?.starts_with("http://127.0.0.1:"));
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "http-proxy")]
    pub fn http_proxy(&self) -> Result<String, Error> {
        let dialer = ext::http_proxy::Dialer::new(self.egress());
        let address = ext::http_proxy::serve(self.server.threads(), 0, dialer)?;
        Ok(address.to_string().replacen("tcp:", "http://", 1))
    }

    /// The connector for connections out of the enclave.
    pub fn egress(&self) -> Egress {
        self.egress.clone()
    }

    /// The KMS client, if the manifest has a `kms` or `kms_proxy` block.
    #[cfg(feature = "kms")]
    pub fn kms(&self) -> Option<crate::kms::Kms> {
        self.extensions.get().cloned()
    }

    /// The app's part of the fleet's state, if the manifest has a `sync` block.
    #[cfg(feature = "sync")]
    pub fn shared_state(&self) -> Option<crate::SharedState> {
        self.extensions.get().cloned()
    }

    /// As [`Builder::port`](crate::Builder::port), for a service that needs the booted runtime.
    pub fn port(mut self, port: u16, service: impl App) -> Self {
        self.services.add_http(port, service);
        self
    }

    /// As [`Builder::metrics`](crate::Builder::metrics), for metrics that need the booted runtime.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.services.set_metrics(render);
        self
    }

    /// As [`Builder::tcp`](crate::Builder::tcp), for a handler that needs the booted runtime.
    pub fn tcp<F: Future<Output = io::Result<()>> + Send + 'static>(
        mut self,
        port: u16,
        handler: impl Fn(Stream) -> F + Send + Sync + 'static,
    ) -> Self {
        self.services.add_tcp(port, handler);
        self
    }

    /// Serves `app` until SIGTERM, SIGINT or the parent's request, and then drains.
    pub async fn serve(self, app: A) -> Result<(), Error> {
        self.start(app)?.run().await
    }

    /// Starts serving `app` in the background.
    pub fn start(self, app: A) -> Result<Server, Error> {
        self.server.serve(app, self.services)
    }
}

fn undeclared(list: &'static str, name: &str) -> Error {
    let error = Error::Undeclared { list, name: name.to_owned() };
    failure::report_error(&error);
    error
}

impl<A> fmt::Debug for Runtime<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
