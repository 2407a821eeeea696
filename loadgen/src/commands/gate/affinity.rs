//! Keeps the generator on the same cores for a round.
//!
//! Left alone, it moves to whichever core a server is not on. Each server then keeps a core of its
//! own, and one core may be faster than another for seconds on end. With the generator held still,
//! both servers take their turns on the cores that remain.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// While it lives, this thread and those that it starts stay on a few cores.
pub(super) struct Affinity {
    allowed: CpuSet,
}

impl Affinity {
    /// Pins to the core that this thread is on, and enough after it to make `count`.
    ///
    /// If the kernel refuses, the gate only needs more rounds.
    pub(super) fn pin(count: usize) -> Option<Self> {
        let allowed = sched_getaffinity(None).ok()?;
        let mut chosen = CpuSet::new();
        let onward = (0..CpuSet::MAX_CPU).cycle().skip(sched_getcpu()).take(CpuSet::MAX_CPU);
        onward.filter(|&core| allowed.is_set(core)).take(count).for_each(|core| chosen.set(core));
        sched_setaffinity(None, &chosen).ok().map(|()| Self { allowed })
    }
}

impl Drop for Affinity {
    /// Otherwise the next round's servers would inherit the affinity.
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.allowed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_threads_are_pinned_until_it_is_dropped() {
        let cores =
            || std::thread::spawn(|| sched_getaffinity(None).unwrap().count()).join().unwrap();
        let before = cores();
        let affinity = Affinity::pin(1);
        assert_eq!(cores(), 1);
        drop(affinity);
        assert_eq!(cores(), before);
    }
}
