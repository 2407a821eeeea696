//! Whose turn it is to order one port's certificate.
//!
//! A lease only saves the CA's limits. If two enclaves both order, the later certificate wins. And
//! since a parent can make its own enclave fail or stall, nothing in the ledger holds another back
//! for long: each counts its own failures, and waits for the others only so long.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use crate::ext::fleet::store::{Store, now_in_milliseconds, random};

/// Each failure waits four times as long as the last.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long an enclave lets others try before it orders anyway.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// One enclave's view of one port's lease.
#[derive(Debug)]
pub(super) struct Lease {
    entry: String,
    holder: u64,
    failures: u32,
    paused_until: Option<Instant>,
    waiting_since: Option<Instant>,
}

impl Lease {
    /// `key_entry` is the name of the port's key in the ledger.
    pub(super) fn new(key_entry: &str) -> Self {
        let entry = format!("acme/lease/{key_entry}");
        let holder = u64::from_be_bytes(random());
        Self { entry, holder, failures: 0, paused_until: None, waiting_since: None }
    }

    /// Takes the lease for `time`, if our pause is over and no other's lease holds us back.
    pub(super) fn claim(&mut self, store: &Store, time: Duration, now: Instant) -> bool {
        if self.paused_until.is_some_and(|until| now < until) {
            return false;
        }
        self.waiting_since.get_or_insert(now);
        let is_our_turn = self.is_our_turn(store, now);
        if is_our_turn {
            self.write(store, time + FIRST_PAUSE);
        }
        is_our_turn
    }

    /// After a claim has propagated: whether no later claim has come back.
    pub(super) fn is_our_turn(&self, store: &Store, now: Instant) -> bool {
        let read = |mut lease: Bytes| lease.try_get_u64().ok().zip(lease.try_get_u64().ok());
        let (holder, until) = store.get(&self.entry).and_then(read).unwrap_or_default();
        holder == self.holder
            || until <= now_in_milliseconds()
            || self.waiting_since.is_some_and(|since| now - since >= MAX_WAIT)
    }

    pub(super) fn end(&self, store: &Store) {
        self.write(store, Duration::ZERO);
    }

    /// The port has a good certificate, whoever ordered it.
    pub(super) fn reset(&mut self) {
        self.failures = 0;
        self.paused_until = None;
        self.waiting_since = None;
    }

    /// Returns how long this enclave will not try again. The others wait only a little.
    pub(super) fn fail(&mut self, store: &Store, now: Instant) -> Duration {
        let pause =
            FIRST_PAUSE.saturating_mul(4u32.saturating_pow(self.failures)).min(LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        self.paused_until = Some(now + pause);
        self.waiting_since = None;
        self.write(store, FIRST_PAUSE / 2);
        pause
    }

    fn write(&self, store: &Store, time: Duration) {
        let until = now_in_milliseconds() + time.as_secs() * 1000;
        store.put(&self.entry, [self.holder.to_be_bytes(), until.to_be_bytes()].concat());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: Duration = Duration::from_secs(60);

    fn store() -> Store {
        let store = Store::default();
        store.create(|| {});
        store
    }

    #[test]
    fn a_port_has_one_holder_at_a_time_and_holds_up_no_other_port() {
        let store = store();
        let now = Instant::now();
        let [mut first, mut second, mut other_port] = ["a", "a", "b"].map(Lease::new);
        assert!(first.claim(&store, TIME, now) && !second.claim(&store, TIME, now));
        assert!(other_port.claim(&store, TIME, now));
        first.end(&store);
        assert!(second.claim(&store, TIME, now) && !first.is_our_turn(&store, now));
    }

    #[test]
    fn a_peer_that_keeps_the_lease_is_waited_for_only_so_long() {
        let store = store();
        let now = Instant::now();
        let [mut hog, mut healthy] = ["a", "a"].map(Lease::new);
        assert!(hog.claim(&store, LONGEST_PAUSE, now) && !healthy.claim(&store, TIME, now));
        assert!(!healthy.claim(&store, TIME, now + MAX_WAIT / 2));
        assert!(healthy.claim(&store, TIME, now + MAX_WAIT));
    }

    #[test]
    fn failures_lengthen_this_enclaves_own_pause() {
        let store = store();
        let now = Instant::now();
        let mut lease = Lease::new("a");
        assert_eq!([(); 5].map(|()| lease.fail(&store, now).as_secs()), [15, 60, 240, 960, 3600]);
        assert!(!lease.claim(&store, TIME, now) && lease.claim(&store, TIME, now + LONGEST_PAUSE));
    }
}
