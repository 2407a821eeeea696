//! This enclave's copy of the ledger, which tasks can wait on.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use tokio::sync::watch;
use vestibule_transport::lock;

use super::ledger::{Ledger, Lineage, OtherLineage, Register, Stamp, Tag, WriteId};

/// It is empty until the enclave has joined a lineage, which it then keeps for life.
pub(super) struct Store {
    ledger: watch::Sender<Option<Ledger>>,
    /// This enclave's name in the histories of the app's state.
    writer: u128,
    /// The version that the app last read or wrote.
    last_seen: Mutex<Option<Tag>>,
    /// The number of our last write that another enclave has attested to having.
    last_on_peer: AtomicU64,
}

/// Why the state was not written.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// It has this many bytes.
    #[error("the state is {0} bytes, and the most is {max}", max = Register::MAX_LEN)]
    TooLarge(usize),
    /// The enclave has no state to write to.
    #[error("this enclave has neither got the fleet's state from a peer nor created it")]
    NotJoined,
    /// The new bytes may have been made from outdated ones.
    #[error("the state has changed since it was last read: read it again, and then write")]
    Changed,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            ledger: watch::Sender::default(),
            writer: u128::from_be_bytes(random()),
            last_seen: Mutex::default(),
            last_on_peer: AtomicU64::default(),
        }
    }
}

impl Store {
    pub(super) fn subscribe(&self) -> watch::Receiver<Option<Ledger>> {
        self.ledger.subscribe()
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Ledger) -> T) -> Option<T> {
        self.ledger.borrow().as_ref().map(read)
    }

    pub(super) fn get(&self, name: &str) -> Option<Bytes> {
        self.read(|ledger| ledger.get(name).cloned())?
    }

    pub(super) async fn joined(&self) {
        let _ = self.subscribe().wait_for(Option::is_some).await;
    }

    /// Begins a lineage, unless the enclave has one. `before` runs just before others can see it.
    pub(super) fn create(&self, before: impl FnOnce()) {
        self.ledger.send_if_modified(|ledger| {
            let is_new = ledger.is_none();
            if is_new {
                *ledger = Some(Ledger::new(Lineage(random())));
                before();
            }
            is_new
        });
    }

    /// Writes one of the runtime's entries, if the enclave has joined.
    pub(super) fn put(&self, name: &str, value: impl Into<Bytes>) {
        self.put_if(name, value.into(), Stamp::latest, |_| true);
    }

    /// Writes an entry that the ledger lacks. It displaces nothing that a peer has already.
    pub(super) fn put_first(&self, name: &str, value: Bytes) {
        self.put_if(name, value, Stamp::first, |present| present.is_none());
    }

    fn put_if(
        &self,
        name: &str,
        value: Bytes,
        stamp: fn(u64, u64) -> Stamp,
        is_wanted: impl FnOnce(Option<&Bytes>) -> bool,
    ) {
        let stamp = stamp(now_in_milliseconds(), u64::from_be_bytes(random()));
        self.ledger.send_if_modified(|ledger| {
            let Some(ledger) = ledger else { return false };
            let is_wanted = is_wanted(ledger.get(name));
            if is_wanted {
                ledger.put(name, value, stamp);
            }
            is_wanted
        });
    }

    /// The app's state, without counting as a read by the app.
    pub(super) fn peek_app(&self) -> Register {
        self.read(|ledger| ledger.app.clone()).unwrap_or_default()
    }

    /// The app's state, for the app, which may make its next write from it.
    pub(super) fn read_app(&self) -> Register {
        let mut last_seen = lock(&self.last_seen);
        let register = self.peek_app();
        *last_seen = Some(register.own_tag());
        register
    }

    /// Replaces the versions that `read` names, or else the one that the app saw last. An app that
    /// has seen none has no old contents to write.
    pub(super) fn write_app(&self, read: Option<Tag>, value: Bytes) -> Result<WriteId, StateError> {
        let mut last_seen = lock(&self.last_seen);
        let mut outcome = Err(StateError::NotJoined);
        self.ledger.send_if_modified(|ledger| {
            let Some(Ledger { app, .. }) = ledger else { return false };
            let read = read.or(*last_seen).unwrap_or_else(|| app.own_tag());
            outcome = app.write(self.writer, read, value).ok_or(StateError::Changed);
            outcome.is_ok()
        });
        outcome.inspect(|&write| *last_seen = Some(Register::tag_of(write)))
    }

    /// Notes which of our writes are in a ledger that another enclave has attested to having.
    pub(super) fn acknowledge(&self, theirs: &Ledger) {
        self.last_on_peer.fetch_max(theirs.app.last_of(self.writer).unwrap_or(0), Relaxed);
    }

    /// Whether a peer has had this write of ours.
    pub(super) fn is_on_peer(&self, write: WriteId) -> bool {
        self.last_on_peer.load(Relaxed) >= write.number
    }

    /// Takes a peer's ledger, and says whether it changed ours.
    pub(super) fn merge(&self, theirs: Ledger) -> Result<bool, OtherLineage> {
        let mut outcome = Ok(true);
        self.ledger.send_if_modified(|ledger| {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn copy(from: &Store, to: &Store) {
        to.merge(from.read(Ledger::clone).unwrap()).unwrap();
    }

    /// Two enclaves that have the state "1", which only the first one's app has seen.
    fn pair() -> [Store; 2] {
        let [one, two] = [(); 2].map(|()| Store::default());
        assert_eq!(one.write_app(None, "0".into()), Err(StateError::NotJoined));
        one.create(|| {});
        one.write_app(None, "1".into()).unwrap();
        copy(&one, &two);
        [one, two]
    }

    #[test]
    fn a_write_does_not_descend_from_what_arrived_after_its_read() {
        let [one, two] = pair();
        let read = two.read_app().own_tag();
        one.write_app(None, "2".into()).unwrap();
        copy(&one, &two);
        assert_eq!(two.write_app(None, "1, changed".into()), Err(StateError::Changed));
        // Another task's read makes the first one no fresher.
        assert_eq!(two.read_app().value().unwrap(), "2");
        assert_eq!(two.write_app(Some(read), "1, changed".into()), Err(StateError::Changed));
        two.write_app(None, "2, changed".into()).unwrap();
    }

    #[test]
    fn what_the_app_wrote_counts_as_read_and_what_it_never_saw_does_not() {
        let [one, two] = pair();
        one.write_app(None, "2".into()).unwrap();
        copy(&one, &two);
        two.write_app(None, "3".into()).unwrap();
        copy(&two, &one);
        assert_eq!(one.write_app(None, "2, changed".into()), Err(StateError::Changed));
    }

    #[test]
    fn to_have_found_no_state_is_a_read_too() {
        let [one, _] = pair();
        let late = Store::default();
        assert!(late.read_app().value().is_none());
        copy(&one, &late);
        assert_eq!(late.write_app(None, "empty, changed".into()), Err(StateError::Changed));
    }
}
