//! Starting a runtime: the NSM first, then keys, then sockets, then links, and last the app.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Semaphore;
use vestibule_attest::nsm::{Measured, Nsm};
use vestibule_attest::server::Endpoint;
use vestibule_manifest::LINK_PORT;
use vestibule_transport::link::Budget;
use vestibule_transport::{ANY_CID, Address, Listener, Network, SIMULATED_CID, Workers, lab};

use crate::builder::{Builder, Platform};
use crate::connection::{Door, Worker};
use crate::state::{Phase, State, lock};
use crate::{App, Entrance, Error, Server, links, logs, tls, watch};

/// What the runtime may promise to the parent's streams. It is used only while the app is behind.
const BUDGET: usize = 256 * 1024 * 1024;

/// Enough for two proxies of 128 workers, one taking over from the other.
const MAX_LINKS: usize = 256;

/// A runtime that answers on its links, as not ready, and has yet to be given its app.
pub(crate) struct Starting<A> {
    server: Server,
    workers: Arc<[Arc<Worker<A>>]>,
    doors: Vec<(Door, Listener)>,
}

impl<A: App> Starting<A> {
    pub(crate) fn new(settings: &Builder) -> Result<Self, Error> {
        let plan = tls::plan(&settings.manifest, &settings.plain)?;
        let (network, default_cid) = open_network(settings)?;
        let vsock = |port: u16| Address::Vsock {
            cid: settings.cid.unwrap_or(default_cid),
            port: port.into(),
        };
        // Before the simulator starts, or a second enclave on this CID would replace the policy.
        let link_listener = network.listen(&vsock(LINK_PORT))?;
        let endpoint = Endpoint::start(open_nsm(settings)?, settings.claim.clone())?;
        let ports = tls::generate(&settings.manifest, plan)?;

        let mut entrances = vec![(Entrance::Link, link_listener.address().clone())];
        let mut doors = Vec::new();
        let raw = ports.keys().map(|&port| (Entrance::Raw(port), Some(port), vsock(port)));
        for (entrance, port, address) in
            raw.chain(settings.direct.map(|address| (Entrance::Direct, None, address.into())))
        {
            let listener = network.listen(&address)?;
            entrances.push((entrance, listener.address().clone()));
            doors.push((
                Door { port, expects_proxy_header: settings.raw_proxy_protocol && port.is_some() },
                listener,
            ));
        }

        if settings.manifest.forwards_logs() {
            logs::start_forwarding();
        }
        for block in settings.manifest.inactive_blocks() {
            tracing::warn!(
                "the manifest's `{block}` block is valid, but this version does not act on it"
            );
        }
        vestibule_transport::raise_descriptor_limit();
        let threads = Workers::start(settings.workers)?;
        let state = State::new(
            settings.limits,
            ports,
            endpoint,
            settings.readiness.clone(),
            threads.handles().len(),
        );
        let state = Arc::new(state);
        let workers = start_workers(&threads, &state)?;

        let (for_links, places) = (workers.clone(), Arc::new(Semaphore::new(MAX_LINKS)));
        let link_listener = threads.serve(link_listener, move |index, socket| {
            let (worker, place) = (for_links[index].clone(), places.clone().try_acquire_owned());
            async move {
                match place {
                    Ok(place) => links::serve(worker, socket, place).await,
                    Err(_) => _ = worker.state.refused.fetch_add(1, Relaxed),
                }
            }
        })?;
        Ok(Self {
            server: Server { state, entrances, listeners: vec![link_listener], threads },
            workers,
            doors,
        })
    }

    pub(crate) fn serve(self, app: &A) -> Result<Server, Error> {
        let Self { mut server, workers, doors } = self;
        for worker in workers.iter() {
            *lock(&worker.app) = Some(app.clone());
        }
        for (door, listener) in doors {
            let workers = workers.clone();
            let serve =
                move |index: usize, socket| workers[index].clone().serve_socket(socket, door);
            server.listeners.push(server.threads.serve(listener, serve)?);
        }
        server.state.advance(Phase::Serving);
        Ok(server)
    }
}

fn start_workers<A: App>(
    threads: &Workers,
    state: &Arc<State>,
) -> Result<Arc<[Arc<Worker<A>>]>, Error> {
    let guarded = Arc::downgrade(state);
    std::thread::Builder::new().name("memory".into()).spawn(move || watch::guard(&guarded))?;
    let budget = Budget::new(BUDGET);
    let workers = threads.handles().iter().enumerate().map(|(index, thread)| {
        let worker = Arc::new(Worker::new(state.clone(), index, budget.clone()));
        let swept = worker.clone();
        thread.spawn(async move { swept.own().connections.sweep(&swept.state).await });
        worker
    });
    Ok(workers.collect())
}

/// It opens no socket, and fails unless this is the platform that was asked for.
fn open_network(settings: &Builder) -> Result<(Network, u32), Error> {
    let (network, default_cid) = match &settings.platform {
        Platform::Nitro => {
            crate::prepare()?;
            (Network::real(), ANY_CID)
        }
        Platform::Simulated(dir) => (Network::simulated(dir), SIMULATED_CID),
        Platform::Lab(_) => {
            lab::require_guest()?;
            (Network::real(), ANY_CID)
        }
    };
    Ok((network.with_write_cap(settings.write_cap), default_cid))
}

fn open_nsm(settings: &Builder) -> Result<Nsm, Error> {
    Ok(match &settings.platform {
        Platform::Nitro => Nsm::open()?,
        Platform::Simulated(dir) | Platform::Lab(dir) => {
            Nsm::simulate(dir, &Measured::current_exe(settings.manifest.source())?)?
        }
    })
}
