//! Receive windows, and the budget that backs them.
//!
//! Credit is reserved before it is granted. So there is always memory for what a peer may send,
//! and a link's reader never has to pause because one stream's reader is slow.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A first window must hold a stream's header, and is at most yamux's own.
pub(crate) const FIRST_WINDOWS: std::ops::RangeInclusive<u32> = 1024..=256 * 1024;

pub(super) const MAX_WINDOW: u32 = 4 * 1024 * 1024;

const GROWTH_FACTOR: u32 = 4;

/// One growth takes at most this share of what is left for growing, so that windows get smaller
/// as the budget fills instead of a few streams taking it all.
const GROWTH_SHARE: usize = 32;

/// The memory that a process may promise to the senders on all its links. Clones share it.
///
/// Half is kept for first windows, so that bulk transfers cannot keep new streams out.
#[derive(Clone, Debug)]
pub struct Budget {
    total: usize,
    reserved: Arc<AtomicUsize>,
}

impl Budget {
    /// A budget of `bytes`. Nothing is allocated until data waits for a slow reader.
    pub fn new(bytes: usize) -> Self {
        Self { total: bytes, reserved: Arc::default() }
    }

    /// How much is promised now.
    pub(super) fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn reserve(&self, bytes: usize) -> bool {
        let fits = |reserved: usize| reserved.checked_add(bytes).filter(|&sum| sum <= self.total);
        self.reserved.fetch_update(Relaxed, Relaxed, fits).is_ok()
    }

    fn spare_for_one_growth(&self) -> u32 {
        let spare = (self.total / 2).saturating_sub(self.reserved()) / GROWTH_SHARE;
        u32::try_from(spare).unwrap_or(u32::MAX)
    }
}

/// What one stream's peer may send. `size` bytes of the budget are held until it is dropped.
#[derive(Debug)]
pub(super) struct ReceiveWindow {
    size: u32,
    credit: u32,
    /// The peer has said that it waits for credit, and has sent nothing since.
    peer_blocked: bool,
    budget: Budget,
}

impl ReceiveWindow {
    pub(super) fn open(size: u32, budget: &Budget) -> Option<Self> {
        let window = || Self { size, credit: size, peer_blocked: false, budget: budget.clone() };
        budget.reserve(size as usize).then(window)
    }

    pub(super) fn credit(&self) -> u32 {
        self.credit
    }

    /// Counts bytes of a frame that was checked against [`Self::credit`].
    pub(super) fn spend(&mut self, bytes: u32) {
        self.credit -= bytes;
        self.peer_blocked = false;
    }

    pub(super) fn mark_peer_blocked(&mut self) {
        self.peer_blocked = true;
    }

    /// The credit to grant now, if it is worth a frame, given how much is still `unread`.
    pub(super) fn grant(&mut self, unread: u32) -> Option<u32> {
        // The sender waits and the reader has caught up: only the window holds them back.
        if unread == 0 && std::mem::take(&mut self.peer_blocked) {
            self.grow();
        }
        let free = self.size - self.credit - unread;
        (free >= self.size / 2).then(|| {
            self.credit += free;
            free
        })
    }

    fn grow(&mut self) {
        let wanted = (self.size * GROWTH_FACTOR).min(MAX_WINDOW) - self.size;
        let growth = wanted.min(self.budget.spare_for_one_growth());
        if self.budget.reserve(growth as usize) {
            self.size += growth;
        }
    }
}

impl Drop for ReceiveWindow {
    fn drop(&mut self) {
        self.budget.reserved.fetch_sub(self.size as usize, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: u32 = 16 * 1024;

    /// The sender uses all its credit and waits, and the reader leaves `unread` bytes.
    fn exhaust_credit(window: &mut ReceiveWindow, unread: u32) {
        window.spend(window.credit());
        window.mark_peer_blocked();
        window.grant(unread);
    }

    #[test]
    fn a_window_grows_only_for_a_reader_that_keeps_up() {
        let budget = Budget::new(1 << 30);
        let mut window = ReceiveWindow::open(FIRST, &budget).unwrap();
        (0..10).for_each(|_| exhaust_credit(&mut window, 1));
        assert_eq!(window.size, FIRST);
        (0..10).for_each(|_| exhaust_credit(&mut window, 0));
        assert_eq!((window.credit(), budget.reserved()), (MAX_WINDOW, MAX_WINDOW as usize));
        drop(window);
        assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn growth_leaves_half_the_budget_for_new_streams() {
        let budget = Budget::new(1024 * FIRST as usize);
        let mut greedy = ReceiveWindow::open(FIRST, &budget).unwrap();
        let mut others: Vec<_> =
            (0..100).filter_map(|_| ReceiveWindow::open(FIRST, &budget)).collect();
        for window in others.iter_mut().chain([&mut greedy]) {
            (0..100).for_each(|_| exhaust_credit(window, 0));
        }
        let late: Vec<_> = std::iter::from_fn(|| ReceiveWindow::open(FIRST, &budget)).collect();
        assert_eq!(late.len(), 512);
    }
}
