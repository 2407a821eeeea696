//! Serving clients: from the listeners, through links, TLS and HTTP, to the app.

mod client;
mod connection;
mod control;
mod drain;
mod health;
mod hooks;
mod http_connection;
mod links;
mod listeners;
mod open_links;
mod passthrough;
mod ports;
mod program_address;
mod request;
mod services;
mod session;
mod state;
mod stream;
mod tls;
mod worker_metrics;

use std::fmt;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use vestibule_transport::link::Budget;
use vestibule_transport::{Address, Serving, Workers, lock};

pub use self::client::{Client, ClientCertificate};
use self::connection::Worker;
use self::health::Phase;
pub(crate) use self::health::{Health, Hold, Reason};
pub(crate) use self::hooks::Hooks;
#[cfg(feature = "__supervisor")]
pub use self::http_connection::{ConnectionId, HttpConnection};
use self::listeners::ClientListener;
pub use self::listeners::Entrance;
pub(crate) use self::listeners::Listeners;
pub(crate) use self::ports::Ports;
pub use self::program_address::ProgramAddress;
pub(crate) use self::services::Services;
pub(crate) use self::state::State;
pub use self::stream::Stream;
use crate::{App, Error, failure};

/// The windows of the parent's streams may grow into an eighth of the memory, up to this. It is used
/// only while the app is behind.
const LARGEST_BUDGET: usize = 128 * 1024 * 1024;

/// A runtime that is serving.
///
/// Dropping it cuts its connections. That does not hold up an async caller: a thread first gives
/// the parent up to three seconds to take the last logs, and the process waits for it as it exits.
#[must_use = "dropping a server stops it"]
pub struct Server {
    state: Arc<State>,
    entrances: Vec<(Entrance, Address)>,
    /// The listeners that a drain closes.
    listeners: Vec<Serving>,
    /// `None` once it is stopping.
    threads: Option<Workers>,
}

/// A server that takes links, for egress and logs, and has no app yet.
pub(crate) struct Starting<A> {
    server: Server,
    workers: Arc<[Arc<Worker<A>>]>,
    clients: Vec<ClientListener>,
}

impl<A: App> Starting<A> {
    pub(crate) fn new(state: State, threads: Workers, bound: Listeners) -> Result<Self, Error> {
        let state = Arc::new(state);
        state.enforce_limits(&threads).map_err(Error::cannot("start the memory guard"))?;
        let memory = state.limiter.budget.total().and_then(|total| usize::try_from(total).ok());
        let budget = Budget::new(LARGEST_BUDGET.min(memory.unwrap_or(usize::MAX) / 8));
        let worker = |index| Arc::new(Worker::new(state.clone(), index, budget.clone()));
        let workers: Arc<[_]> = (0..threads.handles().len()).map(worker).collect();

        let entrances = bound.entrances();
        let links = links::accept(&threads, bound.links, workers.clone());
        let links = links.map_err(Error::cannot("accept links"))?;
        // The last requests may need a new link to call out on, and a supervised program may end
        // before the first link has come for its status. In those cases a drain leaves it open.
        let is_needed = state.is_supervisor || !state.egress.rules().is_closed();
        let listeners = if is_needed { Vec::new() } else { vec![links] };
        let server = Server { state, entrances, listeners, threads: Some(threads) };
        Ok(Self { server, workers, clients: bound.clients })
    }

    pub(crate) fn threads(&self) -> &Workers {
        self.server.threads()
    }

    pub(crate) fn serve(self, app: A, services: Services) -> Result<Server, Error> {
        let Self { mut server, workers, clients } = self;
        let services = services.check(&server.state.ports, server.state.forwards_metrics);
        let services = services.inspect_err(failure::report_error)?;
        server.state.services.get_or_init(|| services);
        workers.iter().for_each(|worker| *lock(&worker.app) = Some(app.clone()));
        for ClientListener { listener, port, has_proxy_header } in clients {
            let workers = workers.clone();
            let serving = server.threads().serve(listener, move |index, socket| {
                workers[index].clone().serve_socket(socket, port, has_proxy_header)
            });
            server.listeners.push(serving.map_err(Error::cannot("accept clients"))?);
        }
        server.state.health.advance(Phase::Serving);
        failure::mark_serving();
        Ok(server)
    }
}

impl Server {
    /// Where the runtime listens.
    pub fn entrances(&self) -> &[(Entrance, Address)] {
        &self.entrances
    }

    /// Serves until SIGTERM, SIGINT or the parent's request, and then [drains](Self::drain).
    /// A signal during the drain ends it. The signals are caught from this call on.
    pub fn run(mut self) -> impl Future<Output = Result<(), Error>> {
        let signals = {
            let _worker = self.threads().handles()[0].enter();
            signal(SignalKind::terminate())
                .and_then(|terminate| Ok((terminate, signal(SignalKind::interrupt())?)))
        };
        async move {
            let (mut terminate, mut interrupt) = signals.map_err(Error::cannot("catch signals"))?;
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = self.drain_requested() => {}
            }
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = self.drain_clients() => {}
            }
            self.stop().await;
            Ok(())
        }
    }

    /// Fails readiness, takes no new client, asks the open ones to leave, and waits for them for
    /// up to [`Limits::drain_timeout`](crate::Limits::drain_timeout). Then the runtime stops.
    pub async fn drain(mut self) {
        self.drain_clients().await;
        self.stop().await;
    }

    pub(crate) fn threads(&self) -> &Workers {
        self.threads.as_ref().expect("only stopping takes them")
    }

    pub(crate) async fn drain_requested(&self) {
        self.state.health.reached(Phase::Draining).await;
    }

    pub(crate) async fn drain_clients(&mut self) {
        drain::clients(&self.state, &mut self.listeners).await;
    }

    pub(crate) async fn stop(mut self) {
        if let Some(threads) = self.threads.take() {
            let _ = drain::stop(self.state.clone(), threads).await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(threads) = self.threads.take() {
            failure::report_unserved();
            drop(drain::stop(self.state.clone(), threads));
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("entrances", &self.entrances).finish_non_exhaustive()
    }
}
