//! A listener on a loop.

use std::time::Instant;

use tokio::sync::oneshot;

use super::poller::{Poller, Token};
use crate::net::listener::{Attempt, ERROR_PAUSE};
use crate::{BareSocket, Listener};

/// A burst of new clients must not keep the open ones waiting.
const ACCEPTS_PER_TURN: usize = 32;

pub(super) struct LoopListener {
    pub(super) listener: Listener,
    pub(super) accept: Box<dyn FnMut(BareSocket) + Send>,
    /// Is told only if the listener cannot be watched.
    pub(super) failed: oneshot::Sender<std::io::Error>,
    pub(super) has_warned: bool,
}

impl LoopListener {
    /// Says whether more clients may be waiting.
    pub(super) fn take_turn(&mut self, token: Token, poller: &mut Poller, now: Instant) -> bool {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.listener.try_accept(&mut self.has_warned) {
                Attempt::Accepted(client) => (self.accept)(client),
                Attempt::Lost => {}
                Attempt::Empty => return false,
                Attempt::Failed => {
                    poller.remind(now + ERROR_PAUSE, token);
                    return false;
                }
            }
        }
        true
    }
}
