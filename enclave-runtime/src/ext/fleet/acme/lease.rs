//! Whose turn it is to order one port's certificate.
//!
//! A lease only saves the CA's limits. If two enclaves both order, the later certificate wins. A
//! parent can make its own enclave fail or stall, so the others wait for that only so long. What the
//! CA itself refuses counts against the fleet's one account, so after that they all pause.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use crate::ext::fleet::store::{Store, now_in_milliseconds, random};

/// Each failure waits four times as long as the last.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long an enclave lets others try before it orders anyway.
const MAX_WAIT: Duration = Duration::from_secs(300);
/// The longest of Let's Encrypt's limits is counted by the week.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
/// After the fleet's pause, each failure of an enclave's own lets the others go first for this long.
const HEAD_START: Duration = Duration::from_secs(5);

/// One enclave's view of one port's lease.
#[derive(Debug)]
pub(super) struct Lease {
    entry: String,
    /// It holds the number of refusals, and the end of the fleet's pause.
    pause_entry: String,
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
        let pause_entry = format!("acme/pause/{key_entry}");
        Self { entry, pause_entry, holder, failures: 0, paused_until: None, waiting_since: None }
    }

    /// Takes the lease for `time`, if our pause is over and no other's lease holds us back.
    pub(super) fn claim(&mut self, store: &Store, time: Duration, now: Instant) -> bool {
        if self.paused_until.is_some_and(|until| now < until) || self.is_fleet_paused(store) {
            self.waiting_since = None;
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
        let (holder, until) = read(store, &self.entry);
        let has_waited = self.waiting_since.is_some_and(|since| now - since >= MAX_WAIT);
        (holder == self.holder || until <= now_in_milliseconds() || has_waited)
            && !self.is_fleet_paused(store)
    }

    fn is_fleet_paused(&self, store: &Store) -> bool {
        let (refusals, until) = read(store, &self.pause_entry);
        let head_start = HEAD_START.as_secs() * 1000 * u64::from(self.failures).min(refusals);
        now_in_milliseconds() < until.saturating_add(head_start)
    }

    pub(super) fn succeed(&self, store: &Store) {
        write(store, &self.pause_entry, 0, Duration::ZERO);
        self.end(store);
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

    /// `refusal` is the pause that the CA asked for, if the failure was its verdict. Returns how long
    /// this enclave will not try again.
    pub(super) fn fail(
        &mut self,
        store: &Store,
        refusal: Option<Duration>,
        now: Instant,
    ) -> Duration {
        let mut pause = pause_after(self.failures.into());
        self.failures = self.failures.saturating_add(1);
        self.paused_until = Some(now + pause);
        self.waiting_since = None;
        self.write(store, FIRST_PAUSE / 2);
        if let Some(asked) = refusal {
            let (refusals, _) = read(store, &self.pause_entry);
            let shared = pause_after(refusals).max(asked.min(LONGEST_RETRY_AFTER));
            write(store, &self.pause_entry, refusals.saturating_add(1), shared);
            pause = pause.max(shared);
        }
        pause
    }

    fn write(&self, store: &Store, time: Duration) {
        write(store, &self.entry, self.holder, time);
    }
}

fn pause_after(earlier_failures: u64) -> Duration {
    (FIRST_PAUSE * 4u32.pow(earlier_failures.min(4) as u32)).min(LONGEST_PAUSE)
}

/// Both entries hold a number and a time.
fn read(store: &Store, entry: &str) -> (u64, u64) {
    let read = |mut bytes: Bytes| bytes.try_get_u64().ok().zip(bytes.try_get_u64().ok());
    store.get(entry).and_then(read).unwrap_or_default()
}

fn write(store: &Store, entry: &str, number: u64, time: Duration) {
    let until = now_in_milliseconds() + time.as_secs() * 1000;
    store.put(entry, [number.to_be_bytes(), until.to_be_bytes()].concat());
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
    fn the_cas_refusals_pause_the_whole_fleet_until_one_succeeds() {
        let store = store();
        let now = Instant::now();
        let refused = |asked| Lease::new("a").fail(&store, Some(Duration::from_secs(asked)), now);
        let pauses = [0, 0, 0, 7200, u64::MAX].map(|asked| refused(asked).as_secs());
        assert_eq!(pauses, [15, 60, 240, 7200, 604_800]);
        let mut peer = Lease::new("a");
        assert!(!peer.claim(&store, TIME, now) && !peer.claim(&store, TIME, now + MAX_WAIT));
        peer.succeed(&store);
        assert!(peer.claim(&store, TIME, now));
    }

    #[test]
    fn an_enclave_that_has_not_failed_goes_first_after_a_pause() {
        let store = store();
        let [mut failed, healthy] = ["a", "a"].map(Lease::new);
        failed.fail(&store, Some(Duration::ZERO), Instant::now());
        write(&store, &failed.pause_entry, 1, Duration::ZERO);
        assert!(failed.is_fleet_paused(&store) && !healthy.is_fleet_paused(&store));
    }

    #[test]
    fn failures_lengthen_this_enclaves_own_pause() {
        let store = store();
        let now = Instant::now();
        let mut lease = Lease::new("a");
        assert_eq!(
            [(); 5].map(|()| lease.fail(&store, None, now).as_secs()),
            [15, 60, 240, 960, 3600]
        );
        assert!(!lease.claim(&store, TIME, now) && lease.claim(&store, TIME, now + LONGEST_PAUSE));
    }
}
