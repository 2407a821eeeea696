//! Starting a runtime: the NSM first, then keys, then sockets, then links, and last the app.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Semaphore;
use vestibule_manifest::LINK_PORT;
use vestibule_transport::link::Budget;
use vestibule_transport::{Address, Listener, Workers};

use crate::connection::{Door, Worker};
use crate::parts::{self, Parts};
use crate::state::{Phase, State, lock};
use crate::{App, Builder, Egress, Entrance, Error, Server, links, logs, platform, ports, watch};

/// What the runtime may promise to the parent's streams. It is used only while the app is behind.
const BUDGET: usize = 256 * 1024 * 1024;

/// Enough for two proxies of 128 workers, one taking over from the other.
const MAX_LINKS: usize = 256;

/// A runtime that has booted and has yet to be given its app. [`Builder::boot`] makes one.
///
/// It has entropy and the right time, and its egress works. It tells the parent that it is not ready.
#[must_use = "dropping a runtime stops it"]
pub struct Runtime<A> {
    pub(crate) server: Server,
    workers: Arc<[Arc<Worker<A>>]>,
    doors: Vec<(Door, Listener)>,
}

impl<A: App> Runtime<A> {
    pub(crate) fn new(settings: &Builder) -> Result<Self, Error> {
        parts::check(&settings.manifest)?;
        let ports = ports::plan(settings)?;
        let (network, default_cid) = platform::open_network(settings)?;
        let vsock = |port: u16| Address::Vsock {
            cid: settings.cid.unwrap_or(default_cid),
            port: port.into(),
        };
        // Before the simulator starts, or a second enclave on this CID would replace the policy.
        let link_listener = network.listen(&vsock(LINK_PORT))?;
        let egress = Egress::new(settings.manifest.egress().clone());
        let (parts, endpoint) = Parts::new(settings, platform::open_nsm(settings)?, &egress)?;
        if !parts.awaits_state() {
            for slot in ports.values().filter_map(|port| port.key()) {
                slot.install(&slot.generate()?)?;
            }
        }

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
        vestibule_transport::raise_descriptor_limit();
        let threads = Workers::start(settings.workers)?;
        let state = State::new(settings, ports, endpoint, egress, parts, threads.handles().len());
        let state = Arc::new(state);
        Parts::start(&state, &settings.manifest, &threads)?;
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
        let listeners = match state.egress.rules().is_closed() && settings.supervised.is_none() {
            true => vec![link_listener],
            // A drain leaves it open, since the last requests may need a link to call out on, and
            // a program may end before the first link has come for its status.
            false => Vec::new(),
        };
        Ok(Self { server: Server { state, entrances, listeners, threads }, workers, doors })
    }

    /// The way out of the enclave.
    pub fn egress(&self) -> Egress {
        self.server.state.egress.clone()
    }

    /// The KMS client, if the manifest has a `kms` or `kms_proxy` block.
    #[cfg(feature = "kms")]
    pub fn kms(&self) -> Option<crate::kms::Kms> {
        self.server.state.parts.kms.clone()
    }

    /// The app's part of the fleet's state, if the manifest has a `sync` block.
    #[cfg(feature = "sync")]
    pub fn shared_state(&self) -> Option<crate::SharedState> {
        self.server.state.parts.fleet.as_ref()?.shared_state()
    }

    /// Serves `app` until SIGTERM, SIGINT or the parent's request, and then drains.
    pub async fn serve(self, app: A) -> Result<(), Error> {
        self.start(app)?.run().await
    }

    /// Starts serving `app` in the background.
    pub fn start(self, app: A) -> Result<Server, Error> {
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

impl<A> fmt::Debug for Runtime<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.server).finish()
    }
}
