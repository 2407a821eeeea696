//! Receive windows, and the budget that backs their growth.
//!
//! Every stream has a first window, so the limit on streams bounds those. Credit beyond it is
//! reserved before it is granted, and recalled once it goes unused. So a link's reader never has to
//! pause because one stream's reader is slow, and what a stream did earlier costs the others nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// A first window must hold a stream's header, and is at most yamux's own.
pub(crate) const FIRST_WINDOWS: std::ops::RangeInclusive<u32> = 1024..=256 * 1024;

pub(super) const MAX_WINDOW: u32 = 4 * 1024 * 1024;

const GROWTH_FACTOR: u32 = 4;

/// One growth takes at most this share of what is left, so that windows get smaller as the budget
/// fills instead of a few streams taking it all.
const GROWTH_SHARE: usize = 32;

/// How often the use of grown windows is reviewed.
pub(crate) const REVIEW_PERIOD: Duration = Duration::from_millis(50);

/// While the budget is ample, a window is kept through this many reviews that find it little used.
/// A client that pauses between transfers then need not grow it again.
const IDLE_REVIEWS: u8 = 100;

/// The memory that a process may promise, beyond first windows, to the senders on all its links.
/// Clones share it.
///
/// When it is spent, windows stop growing. No stream is refused or cut.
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
    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn is_ample(&self) -> bool {
        self.reserved() <= self.total / 4
    }

    /// Reserves as much of `wanted` as one growth may have.
    fn reserve(&self, wanted: u32) -> u32 {
        let mut granted = 0;
        let _ = self.reserved.fetch_update(Relaxed, Relaxed, |reserved| {
            let share = (self.total - reserved) / GROWTH_SHARE;
            granted = wanted.min(u32::try_from(share).unwrap_or(u32::MAX));
            Some(reserved + granted as usize)
        });
        granted
    }

    fn release(&self, bytes: u32) {
        if bytes > 0 {
            self.reserved.fetch_sub(bytes as usize, Relaxed);
        }
    }
}

/// What one stream's peer may send. It holds `size - first` bytes of the budget.
#[derive(Debug)]
pub(super) struct ReceiveWindow {
    first: u32,
    /// Never less than the credit and the unread bytes together.
    size: u32,
    credit: u32,
    /// Since the last review.
    arrived: u32,
    idle_reviews: u8,
    /// Bytes that are read and credit that is returned go to the budget, and not back to the peer.
    is_shrinking: bool,
    /// The peer has said that it waits for credit, and has sent nothing since.
    peer_blocked: bool,
    budget: Budget,
}

impl ReceiveWindow {
    pub(super) fn new(first: u32, budget: &Budget) -> Self {
        Self {
            first,
            size: first,
            credit: first,
            arrived: 0,
            idle_reviews: 0,
            is_shrinking: false,
            peer_blocked: false,
            budget: budget.clone(),
        }
    }

    pub(super) fn first(&self) -> u32 {
        self.first
    }

    pub(super) fn credit(&self) -> u32 {
        self.credit
    }

    /// Counts bytes of a frame that was checked against [`Self::credit`].
    pub(super) fn spend(&mut self, bytes: u32) {
        self.credit -= bytes;
        self.arrived = self.arrived.saturating_add(bytes);
        self.peer_blocked = false;
    }

    /// Takes back credit that the peer has given up, and that was checked against [`Self::credit`].
    pub(super) fn take_back(&mut self, bytes: u32) {
        self.credit -= bytes;
    }

    pub(super) fn mark_peer_blocked(&mut self) {
        self.peer_blocked = true;
    }

    /// For a stream that will receive no more: keeps only what is still `unread`.
    pub(super) fn close(&mut self, unread: u32) {
        self.credit = 0;
        self.is_shrinking = true;
        self.shrink(unread);
    }

    /// The credit to grant now, if it is worth a frame, given how much is still `unread`.
    pub(super) fn grant(&mut self, unread: u32) -> Option<u32> {
        if self.is_shrinking {
            self.shrink(unread);
        }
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

    pub(super) fn needs_review(&self) -> bool {
        self.size > self.first && !self.is_shrinking
    }

    /// Says whether to recall the peer's credit. Call it every [`REVIEW_PERIOD`].
    pub(super) fn review(&mut self, unread: u32) -> bool {
        if !self.needs_review() {
            return false;
        }
        let is_idle = std::mem::take(&mut self.arrived) < self.size / GROWTH_FACTOR;
        self.idle_reviews = if is_idle { self.idle_reviews + 1 } else { 0 };
        self.is_shrinking =
            is_idle && (self.idle_reviews >= IDLE_REVIEWS || !self.budget.is_ample());
        if self.is_shrinking {
            self.shrink(unread);
        }
        self.is_shrinking
    }

    fn grow(&mut self) {
        self.size += self.budget.reserve((self.size * GROWTH_FACTOR).min(MAX_WINDOW) - self.size);
        self.is_shrinking = false;
        self.idle_reviews = 0;
    }

    fn shrink(&mut self, unread: u32) {
        let needed = self.first.max(self.credit + unread);
        self.budget.release(self.size - needed);
        self.size = needed;
    }
}

impl Drop for ReceiveWindow {
    fn drop(&mut self) {
        self.budget.release(self.size - self.first);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: u32 = 16 * 1024;
    const GROWN: usize = (MAX_WINDOW - FIRST) as usize;

    /// The sender uses all its credit and waits, and the reader leaves `unread` bytes.
    fn exhaust_credit(window: &mut ReceiveWindow, unread: u32) {
        window.spend(window.credit());
        window.mark_peer_blocked();
        window.grant(unread);
    }

    /// A window that has grown as far as it may, and has then had a review.
    fn grown(budget: &Budget) -> ReceiveWindow {
        let mut window = ReceiveWindow::new(FIRST, budget);
        (0..100).for_each(|_| exhaust_credit(&mut window, 0));
        assert!(!window.review(0));
        window
    }

    #[test]
    fn a_window_grows_only_for_a_reader_that_keeps_up() {
        let budget = Budget::new(1 << 30);
        let mut window = ReceiveWindow::new(FIRST, &budget);
        (0..10).for_each(|_| exhaust_credit(&mut window, 1));
        assert_eq!(window.size, FIRST);
        (0..10).for_each(|_| exhaust_credit(&mut window, 0));
        assert_eq!((window.credit(), budget.reserved()), (MAX_WINDOW, GROWN));
        drop(window);
        assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn an_idle_window_is_kept_for_a_while_unless_the_budget_is_tight() {
        for (total, reviews) in [(1 << 30, IDLE_REVIEWS), (2 * GROWN, 1)] {
            let mut window = grown(&Budget::new(total));
            assert_eq!((1..=u8::MAX).find(|_| window.review(0)), Some(reviews));
        }
    }

    #[test]
    fn a_window_is_kept_for_bulk_and_not_for_small_requests() {
        let mut window = grown(&Budget::new(2 * GROWN));
        exhaust_credit(&mut window, 0);
        assert!(!window.review(0));
        window.spend(1000);
        assert!(window.review(0));
    }

    #[test]
    fn recalled_credit_stays_reserved_until_it_is_returned_or_read() {
        let budget = Budget::new(2 * GROWN);
        let mut window = grown(&budget);
        assert!(window.review(0));
        assert_eq!((window.grant(0), budget.reserved()), (None, GROWN));
        window.spend(100_000);
        window.take_back(window.credit() - FIRST);
        assert_eq!((window.grant(100_000), budget.reserved()), (None, 100_000));
        assert_eq!((window.grant(0), budget.reserved()), (None, 0));
    }
}
