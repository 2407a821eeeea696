//! Starting a runtime: first its sockets, then the NSM, the extensions and the keys, then the
//! links, and last the app.

use std::{fmt, io};

use vestibule_attest::nsm::Nsm;
use vestibule_attest::server::Endpoint;
use vestibule_transport::Workers;

use crate::config::Config;
use crate::ext::{self, Extensions, Handle};
use crate::platform::{Identity, measure};
use crate::server::{Health, Listeners, Ports, Starting, State, TcpHandlers};
use crate::{App, Egress, Error, Server, Stream, logs};

/// A runtime that has booted and has yet to be given its app.
/// [`Builder::boot`](crate::Builder::boot) makes one.
///
/// It has entropy and the right time, and its egress works. It tells the parent that it is not ready.
#[must_use = "dropping a runtime stops it"]
pub struct Runtime<A> {
    server: Starting<A>,
    egress: Egress,
    extensions: Extensions,
    handlers: TcpHandlers,
}

impl<A: App> Runtime<A> {
    pub(crate) fn new(config: &Config, handlers: TcpHandlers) -> Result<Self, Error> {
        let Config { manifest, platform, .. } = config;
        ext::check_features(manifest)?;
        let ports = Ports::plan(config)?;
        // Binding comes first, or a second enclave on this CID would replace the simulator's policy.
        let listeners = Listeners::bind(config)?;

        let program = config.supervised.iter().flat_map(|supervised| &supervised.measured);
        let mut nsm = match platform.simulation() {
            Some(dir) => Nsm::simulate(dir, &measure(manifest.source(), program)?)?,
            None => Nsm::open()?,
        };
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
        let state = State::new(config, ports, endpoint, egress.clone(), health, hooks, workers);
        Ok(Self { server: Starting::new(state, threads, listeners)?, egress, extensions, handlers })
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

    /// As [`Builder::tcp`](crate::Builder::tcp), for a handler that needs the booted runtime.
    pub fn tcp<F: Future<Output = io::Result<()>> + Send + 'static>(
        mut self,
        port: u16,
        handler: impl Fn(Stream) -> F + Send + Sync + 'static,
    ) -> Self {
        self.handlers.insert(port, handler);
        self
    }

    /// Serves `app` until SIGTERM, SIGINT or the parent's request, and then drains.
    pub async fn serve(self, app: A) -> Result<(), Error> {
        self.start(app)?.run().await
    }

    /// Starts serving `app` in the background.
    pub fn start(self, app: A) -> Result<Server, Error> {
        self.server.serve(app, self.handlers)
    }
}

impl<A> fmt::Debug for Runtime<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
