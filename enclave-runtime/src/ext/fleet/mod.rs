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

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;

pub use self::shared_state::{SharedState, Snapshot, Written};
pub use self::store::StateError;
use self::store::Store;
use self::sync::{Authenticator, Peers};
use super::{Extensions, Handle};
use crate::server::{Health, Hold, Hooks, Reason};
use crate::{Error, logs};

/// Each try by an enclave that is refused costs every peer a verification.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

struct Fleet {
    store: Arc<Store>,
    /// Without them, the state is this enclave's alone.
    peers: Option<Arc<Peers>>,
    may_create: AtomicBool,
    is_creator: AtomicBool,
    acme_directory: Option<String>,
}

/// Does nothing if the manifest asks for neither sync nor ACME.
pub(super) fn start(
    handle: &Handle<'_>,
    hooks: &mut Hooks,
    extensions: &mut Extensions,
) -> Result<(), Error> {
    let manifest = handle.manifest;
    if manifest.sync().is_none() && manifest.acme().is_none() {
        return Ok(());
    }
    let store = Arc::new(Store::default());
    let peers = manifest.sync().zip(handle.identity).map(|(block, identity)| {
        let auth = Authenticator::new(manifest.name(), block, identity, handle.endpoint.clone())?;
        let peers = Peers::new(block, auth, store.clone(), handle.egress.clone());
        let server = peers.clone();
        hooks.ports.insert(
            block.listen_port,
            Box::new(move |peer, address| Box::pin(server.clone().serve(peer, address))),
        );
        Ok::<_, Error>(peers)
    });
    let fleet = Arc::new(Fleet {
        peers: peers.transpose()?,
        store,
        may_create: false.into(),
        is_creator: false.into(),
        acme_directory: manifest.acme().map(|block| block.directory.clone()),
    });

    #[cfg(feature = "acme")]
    acme::start(&fleet, handle, hooks)?;
    if fleet.peers.is_some() {
        extensions.insert(SharedState::new(fleet.clone()));
    }
    let not_joined = handle.health.hold(Reason::Keys);
    handle.threads.handles()[0].spawn(fleet.clone().run(handle.health.clone(), not_joined));
    hooks.create_keys = Some(Box::new(move || fleet.may_create.store(true, Relaxed)));
    Ok(())
}

impl Fleet {
    /// Runs for ever.
    async fn run(self: Arc<Self>, health: Arc<Health>, not_joined: Hold) {
        let follow_peers = async {
            self.join().await;
            drop(not_joined);
            if let Some(peers) = &self.peers {
                peers.follow().await;
            }
        };
        let keys = keys::follow(&self.store, &health, self.acme_directory.as_deref());
        tokio::join!(follow_peers, keys, shared_state::report_conflicts(&self.store));
    }

    /// Asks the peers until one gives its state. Once it may create, it asks them all once more.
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
                peers.sync_with_all(false).await;
            };
            tokio::select! {
                () = joined => {}
                () = self.store.joined() => {}
            }
        }
        self.store.create(|| self.is_creator.store(true, Relaxed));
        keys::provide_account_key(&self.store);
        if self.peers.is_some()
            && let Some(lineage) = self.store.read(|ledger| ledger.lineage)
        {
            let how = if self.is_creator.load(Relaxed) { "created" } else { "joined" };
            logs::announce(&format!("key sync: {how} lineage {lineage}"));
        }
    }

    /// Waits a short while for the peers in reach to have all that we have.
    async fn propagate(&self) {
        if let Some(peers) = &self.peers {
            peers.propagate().await;
        }
    }
}
