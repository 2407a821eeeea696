//! The reconnect loop, which keeps one worker's links open to each enclave that it should serve.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use vestibule_manifest::LINK_PORT;
use vestibule_transport::link::{self, Budget, Config, Driver, Link, Role};
use vestibule_transport::{Address, Network};

use super::{Links, control};
use crate::egress;
use crate::gateway::Admission;
use crate::worker::Worker;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_LOGGED_FAILURES: usize = 16;

/// The number of workers that an enclave reports is believed up to this.
const MAX_LINKS: u16 = 128;

/// The streams of one enclave, on one worker, that have yet to get an egress permit or a refusal.
const MAX_PENDING_STREAMS: usize = 8192;

/// Follows the set of CIDs until its sender is dropped. A CID that leaves has its links retired.
pub(crate) async fn maintain(
    links: Arc<Links>,
    index: usize,
    budget: Budget,
    mut cids: watch::Receiver<BTreeSet<u32>>,
) {
    let proxy = &links.proxy;
    let mut config = Config::new(budget);
    config.workers = u16::try_from(proxy.stats.len()).unwrap_or(u16::MAX);
    config.counters = proxy.stats[index].transport.clone();
    // Dropping a set aborts its task.
    let mut loops = BTreeMap::<u32, JoinSet<()>>::new();
    loop {
        let wanted = cids.borrow_and_update().clone();
        loops.retain(|cid, _| wanted.contains(cid));
        for cid in wanted {
            let tasks = loops.entry(cid).or_default();
            if tasks.is_empty() {
                tasks.spawn(reconnect(links.clone(), index, cid, config.clone()));
            }
        }
        if cids.changed().await.is_err() {
            return;
        }
    }
}

async fn reconnect(links: Arc<Links>, index: usize, cid: u32, config: Config) {
    let mut open = JoinSet::new();
    let mut wanted = 1;
    let pending = Arc::new(Semaphore::new(MAX_PENDING_STREAMS));
    // Each failure is logged once, even if two alternate.
    let mut failures = BTreeSet::new();
    loop {
        while open.try_join_next().is_some() {}
        if open.len() >= wanted {
            open.join_next().await;
            continue;
        }
        match dial(&links.proxy.network, cid, &config).await {
            Ok((link, driver)) => {
                // Every worker sees the same, so only the first logs it.
                if open.is_empty() && index == 0 {
                    tracing::info!(cid, "linked");
                }
                failures.clear();
                wanted = share_of_links(link.peer_workers(), config.workers)
                    .min(links.proxy.shares.links);
                tokio::spawn(drive(
                    links.clone(),
                    index,
                    cid,
                    link.clone(),
                    driver,
                    pending.clone(),
                ));
                let guard = RetireOnDrop(link);
                open.spawn(async move {
                    // An enclave that drops each link at once must not make us spin.
                    tokio::join!(guard.0.retiring(), sleep(RETRY_PAUSE));
                    drop(guard);
                });
            }
            Err(failure) => {
                if failures.len() < MAX_LOGGED_FAILURES
                    && failures.insert(failure.clone())
                    && index == 0
                {
                    tracing::warn!("{failure}; retrying");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Retires a link that is no longer wanted.
struct RetireOnDrop(Link);

impl Drop for RetireOnDrop {
    fn drop(&mut self) {
        self.0.retire();
    }
}

/// Enough links that, with the other workers' links, each of the enclave's workers gets one. More
/// would only split the batches.
fn share_of_links(enclave_workers: u16, our_workers: u16) -> usize {
    enclave_workers.clamp(1, MAX_LINKS).div_ceil(our_workers).into()
}

pub(crate) async fn dial(
    network: &Network,
    cid: u32,
    config: &Config,
) -> Result<(Link, Driver), String> {
    let enclave = Address::Vsock { cid, port: LINK_PORT.into() };
    let socket = network.connect(&enclave).await.map_err(|error| error.to_string())?;
    let opened = link::open(socket, Role::Parent, config).await;
    opened.map_err(|error| format!("cannot open a link to {enclave}: {error}"))
}

async fn drive(
    links: Arc<Links>,
    index: usize,
    cid: u32,
    link: Link,
    driver: Driver,
    pending: Arc<Semaphore>,
) {
    let proxy = &links.proxy;
    let admission =
        Admission::new(proxy.gateway.as_ref(), &links.default_workload, &proxy.audit, cid);
    let shared = proxy.clone();
    let authorization = admission.authorization();
    let Worker { event_loop, runtime, .. } = &proxy.workers[index];
    let runtime = runtime.clone();
    // Dropping it ends the link.
    let running = event_loop.drive(driver, proxy.limits.link_timeout, move |stream| {
        if let Ok(pending) = pending.clone().try_acquire_owned() {
            runtime.spawn(egress::serve(
                shared.clone(),
                index,
                authorization.clone(),
                stream,
                pending,
            ));
        }
    });
    let control = control::follow(&links, index, cid, link, &admission);
    let ended = tokio::select! {
        (ended, ()) = async { tokio::join!(running, control) } => ended,
        () = admission.expired(|| event_loop.recheck()) => return,
    };
    match ended.unwrap_or(Ok(())) {
        Ok(()) => tracing::debug!(cid, "a link has retired"),
        Err(error) => {
            tracing::warn!(cid, %error, "a link has ended");
            proxy.stats[index].add((&error).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_worker_on_either_side_gets_a_link() {
        assert_eq!(share_of_links(1, 1), 1);
        assert_eq!(share_of_links(8, 3), 3);
        assert_eq!(share_of_links(0, 16), 1);
        assert_eq!(share_of_links(u16::MAX, 1), 128);
    }
}
