//! Busy polling for a reply that is about to come.
//!
//! A core that has gone idle takes about as long to wake as a fast enclave takes to reply. So after
//! a single message the proxy polls the link for a moment, but only while replies do come that
//! soon. A busy link, a slow app or a slow device never makes it spin.

use std::time::{Duration, Instant};

/// The longest that the link is polled for one reply.
const LIMIT: Duration = Duration::from_micros(75);

/// Polling starts after this many fast replies in a row, which a busy link does not get by chance.
const STREAK: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct BusyPoll {
    /// When a message went out, if it is the only one since the peer last sent any.
    single_message: Option<Instant>,
    messages: usize,
    fast_replies: u8,
}

impl BusyPoll {
    pub(super) fn sent(&mut self, messages: usize, now: Instant) {
        self.messages = self.messages.saturating_add(messages);
        self.single_message = (self.messages == 1).then_some(now);
    }

    pub(super) fn received(&mut self, now: Instant) {
        self.fast_replies =
            if self.is_within_limit(now) { self.fast_replies.saturating_add(1) } else { 0 };
        self.messages = 0;
        self.single_message = None;
    }

    /// The poll must not call `sched_yield`: that gains a tenth on new connections, but makes one
    /// client's latency 30 times worse beside a busy process.
    pub(super) fn should_poll(&self, now: Instant) -> bool {
        self.fast_replies >= STREAK && self.is_within_limit(now)
    }

    fn is_within_limit(&self, now: Instant) -> bool {
        self.single_message.is_some_and(|sent| now.duration_since(sent) < LIMIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends `messages` that are answered after `delay`, and says whether it polled for them.
    fn exchange(busy_poll: &mut BusyPoll, messages: usize, delay: Duration) -> bool {
        let start = Instant::now();
        busy_poll.sent(messages, start);
        let polled = busy_poll.should_poll(start);
        assert!(!busy_poll.should_poll(start + LIMIT));
        busy_poll.received(start + delay);
        assert!(!busy_poll.should_poll(start + delay));
        polled
    }

    #[test]
    fn only_a_single_message_after_fast_replies_is_polled_for() {
        let mut busy_poll = BusyPoll::default();
        let quick = LIMIT / 2;
        let slow = LIMIT * 2;
        for (messages, delay) in [(1, slow), (2, quick), (1, slow)] {
            assert!((0..STREAK).all(|_| !exchange(&mut busy_poll, 1, quick)));
            assert!((0..300).all(|_| exchange(&mut busy_poll, 1, quick)));
            assert_eq!(exchange(&mut busy_poll, messages, delay), messages == 1);
        }
    }
}
