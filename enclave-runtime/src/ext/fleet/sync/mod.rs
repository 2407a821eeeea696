//! Finding peers, and keeping up with them.
//!
//! Each enclave pulls: it asks every peer what it has, and takes that if it differs. An enclave
//! that has written asks too, and marks its question as urgent, so that the others pull at once.

mod authenticator;
mod error;
mod exchange;
mod hello;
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
use vestibule_transport::lock;

pub(super) use self::authenticator::Authenticator;
use self::error::SyncError;
use self::exchange::Outcome;
use super::store::Store;
use crate::boxed::Io;
use crate::{Egress, logs};

/// Between rounds when nothing is urgent.
const PERIOD: Duration = Duration::from_secs(10);
/// The least time between rounds, however many peers call for one.
const PAUSE: Duration = Duration::from_millis(200);
const EXCHANGE_TIME: Duration = Duration::from_secs(10);
const PROPAGATION_TIME: Duration = Duration::from_secs(5);
const MAX_REPORTED: usize = 256;

pub(super) struct Peers {
    names: Vec<Destination>,
    auth: Authenticator,
    store: Arc<Store>,
    egress: Egress,
    round_requested: Notify,
    reported: Mutex<HashSet<String>>,
}

impl Peers {
    pub(super) fn new(
        block: &KeySync,
        auth: Authenticator,
        store: Arc<Store>,
        egress: Egress,
    ) -> Arc<Self> {
        Arc::new(Self {
            names: block.peers.clone(),
            auth,
            store,
            egress,
            round_requested: Notify::new(),
            reported: Mutex::default(),
        })
    }

    /// Runs for ever. Rounds overlap, so that a peer that stalls one delays no other; the pause
    /// and the time limits bound how many there are.
    pub(super) async fn follow(self: &Arc<Self>) {
        loop {
            let _ = timeout(PERIOD, self.round_requested.notified()).await;
            self.begin_round();
            sleep(PAUSE).await;
        }
    }

    pub(super) fn begin_round(self: &Arc<Self>) {
        let peers = self.clone();
        tokio::spawn(async move { peers.sync_with_all(false).await });
    }

    /// Has the next round begin now.
    pub(super) fn request_round(&self) {
        self.round_requested.notify_one();
    }

    pub(super) async fn propagate(self: &Arc<Self>) {
        let until_in_sync = async {
            while !self.sync_with_all(true).await {
                sleep(PAUSE).await;
            }
        };
        let _ = timeout(PROPAGATION_TIME, until_in_sync).await;
    }

    /// One round. It says whether every peer of our lineage that answered had just what we had.
    pub(super) async fn sync_with_all(self: &Arc<Self>, is_urgent: bool) -> bool {
        let mut exchanges = JoinSet::new();
        for name in &self.names {
            let found = self.egress.look_up(name).await;
            let found = found.inspect_err(|error| self.report_once(name.to_string(), error));
            for address in found.unwrap_or_default() {
                exchanges.spawn(self.clone().sync_with(name.clone(), address, is_urgent));
            }
        }
        exchanges.join_all().await.into_iter().all(|is_in_sync| is_in_sync)
    }

    async fn sync_with(
        self: Arc<Self>,
        name: Destination,
        address: IpAddr,
        is_urgent: bool,
    ) -> bool {
        let exchange = async {
            let peer = self.egress.open(&name, Some(address)).await;
            let peer = peer.map_err(std::io::Error::other)?;
            exchange::pull(&self.auth, &self.store, peer, is_urgent).await
        };
        let outcome = timeout(EXCHANGE_TIME, exchange).await;
        match outcome.unwrap_or(Err(SyncError::TimedOut(EXCHANGE_TIME))) {
            Ok(outcome) => outcome != Outcome::Pulled,
            Err(failure) => {
                self.report(&failure, format_args!("got nothing from {address}"));
                // It answered with other state, and may yet take ours.
                !matches!(failure, SyncError::Withheld)
            }
        }
    }

    pub(super) async fn serve(self: Arc<Self>, peer: Box<dyn Io>, address: Option<SocketAddr>) {
        let exchange = exchange::serve(&self.auth, &self.store, peer, || self.request_round());
        if let Ok(Err(failure)) = timeout(EXCHANGE_TIME, exchange).await {
            let who = address.map_or("a peer".to_owned(), |address| address.ip().to_string());
            self.report(&failure, format_args!("gave nothing to {who}"));
        }
    }

    fn report(&self, failure: &SyncError, what: impl Display) {
        match failure {
            // Peers come and go, and load balancers probe ports.
            SyncError::Io(_) | SyncError::TimedOut(_) | SyncError::Busy => {
                tracing::debug!("key sync: {what}: {failure}");
            }
            // The details are the peer's to vary.
            _ => {
                let topic = format!("{what} {:?}", std::mem::discriminant(failure));
                self.report_once(topic, format_args!("{what}: {failure}"));
            }
        }
    }

    /// Logs once for each topic, since rounds repeat.
    fn report_once(&self, topic: String, message: impl Display) {
        let mut reported = lock(&self.reported);
        if reported.len() >= MAX_REPORTED {
            reported.clear();
        }
        if reported.insert(topic) {
            logs::announce(&format!("key sync: {message}"));
        }
    }
}
