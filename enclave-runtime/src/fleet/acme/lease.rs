//! Whose turn it is to order, and how long all must wait after a failure.
//!
//! It only saves the CA's limits. If enclaves that cannot reach each other both hold it, both
//! order, and the later certificate wins.

use std::time::Duration;

use bytes::{Buf, Bytes};

use crate::fleet::store::{Store, now_in_milliseconds, random};

const ENTRY: &str = "acme/lease";

/// Each failure waits four times as long, which stays within five failed validations an hour.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Lease {
    holder: u64,
    /// In milliseconds since 1970.
    until: u64,
    failures: u32,
}

impl Lease {
    /// Takes the lease for `time` and a margin, unless another's still runs.
    pub(super) fn claim(store: &Store, time: Duration) -> Option<Self> {
        let (old, now) = (Self::read(store), now_in_milliseconds());
        let new = Self { holder: u64::from_be_bytes(random()), ..old }.lasting(time + FIRST_PAUSE);
        let is_unchanged = |present: Option<&Bytes>| Self::decode(present.cloned()) == old;
        (old.until <= now && store.put_if(ENTRY, new.encode(), now, is_unchanged)).then_some(new)
    }

    /// Whether no later claim has arrived.
    pub(super) fn is_held(&self, store: &Store) -> bool {
        Self::read(store) == *self
    }

    pub(super) fn end(self, store: &Store, pause: Duration) {
        store.put(ENTRY, Self { failures: 0, ..self }.lasting(pause).encode());
    }

    /// Returns how long nobody will try again.
    pub(super) fn fail(self, store: &Store) -> Duration {
        let pause =
            FIRST_PAUSE.saturating_mul(4u32.saturating_pow(self.failures)).min(LONGEST_PAUSE);
        let failures = self.failures.saturating_add(1);
        store.put(ENTRY, Self { failures, ..self }.lasting(pause).encode());
        pause
    }

    fn lasting(self, time: Duration) -> Self {
        Self { until: now_in_milliseconds() + time.as_secs() * 1000, ..self }
    }

    fn read(store: &Store) -> Self {
        Self::decode(store.get(ENTRY))
    }

    fn encode(self) -> Bytes {
        let fields = [self.holder.to_be_bytes(), self.until.to_be_bytes()];
        [fields.as_flattened(), &self.failures.to_be_bytes()].concat().into()
    }

    fn decode(bytes: Option<Bytes>) -> Self {
        let decode = |mut bytes: Bytes| {
            let (holder, until) = (bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
            Some(Self { holder, until, failures: bytes.try_get_u32().ok()? })
        };
        bytes.and_then(decode).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_at_a_time_and_a_failure_holds_everyone_back() {
        let (store, time) = (Store::default(), Duration::from_secs(60));
        store.create(drop);
        let lease = Lease::claim(&store, time).unwrap();
        assert!(lease.is_held(&store) && Lease::claim(&store, time).is_none());
        lease.end(&store, Duration::ZERO);

        let lease = Lease::claim(&store, time).unwrap();
        assert_eq!(lease.fail(&store), FIRST_PAUSE);
        assert!(Lease::claim(&store, time).is_none());
        assert_eq!(Lease::read(&store).fail(&store), FIRST_PAUSE * 4);
        assert_eq!(Lease { failures: 99, ..lease }.fail(&store), LONGEST_PAUSE);
    }
}
