//! Staying awake for an answer that is about to come.
//!
//! A core that has gone idle takes about as long to wake as a quick enclave takes to answer. So
//! after a lone message the parent keeps looking for a moment, but only while answers do come
//! that soon. A busy link, a slow app or a slow device never makes it spin.

use std::time::{Duration, Instant};

/// The longest that an answer is waited for awake.
const LIMIT: Duration = Duration::from_micros(75);

/// It takes this many quick answers in a row, which a busy link does not get by chance.
const STREAK: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct Vigil {
    /// When a message went out, if it is the only one since the peer last spoke.
    lone_message: Option<Instant>,
    messages: usize,
    quick_answers: u8,
}

impl Vigil {
    pub(super) fn sent(&mut self, messages: usize, now: Instant) {
        self.messages = self.messages.saturating_add(messages);
        self.lone_message = (self.messages == 1).then_some(now);
    }

    pub(super) fn heard(&mut self, now: Instant) {
        self.quick_answers =
            if self.is_within_limit(now) { self.quick_answers.saturating_add(1) } else { 0 };
        (self.messages, self.lone_message) = (0, None);
    }

    pub(super) fn should_stay_awake(&self, now: Instant) -> bool {
        self.quick_answers >= STREAK && self.is_within_limit(now)
    }

    fn is_within_limit(&self, now: Instant) -> bool {
        self.lone_message.is_some_and(|sent| now.duration_since(sent) < LIMIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends `messages` that are answered after `delay`, and says whether it stayed awake for them.
    fn exchange(vigil: &mut Vigil, messages: usize, delay: Duration) -> bool {
        let start = Instant::now();
        vigil.sent(messages, start);
        let stayed_awake = vigil.should_stay_awake(start);
        assert!(!vigil.should_stay_awake(start + LIMIT));
        vigil.heard(start + delay);
        assert!(!vigil.should_stay_awake(start + delay));
        stayed_awake
    }

    #[test]
    fn it_stays_awake_only_for_a_lone_message_after_quick_answers() {
        let (mut vigil, quick, slow) = (Vigil::default(), LIMIT / 2, LIMIT * 2);
        for (messages, delay) in [(1, slow), (2, quick), (1, slow)] {
            assert!((0..STREAK).all(|_| !exchange(&mut vigil, 1, quick)));
            assert!((0..300).all(|_| exchange(&mut vigil, 1, quick)));
            assert_eq!(exchange(&mut vigil, messages, delay), messages == 1);
        }
    }
}
