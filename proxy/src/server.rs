//! The proxy's life cycle: start, take over, serve, drain.

use std::collections::BTreeSet;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use sd_notify::NotifyState;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use vestibule_transport::event_loop::Job;
use vestibule_transport::link::Budget;
use vestibule_transport::{Address, Listener};

use crate::descriptors::{Demand, Shares};
use crate::error::Error;
use crate::gateway::Workload;
use crate::handover::{Offer, Predecessor};
use crate::ingress::connection;
use crate::ingress::keyless::Keyless;
use crate::ingress::listeners::{self, Role};
use crate::inputs::Inputs;
use crate::link::{self, Discovery, LinkPool, Links};
use crate::options::Options;
use crate::owner::{Operator, Owner, until};
use crate::state::Proxy;
use crate::stats::Stats;
use crate::worker::Threads;
use crate::{admin, logging};

/// What the windows of the enclaves' streams may grow into. It is used only for slow clients.
const BUDGET: usize = 1024 * 1024 * 1024;

/// How long a successor may take to find a ready enclave.
const TAKEOVER_WAIT: Duration = Duration::from_secs(5);

pub(crate) fn run(args: &Options) -> Result<ExitCode, Error> {
    logging::start(args);
    run_for(args, Inputs::load(args, None)?, Operator::attach)
}

/// `attach` is called when the proxy is about to take clients.
pub(crate) fn run_for<O: Owner>(
    args: &Options,
    inputs: Inputs,
    attach: impl FnOnce(&Arc<Links>) -> io::Result<O>,
) -> Result<ExitCode, Error> {
    let limit = vestibule_transport::raise_descriptor_limit();
    let explain = |error| match error {
        Error::Workers(cause) | Error::NoRing(cause)
            if Errno::from_io_error(&cause) == Some(Errno::MFILE) =>
        {
            Error::WorkerDescriptors { limit }
        }
        error => error,
    };
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::Workers)
        .map_err(explain)?;
    let threads = Threads::start(args).map_err(explain)?;
    let outcome = runtime.block_on(serve(args, inputs, threads, limit, attach));
    // A reload may still be waiting for its file, and must not keep the process.
    runtime.shutdown_background();
    outcome
}

async fn serve<O: Owner>(
    args: &Options,
    Inputs { manifest, settings }: Inputs,
    threads: Threads,
    descriptor_limit: u64,
    attach: impl FnOnce(&Arc<Links>) -> io::Result<O>,
) -> Result<ExitCode, Error> {
    let keyless = Arc::new(Keyless::new(args, &manifest)?);
    let roles = listeners::plan(args, &manifest, &keyless)?;
    let workers = threads.workers();
    let shares =
        Demand::measure(args, &manifest, workers.len(), roles.len()).share(descriptor_limit)?;
    let Shares { connections, admin_connections, pipes, links } = shares;
    if connections < args.limits.max_connections as usize {
        tracing::info!(
            "the limit of {descriptor_limit} descriptors allows {connections} connections"
        );
    }
    tracing::debug!(admin_connections, pipes, links, "set descriptors aside");
    vestibule_transport::limit_pipes(pipes);
    let proxy = Arc::new(Proxy::new(args, &manifest, workers, shares)?);
    let links = Arc::new(Links {
        proxy: proxy.clone(),
        pools: proxy.workers.iter().map(|_| LinkPool::default()).collect(),
        default_workload: Arc::new(Workload::of(&manifest)),
        creates_keys: args.create_keys,
        settings,
        offer_handler: (!keyless.terminators.is_empty()).then(|| keyless.clone() as _),
        exit: watch::Sender::new(None),
    });
    let mut discovery = Discovery::new(args);
    let cids = watch::Sender::new(discovery.enclaves().await?);

    let handover_failed =
        |cause| Error::Handover { path: args.handover.clone().unwrap_or_default(), cause };
    let (predecessor, inherited) = match &args.handover {
        Some(path) => Predecessor::find(path).await.map_err(handover_failed)?.unzip(),
        None => (None, None),
    };
    let mut inherited = inherited.unwrap_or_default();
    let mut offered = Vec::new();
    let mut opened = Vec::new();
    for (role, address) in roles {
        let mut listener = listeners::open(&proxy.network, &address, &mut inherited)?;
        if args.handover.is_some() {
            offered.push((address.to_string(), listener.share().map_err(handover_failed)?));
        }
        opened.push((role, listener));
    }
    drop(inherited);

    let budget = Budget::new(BUDGET);
    for (index, worker) in proxy.workers.iter().enumerate() {
        worker.runtime.spawn(link::maintain(
            links.clone(),
            index,
            budget.clone(),
            cids.subscribe(),
        ));
    }
    if predecessor.is_some() {
        let ready = until(|| links.check_ready().is_ok());
        timeout(TAKEOVER_WAIT, ready).await.map_err(|_| Error::NotReadyToTakeOver)?;
    }

    let mut owner = attach(&links).map_err(Error::Signals)?;
    let offer = args.handover.as_ref().map(|path| Offer::new(path, offered));
    let offer = offer.transpose().map_err(handover_failed)?;
    let mut running = Running::start(&links, opened).await.map_err(Error::Workers)?;
    if let Some(predecessor) = predecessor {
        predecessor.confirm().await;
    }
    owner.announce(&running.addresses).map_err(Error::Output)?;

    let mut exit = links.exit.subscribe();
    let has_successor = tokio::select! {
        _ = exit.wait_for(Option::is_some), if args.exit_with_program => false,
        never = keyless.certificates.follow() => match never {},
        () = owner.stop_requested() => false,
        () = taken(offer.as_ref()) => true,
        never = discovery.follow(&cids) => match never {},
    };
    let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    if has_successor {
        owner.replaced();
    }
    // With no successor the admin port stays, to say that we are draining, until one comes for it.
    let admin_address = args.admin.filter(|_| !has_successor).map(Address::from);
    let offer = offer.and_then(|offer| offer.only(&admin_address?.to_string()));
    let admin = running.admin.take();
    let release_admin = async {
        if !has_successor {
            taken(offer.as_ref()).await;
        }
        drop(offer);
        if let Some(admin) = admin {
            admin.abort();
            let _ = admin.await;
        }
        std::future::pending().await
    };
    tokio::select! {
        () = running.drain(&links, has_successor, &cids) => {}
        () = owner.stop_requested() => {}
        () = release_admin => {}
    }
    discovery.finish().await;
    let exit = exit.borrow().filter(|_| args.exit_with_program);
    Ok(exit.map_or(ExitCode::SUCCESS, |exit| exit.code().into()))
}

