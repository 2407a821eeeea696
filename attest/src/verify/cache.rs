use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::Refusal;

/// An LRU cache of the successes of a costly check, by the exact input that was checked.
///
/// Keys are compared, not hashed: they are kilobytes long and differ early.
pub(crate) struct Cache<K, V> {
    capacity: usize,
    newest_first: Mutex<VecDeque<(K, Slot<V>)>>,
}

type Slot<V> = Arc<OnceLock<Result<Arc<V>, Refusal>>>;

impl<K, V> Cache<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, newest_first: Mutex::default() }
    }

    /// Threads that bring the same key at once share one run of `check`.
    pub(crate) fn get_or_check<Q>(
        &self,
        key: &Q,
        check: impl FnOnce() -> Result<V, Refusal>,
    ) -> Result<Arc<V>, Refusal>
    where
        Q: ToOwned<Owned = K> + ?Sized,
        K: PartialEq<Q>,
    {
        let slot = {
            let mut entries = self.entries();
            let known = entries.iter().position(|(known, _)| known == key);
            let entry = known.and_then(|position| entries.remove(position));
            let entry = entry.unwrap_or_else(|| (key.to_owned(), Slot::default()));
            let slot = Arc::clone(&entry.1);
            entries.push_front(entry);
            // One over, so that an input that is about to fail displaces nothing good.
            entries.truncate(self.capacity + 1);
            slot
        };
        let mut checked_here = false;
        let outcome = slot.get_or_init(|| {
            checked_here = true;
            check().map(Arc::new)
        });
        if checked_here {
            let mut entries = self.entries();
            entries.retain(|(_, other)| outcome.is_ok() || !Arc::ptr_eq(other, &slot));
            entries.truncate(self.capacity);
        }
        outcome.clone()
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<(K, Slot<V>)>> {
        self.newest_first.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cache({} of {})", self.entries().len(), self.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_cached(cache: &Cache<String, ()>, key: &str) -> bool {
        cache.get_or_check(key, || Err(Refusal::Signature)).is_ok()
    }

    fn cache_of(keys: &[&str]) -> Cache<String, ()> {
        let cache = Cache::new(2);
        for key in keys {
            cache.get_or_check(*key, || Ok(())).unwrap();
        }
        cache
    }

    #[test]
    fn evicts_the_least_recently_used() {
        let cache = cache_of(&["a", "b", "a", "c"]);
        assert_eq!(["a", "b", "c"].map(|key| is_cached(&cache, key)), [true, false, true]);
    }

    #[test]
    fn failures_are_not_kept_and_displace_nothing() {
        let cache = cache_of(&["a", "b"]);
        assert!(["x", "y", "z"].iter().all(|key| !is_cached(&cache, key)));
        assert!(is_cached(&cache, "a") && is_cached(&cache, "b"));
        assert!(cache.get_or_check("z", || Ok(())).is_ok());
    }
}
