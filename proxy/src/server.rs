//! Puts the proxy together from its arguments, and runs it until it is told to stop.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use vestibule_manifest::{LINK_PORT, Manifest};
use vestibule_transport::link::{Budget, Config};
use vestibule_transport::{Address, Listener, Network, SIMULATED_CID, Workers};

use crate::cli::Serve;
use crate::error::Error;
use crate::links::Links;
use crate::metrics::Metrics;
use crate::{admin, forward, ingress};

/// What the proxy may promise to its enclaves' streams. It is used only for slow clients.
const BUDGET: usize = 1024 * 1024 * 1024;

/// What one worker's tasks share. No other worker touches it, except to read metrics.
#[derive(Debug, Default)]
pub(crate) struct Worker {
    pub(crate) links: Links,
    pub(crate) metrics: Metrics,
}

enum Job {
    Ingress(u16),
    Forward(Address),
    Admin,
}

pub(crate) fn run(args: &Serve) -> Result<(), Error> {
    let _ = tracing_subscriber::fmt()
        .with_max_level(args.log_level)
        .with_target(false)
        .with_writer(io::stderr)
        .try_init();
    vestibule_transport::raise_descriptor_limit();

    let network = args.simulate.as_ref().map_or_else(Network::real, Network::simulated);
    let network = network.with_write_cap(args.write_cap);
    let cids = enclaves(args)?;
    let listeners =
        jobs(args)?.into_iter().map(|(job, address)| Ok((job, network.listen(&address)?)));
    let listeners = listeners.collect::<Result<Vec<_>, Error>>()?;

    let threads = Workers::start(args.workers)?;
    let workers: Arc<[Arc<Worker>]> = threads.handles().iter().map(|_| Arc::default()).collect();
    let budget = Budget::new(BUDGET);
    for (thread, worker) in threads.handles().iter().zip(workers.iter()) {
        let mut config = Config::new(budget.clone());
        config.workers = u16::try_from(workers.len()).unwrap_or(u16::MAX);
        config.silence_limit = Some(args.link_timeout);
        config.counters = worker.metrics.transport.clone();
        for &cid in &cids {
            let enclave = Address::Vsock { cid, port: LINK_PORT.into() };
            let (worker, network, config) = (worker.clone(), network.clone(), config.clone());
            thread.spawn(async move { worker.links.keep(&network, &enclave, &config).await });
        }
    }

    let mut announcement = String::new();
    for (job, listener) in listeners {
        let address = listener.address().clone();
        let role = start(job, listener, &threads, workers.clone(), &network, !cids.is_empty())?;
        announcement += &format!("{role} {address}\n");
    }

    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // Nobody has to be listening.
        let _ = writeln!(io::stdout(), "{announcement}ready");
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}

/// The CIDs to keep links to.
fn enclaves(args: &Serve) -> Result<Vec<u32>, Error> {
    let mut cids = args.cid.clone();
    cids.sort_unstable();
    cids.dedup();
    if cids.is_empty() && args.forward.is_empty() {
        cids.push(args.simulate.as_ref().map(|_| SIMULATED_CID).ok_or(Error::NoEnclave)?);
    }
    Ok(cids)
}

fn jobs(args: &Serve) -> Result<Vec<(Job, Address)>, Error> {
    let mut jobs = if args.forward.is_empty() {
        ingress_jobs(args)?
    } else {
        let routes = args.forward.iter().cloned();
        routes.map(|route| (Job::Forward(route.target), route.listen)).collect()
    };
    jobs.extend(args.admin.map(|address| (Job::Admin, address.into())));
    Ok(jobs)
}

fn ingress_jobs(args: &Serve) -> Result<Vec<(Job, Address)>, Error> {
    let manifest = args.manifest.as_ref().map(Manifest::load).transpose()?.unwrap_or_default();
    for block in manifest.inactive_blocks() {
        tracing::warn!(
            "the manifest's `{block}` block is valid, but this version does not act on it"
        );
    }
    let known: Vec<u16> = manifest.ingress().iter().map(|ingress| ingress.listen_port).collect();
    if known.is_empty() {
        return Err(Error::NoIngress);
    }
    if let Some(stray) = args.publish.iter().find(|publish| !known.contains(&publish.ingress)) {
        return Err(Error::UnknownIngress { port: stray.ingress, known });
    }
    let default_ip =
        if args.simulate.is_some() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let ip = args.bind.unwrap_or(default_ip.into());
    let moved = args.publish.iter().map(|publish| (publish.ingress, publish.port));
    let unmoved =
        known.iter().filter(|&&port| args.publish.iter().all(|publish| publish.ingress != port));
    let ports = moved.chain(unmoved.map(|&port| (port, port)));
    Ok(ports
        .map(|(ingress, port)| (Job::Ingress(ingress), SocketAddr::new(ip, port).into()))
        .collect())
}

/// Starts serving one listener, and returns the name of its role.
fn start(
    job: Job,
    listener: Listener,
    threads: &Workers,
    workers: Arc<[Arc<Worker>]>,
    network: &Network,
    needs_links: bool,
) -> io::Result<String> {
    match job {
        Job::Ingress(port) => {
            threads.serve(listener, move |index, client| {
                ingress::serve(workers[index].clone(), client, port)
            })?;
            Ok(format!("ingress:{port}"))
        }
        Job::Forward(target) => {
            let route = Arc::new(forward::Route::new(network.clone(), target));
            threads.serve(listener, move |index, client| {
                forward::serve(workers[index].clone(), client, route.clone())
            })?;
            Ok("forward".into())
        }
        Job::Admin => {
            threads.serve(listener, move |_, client| {
                admin::serve(workers.clone(), client, needs_links)
            })?;
            Ok("admin".into())
        }
    }
}
