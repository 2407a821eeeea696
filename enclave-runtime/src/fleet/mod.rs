//! State that outlives one enclave: TLS keys, the ACME account and the app's own bytes.
//!
//! It is one [`ledger`], of which each enclave has a copy. [`sync`] merges the copies of attested
//! peers, [`keys`] serves what is in it, and `acme` writes certificates into it.

#[cfg(feature = "acme")]
mod acme;
mod keys;
mod ledger;
mod shared_state;
mod store;
mod sync;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;
use vestibule_attest::server::Endpoint;
use vestibule_manifest::Manifest;

pub use self::shared_state::{SharedState, Snapshot, Written};
pub use self::store::StateError;
use self::store::Store;
pub(crate) use self::sync::Identity;
use self::sync::Peers;
use crate::state::State;
use crate::watch::Wire;
use crate::{Egress, Error, logs};

/// Each try by an enclave that is refused costs every peer a verification.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Fleet {
    store: Arc<Store>,
    /// Without them, the state is this enclave's alone.
    peers: Option<Arc<Peers>>,
    may_create: AtomicBool,
    is_creator: AtomicBool,
    acme_directory: Option<String>,
    #[cfg(feature = "acme")]
    authority: Option<acme::Authority>,
}

impl Fleet {
    /// `None` if the manifest asks for neither sync nor ACME.
    pub(crate) fn new(
        manifest: &Manifest,
        identity: &Identity,
        endpoint: &Endpoint,
        egress: &Egress,
    ) -> Result<Option<Arc<Self>>, Error> {
        if manifest.sync().is_none() && manifest.acme().is_none() {
            return Ok(None);
        }
        let store = Arc::new(Store::default());
        let peers = manifest.sync().map(|block| {
            let party = sync::Party::new(manifest.name(), block, identity, endpoint.clone())?;
            Ok::<_, Error>(Peers::new(block, party, store.clone(), egress.clone()))
        });
        Ok(Some(Arc::new(Self {
            peers: peers.transpose()?,
            store,
            may_create: false.into(),
            is_creator: false.into(),
            acme_directory: manifest.acme().map(|block| block.directory.clone()),
            #[cfg(feature = "acme")]
            authority: acme::Authority::new(manifest, egress)?,
        })))
    }

    /// Runs for ever.
    pub(crate) async fn run(self: Arc<Self>, state: Arc<State>) {
        let certify = async {
            #[cfg(feature = "acme")]
            self.keep_certified(&state).await;
        };
        let follow_peers = async {
            self.join().await;
            state.news.send_replace(());
            if let Some(peers) = &self.peers {
                peers.follow().await;
            }
        };
        let keys = keys::follow(&self.store, &state, self.acme_directory.as_deref());
        tokio::join!(follow_peers, keys, certify, shared_state::report_conflicts(&self.store));
    }

    /// Asks the peers until one gives its state. With leave to create, it asks them all once first.
    async fn join(&self) {
        if let Some(peers) = &self.peers {
            let joined = async {
                // Rounds overlap, so that a peer that stalls one delays no other.
                let mut pause = FIRST_RETRY;
                while !self.may_create.load(Relaxed) {
                    peers.begin_round();
                    sleep(pause).await;
                    pause = LONGEST_RETRY.min(pause * 2);
                }
                peers.ask_all(false).await;
            };
            tokio::select! {
                () = joined => {}
                () = self.store.joined() => {}
            }
        }
        self.store.create(|_| self.is_creator.store(true, Relaxed));
        keys::provide_account_key(&self.store);
        if let (Some(lineage), Some(_)) = (self.store.read(|ledger| ledger.lineage), &self.peers) {
            let how = if self.is_creator.load(Relaxed) { "created" } else { "joined" };
            logs::announce(&format!("key sync: {how} lineage {lineage}"));
        }
    }

    pub(crate) fn has_joined(&self) -> bool {
        self.store.has_joined()
    }

    pub(crate) fn allow_creation(&self) {
        self.may_create.store(true, Relaxed);
    }

    pub(crate) fn shared_state(self: &Arc<Self>) -> Option<SharedState> {
        self.peers.as_ref().map(|_| SharedState::new(self.clone()))
    }

    pub(crate) async fn serve_peer(&self, peer: impl Wire, address: Option<SocketAddr>) {
        if let Some(peers) = &self.peers {
            peers.serve(peer, address).await;
        }
    }

    /// Waits a short while for the peers in reach to have all that we have.
    async fn spread(&self) {
        if let Some(peers) = &self.peers {
            peers.spread().await;
        }
    }
}