async fn taken(offer: Option<&Offer>) {
    match offer {
        Some(offer) => offer.taken().await,
        None => std::future::pending().await,
    }
}

#[derive(Default)]
struct Running {
    clients: Vec<Job<io::Error>>,
    admin: Option<JoinHandle<()>>,
    /// A `ROLE ADDRESS` line for each listener.
    addresses: String,
}

impl Running {
    async fn start(links: &Arc<Links>, listeners: Vec<(Role, Listener)>) -> io::Result<Self> {
        let first_loop = &links.proxy.workers[0].event_loop;
        let mut running = Self::default();
        for (role, listener) in listeners {
            running.addresses += &format!("{role} {}\n", listener.address());
            let links = links.clone();
            match role {
                Role::Clients(route) => {
                    running
                        .clients
                        .push(first_loop.listen(listener, connection::acceptor(links, route)));
                }
                Role::Admin => {
                    running.admin = Some(tokio::spawn(admin::serve(listener.register()?, links)));
                }
            }
        }
        first_loop.turn().await;
        running.clients.iter_mut().find_map(Job::try_result).map_or(Ok(running), Err)
    }

    async fn drain(self, links: &Links, has_successor: bool, cids: &watch::Sender<BTreeSet<u32>>) {
        let Links { proxy, pools, .. } = links;
        tracing::info!(connections = proxy.open_connections(), has_successor, "draining");
        if !has_successor {
            proxy.is_draining.store(true, Relaxed);
            sleep(proxy.limits.drain_delay.unwrap_or_default()).await;
        }
        drop(self.clients);
        let finish = async {
            proxy.workers[0].event_loop.turn().await;
            // The clients that were accepted last still need their streams.
            until(|| !proxy.stats.iter().any(Stats::is_connecting)).await;
            // Retiring the links makes the enclaves ask our HTTP clients to leave.
            if has_successor || !proxy.has_egress {
                cids.send_replace(BTreeSet::new());
            } else {
                // New links then open, on which the last requests can still call out.
                pools.iter().for_each(LinkPool::retire_all);
            }
            until(|| {
                proxy.open_connections() + proxy.open_egress() == 0
                    && pools.iter().all(LinkPool::is_flushed)
            })
            .await;
        };
        if timeout(proxy.limits.drain_timeout, finish).await.is_err() {
            tracing::warn!(connections = proxy.open_connections(), "the drain's time is up");
        }
    }
}
