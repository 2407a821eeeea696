//! This enclave's copy of the ledger, which tasks can wait on.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use tokio::sync::watch;

use super::ledger::{Ledger, Lineage, OtherLineage, Stamp};

/// It is empty until the enclave has joined a lineage, which it then keeps for life.
#[derive(Default)]
pub(super) struct Store(watch::Sender<Option<Ledger>>);

impl Store {
    pub(super) fn subscribe(&self) -> watch::Receiver<Option<Ledger>> {
        self.0.subscribe()
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Ledger) -> T) -> Option<T> {
        self.0.borrow().as_ref().map(read)
    }

    pub(super) fn get(&self, name: &str) -> Option<Bytes> {
        self.read(|ledger| Some(ledger.get(name)?.1.clone()))?
    }

    pub(super) fn has_joined(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub(super) async fn joined(&self) {
        let _ = self.subscribe().wait_for(Option::is_some).await;
    }

    /// Begins a lineage, unless the enclave has one. `before` runs just before others can see it.
    pub(super) fn create(&self, before: impl FnOnce(Lineage)) {
        self.0.send_if_modified(|ledger| {
            let is_new = ledger.is_none();
            if is_new {
                before(ledger.insert(Ledger::new(Lineage(random()))).lineage);
            }
            is_new
        });
    }

    /// Writes a value, if the enclave has joined.
    pub(super) fn put(&self, name: &str, value: impl Into<Bytes>) -> bool {
        self.put_if(name, value.into(), now_in_milliseconds(), |_| true)
    }

    /// Writes a value that the ledger lacks, at the lowest version, so that it displaces nothing
    /// that a peer has [`put`](Self::put).
    pub(super) fn put_first(&self, name: &str, value: Bytes) {
        self.put_if(name, value, 1, |present| present.is_none());
    }

    fn put_if(
        &self,
        name: &str,
        value: Bytes,
        version: u64,
        is_wanted: impl FnOnce(Option<&Bytes>) -> bool,
    ) -> bool {
        let stamp = Stamp { version, lot: u64::from_be_bytes(random()) };
        self.0.send_if_modified(|ledger| {
            let Some(ledger) = ledger else { return false };
            let is_wanted = is_wanted(ledger.get(name).map(|(_, value)| value));
            if is_wanted {
                ledger.put(name, value, stamp);
            }
            is_wanted
        })
    }

    /// Takes a peer's ledger, and says whether anything in it was news.
    pub(super) fn merge(&self, theirs: Ledger) -> Result<bool, OtherLineage> {
        let mut outcome = Ok(true);
        self.0.send_if_modified(|ledger| {
            match ledger {
                Some(ours) => outcome = ours.merge(theirs),
                None => *ledger = Some(theirs),
            }
            outcome == Ok(true)
        });
        outcome
    }
}

/// The runtime keeps the clock to the NSM's, so the parent cannot move it.
pub(super) fn now_in_milliseconds() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(now.as_millis()).unwrap_or(u64::MAX)
}

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random source works");
    bytes
}
