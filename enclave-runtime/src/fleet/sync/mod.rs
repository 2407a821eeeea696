//! Finding peers, and keeping up with them.
//!
//! Each enclave pulls: it asks every peer what it has, and takes that if it differs. An enclave
//! that has written asks too, and marks its question as urgent, so that the others pull at once.

mod exchange;
mod hello;
mod party;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use vestibule_manifest::{Destination, KeySync};

use self::exchange::{Failure, Outcome};
pub(crate) use self::party::Identity;
pub(super) use self::party::Party;
use super::store::Store;
use crate::state::lock;
use crate::watch::Wire;
use crate::{Egress, logs};

/// Between rounds when nothing is urgent.
const PERIOD: Duration = Duration::from_secs(10);
/// The least time between rounds, however many peers call for one.
const PAUSE: Duration = Duration::from_millis(200);
const EXCHANGE_TIME: Duration = Duration::from_secs(10);
const SPREAD_TIME: Duration = Duration::from_secs(5);
const REMEMBERED_COMPLAINTS: usize = 256;

pub(super) struct Peers {
    names: Vec<Destination>,
    party: Party,
    store: Arc<Store>,
    egress: Egress,
    urged: Notify,
    complaints: Mutex<HashSet<String>>,
}

impl Peers {
    pub(super) fn new(
        block: &KeySync,
        party: Party,
        store: Arc<Store>,
        egress: Egress,
    ) -> Arc<Self> {
        let (urged, complaints) = Default::default();
        Arc::new(Self { names: block.peers.clone(), party, store, egress, urged, complaints })
    }

    /// Runs for ever. Rounds overlap, so that a peer that stalls one delays no other; the pause
    /// and the time limits bound how many there are.
    pub(super) async fn follow(self: &Arc<Self>) {
        loop {
            let _ = timeout(PERIOD, self.urged.notified()).await;
            self.begin_round();
            sleep(PAUSE).await;
        }
    }

    pub(super) fn begin_round(self: &Arc<Self>) {
        let peers = self.clone();
        tokio::spawn(async move { peers.ask_all(false).await });
    }

    /// Has the next round begin now.
    pub(super) fn urge(&self) {
        self.urged.notify_one();
    }

    pub(super) async fn spread(self: &Arc<Self>) {
        let until_level = async {
            while !self.ask_all(true).await {
                sleep(PAUSE).await;
            }
        };
        let _ = timeout(SPREAD_TIME, until_level).await;
    }

    /// One round. It says whether every peer of our lineage that answered had just what we had.
    pub(super) async fn ask_all(self: &Arc<Self>, is_urgent: bool) -> bool {
        let mut exchanges = JoinSet::new();
        for name in &self.names {
            let found = self.egress.look_up(name).await;
            for address in found
                .inspect_err(|error| self.complain(name.to_string(), error))
                .unwrap_or_default()
            {
                exchanges.spawn(self.clone().ask(name.clone(), address, is_urgent));
            }
        }
        exchanges.join_all().await.into_iter().all(|is_level| is_level)
    }

    async fn ask(self: Arc<Self>, name: Destination, address: IpAddr, is_urgent: bool) -> bool {
        let exchange = async {
            let peer = self.egress.open(&name, Some(address)).await;
            let peer = peer.map_err(std::io::Error::other)?;
            exchange::pull(&self.party, &self.store, peer, is_urgent).await
        };
        match timeout(EXCHANGE_TIME, exchange).await.unwrap_or(Err(Failure::Stalled)) {
            Ok(outcome) => outcome != Outcome::Pulled,
            Err(failure) => {
                self.report(&failure, format_args!("got nothing from {address}"));
                // It answered with other state, and may yet take ours.
                !matches!(failure, Failure::Withheld)
            }
        }
    }

    pub(super) async fn serve(&self, peer: impl Wire, address: Option<SocketAddr>) {
        let exchange = exchange::give(&self.party, &self.store, peer, || self.urge());
        if let Ok(Err(failure)) = timeout(EXCHANGE_TIME, exchange).await {
            let who = address.map_or("a peer".to_owned(), |address| address.ip().to_string());
            self.report(&failure, format_args!("gave nothing to {who}"));
        }
    }

    fn report(&self, failure: &Failure, what: impl Display) {
        match failure {
            // Peers come and go, and load balancers probe ports.
            Failure::Io(_) | Failure::Stalled | Failure::Busy => {
                tracing::debug!("key sync {what}: {failure}");
            }
            // The details are the peer's to vary.
            _ => {
                let topic = format!("{what} {:?}", std::mem::discriminant(failure));
                self.complain(topic, format_args!("{what}: {failure}"));
            }
        }
    }

    /// Speaks once on each topic, since rounds repeat.
    fn complain(&self, topic: String, message: impl Display) {
        let mut said = lock(&self.complaints);
        if said.len() >= REMEMBERED_COMPLAINTS {
            said.clear();
        }
        if said.insert(topic) {
            logs::announce(&format!("key sync: {message}"));
        }
    }
}
