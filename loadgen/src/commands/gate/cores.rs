//! Keeps the generator on the same cores for a round.
//!
//! Left alone, it moves to whichever core a server is not on. Each server then keeps a core of its
//! own, and one core may be faster than another for seconds on end. With the generator held still,
//! both servers take their turns on the cores that remain.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// While it lives, this thread and those that it starts stay on a few cores.
pub(super) struct Confinement {
    allowed: CpuSet,
}

impl Confinement {
    /// To the core that this thread is on, and enough after it to make `count`.
    ///
    /// If the kernel will not have that, the gate only needs more rounds.
    pub(super) fn to(count: usize) -> Option<Self> {
        let (allowed, mut chosen) = (sched_getaffinity(None).ok()?, CpuSet::new());
        let onward = (0..CpuSet::MAX_CPU).cycle().skip(sched_getcpu()).take(CpuSet::MAX_CPU);
        onward.filter(|&core| allowed.is_set(core)).take(count).for_each(|core| chosen.set(core));
        sched_setaffinity(None, &chosen).ok().map(|()| Self { allowed })
    }
}

impl Drop for Confinement {
    /// Or the next round's servers would inherit it.
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.allowed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_threads_are_confined_until_it_is_dropped() {
        let cores =
            || std::thread::spawn(|| sched_getaffinity(None).unwrap().count()).join().unwrap();
        let (before, confinement) = (cores(), Confinement::to(1));
        assert_eq!(cores(), 1);
        drop(confinement);
        assert_eq!(cores(), before);
    }
}
