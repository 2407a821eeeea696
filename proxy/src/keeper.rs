//! Keeps one worker's links open, to each enclave that it should serve.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use vestibule_manifest::LINK_PORT;
use vestibule_transport::link::{self, Budget, Config, Driver, Link, LinkError, Role};
use vestibule_transport::{Address, Network};

use crate::admission::Admission;
use crate::worker::Proxy;
use crate::{control, egress};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const TOLD_FAILURES: usize = 16;

/// One VSOCK connection does not fill the device.
const FEWEST_LINKS: u16 = 2;

/// The enclave's word on how many workers it has is believed up to here.
const MOST_LINKS: u16 = 128;

/// Follows the set of CIDs until its sender is dropped. A CID that leaves has its links retired.
pub(crate) async fn follow(
    proxy: Arc<Proxy>,
    index: usize,
    budget: Budget,
    mut cids: watch::Receiver<BTreeSet<u32>>,
) {
    let mut config = Config::new(budget);
    config.workers = u16::try_from(proxy.workers.len()).unwrap_or(u16::MAX);
    config.keepalive_timeout = Some(proxy.limits.link_timeout);
    config.counters = proxy.workers[index].counts.transport.clone();
    // Dropping a set aborts its task.
    let mut keepers = BTreeMap::<u32, JoinSet<()>>::new();
    loop {
        let wanted = cids.borrow_and_update().clone();
        keepers.retain(|cid, _| wanted.contains(cid));
        for cid in wanted {
            let keeper = keepers.entry(cid).or_default();
            if keeper.is_empty() {
                keeper.spawn(keep(proxy.clone(), index, cid, config.clone()));
            }
        }
        if cids.changed().await.is_err() {
            return;
        }
    }
}

async fn keep(proxy: Arc<Proxy>, index: usize, cid: u32, config: Config) {
    let mut open = JoinSet::new();
    let mut wanted = 1;
    // Each is told once, even if two take turns.
    let mut failures = BTreeSet::new();
    loop {
        while open.try_join_next().is_some() {}
        if open.len() >= wanted {
            open.join_next().await;
            continue;
        }
        match dial(&proxy.network, cid, &config).await {
            Ok((link, driver)) => {
                // Every worker sees the same, so one of them tells.
                if open.is_empty() && index == 0 {
                    tracing::info!(cid, "linked");
                }
                failures.clear();
                wanted = share_of_links(link.peer_workers(), config.workers);
                tokio::spawn(drive(proxy.clone(), index, cid, link.clone(), driver));
                let held = Held(link);
                open.spawn(async move {
                    // An enclave that drops each link at once must not make us spin.
                    tokio::join!(held.0.retiring(), sleep(RETRY_PAUSE));
                    drop(held);
                });
            }
            Err(failure) => {
                if failures.len() < TOLD_FAILURES && failures.insert(failure.clone()) && index == 0
                {
                    tracing::warn!("{failure}; retrying");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Retires a link that is no longer wanted.
struct Held(Link);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.retire();
    }
}

/// Enough links that, with the other workers' links, each of the enclave's workers gets one.
fn share_of_links(enclave_workers: u16, our_workers: u16) -> usize {
    enclave_workers.clamp(FEWEST_LINKS, MOST_LINKS).div_ceil(our_workers).into()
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

async fn drive(proxy: Arc<Proxy>, index: usize, cid: u32, link: Link, driver: Driver) {
    let worker = &proxy.workers[index];
    let admission = Admission::new(&proxy, cid);
    let (shared, standing) = (proxy.clone(), admission.standing.subscribe());
    // A task of its own, so that its many wake-ups poll nothing else. Dropping the set ends the link.
    let mut running = JoinSet::new();
    running.spawn(driver.run(move |stream| {
        tokio::spawn(egress::serve(shared.clone(), index, standing.clone(), stream));
    }));
    let control = control::follow(&proxy, worker, cid, link, &admission);
    let ended = tokio::select! {
        (ended, ()) = async { tokio::join!(running.join_next(), control) } => ended,
        () = admission.lapsed() => return,
    };
    match ended.and_then(Result::ok).unwrap_or(Err(LinkError::Closed)) {
        Ok(()) => tracing::debug!(cid, "a link has retired"),
        Err(error) => {
            tracing::warn!(cid, %error, "a link has ended");
            worker.counts.add((&error).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_worker_on_either_side_gets_a_link() {
        assert_eq!(share_of_links(1, 1), 2);
        assert_eq!(share_of_links(8, 3), 3);
        assert_eq!(share_of_links(0, 16), 1);
        assert_eq!(share_of_links(u16::MAX, 1), 128);
    }
}
