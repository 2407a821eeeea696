//! A link on a loop: its turn, its pings, and the review of its windows.

use std::task::Waker;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::poller::{Poller, Token};
use super::relays::Relays;
use crate::link::{Core, Driver, LinkError, REVIEW_PERIOD, Stream};

/// How many pings go unanswered within the time-out.
const PINGS_PER_TIMEOUT: u32 = 8;

/// A link as it is given to a loop.
pub(super) struct NewLink {
    pub(super) driver: Driver,
    pub(super) keepalive_timeout: Duration,
    pub(super) accept: Box<dyn FnMut(Stream) + Send>,
    pub(super) ended: oneshot::Sender<Result<(), LinkError>>,
}

pub(super) struct LoopLink {
    pub(super) link: NewLink,
    token: Token,
    /// Gets the link a turn, when a stream has queued something.
    waker: Waker,
    keepalive: Keepalive,
    next_review: Option<Instant>,
    watches_output: bool,
    changed: Vec<u32>,
}

/// Counts pings and not time, so a pause of our own is never blamed on the peer.
#[derive(Debug)]
struct Keepalive {
    timeout: Duration,
    next_ping: Instant,
    unanswered: u32,
}

/// What a link needs after its turn.
pub(super) enum Next {
    Turn,
    Event,
    End(Result<(), LinkError>),
}

impl LoopLink {
    pub(super) fn new(link: NewLink, token: Token, waker: Waker, now: Instant) -> Self {
        Self {
            keepalive: Keepalive { timeout: link.keepalive_timeout, next_ping: now, unanswered: 0 },
            link,
            token,
            waker,
            next_review: None,
            watches_output: false,
            changed: Vec::new(),
        }
    }

    /// Writes what waits, reads once, and passes on what came while it is still in the cache.
    pub(super) fn take_turn(
        &mut self,
        relays: &mut Relays<'_>,
        poller: &mut Poller,
        now: Instant,
    ) -> Result<Next, LinkError> {
        let shared = self.link.driver.shared.clone();
        let mut core = shared.lock();
        core.driver = None;
        if std::mem::take(&mut self.link.driver.input.readiness.writable) {
            core.is_full = false;
        }
        self.run_timers(&mut core, poller, now)?;
        core.flush();
        if self.link.driver.input.read(&mut core, now)? > 0 {
            self.keepalive.unanswered = 0;
            std::mem::swap(&mut self.changed, &mut core.session.changed);
            relays.write_small_messages(&shared, &mut core, &mut self.changed);
            let opened = std::mem::take(&mut core.session.incoming);
            // Streams take the lock themselves.
            drop(core);
            for id in opened {
                (self.link.accept)(Stream { shared: shared.clone(), id });
            }
            self.changed.drain(..).for_each(|key| relays.advance(key, poller));
            core = shared.lock();
            self.link.driver.input.recall_loans(&mut core);
            core.flush();
        }
        core.session.schedule_writers();
        core.session.changed.drain(..).for_each(|key| relays.schedule(key));
        self.plan(&mut core, poller, now)
    }

    fn run_timers(
        &mut self,
        core: &mut Core,
        poller: &mut Poller,
        now: Instant,
    ) -> Result<(), LinkError> {
        if self.keepalive.should_ping(now)? {
            core.session.ping(now);
            poller.remind(self.keepalive.next_ping, self.token);
        }
        if self.next_review.take_if(|time| *time <= now).is_some() {
            core.session.review_windows();
        }
        Ok(())
    }

    fn plan(
        &mut self,
        core: &mut Core,
        poller: &mut Poller,
        now: Instant,
    ) -> Result<Next, LinkError> {
        let input = &mut self.link.driver.input;
        if let Some(outcome) = input.outcome(core) {
            return Ok(Next::End(outcome));
        }
        if core.session.needs_review && self.next_review.is_none() {
            poller.remind(*self.next_review.insert(now + REVIEW_PERIOD), self.token);
        }
        if std::mem::replace(&mut self.watches_output, core.is_full) != core.is_full {
            poller.watch_output(&*input.socket, self.token, core.is_full)?;
        }
        if input.readiness.readable || core.session.can_schedule_writers() {
            return Ok(Next::Turn);
        }
        core.driver = Some(self.waker.clone());
        Ok(Next::Event)
    }

    /// Ends the link, and has its relays deliver what did arrive.
    pub(super) fn end(
        self,
        outcome: Result<(), LinkError>,
        relays: &mut Relays<'_>,
        poller: &Poller,
    ) {
        let NewLink { driver, ended, .. } = self.link;
        poller.remove(&*driver.input.socket);
        let shared = driver.shared.clone();
        drop(driver);
        std::mem::take(&mut shared.lock().session.changed)
            .into_iter()
            .for_each(|key| relays.schedule(key));
        let _ = ended.send(outcome);
    }
}

impl Keepalive {
    fn should_ping(&mut self, now: Instant) -> Result<bool, LinkError> {
        if now < self.next_ping {
            return Ok(false);
        }
        self.next_ping = now + (self.timeout / PINGS_PER_TIMEOUT).max(Duration::from_millis(1));
        self.unanswered += 1;
        if self.unanswered > PINGS_PER_TIMEOUT {
            return Err(LinkError::Silent(self.timeout));
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of `seconds` at which a silent peer is given up.
    fn given_up(seconds: impl IntoIterator<Item = u64>) -> Option<u64> {
        let start = Instant::now();
        let mut keepalive =
            Keepalive { timeout: Duration::from_secs(8), next_ping: start, unanswered: 0 };
        let fails =
            |&second: &u64| keepalive.should_ping(start + Duration::from_secs(second)).is_err();
        seconds.into_iter().find(fails)
    }

    #[test]
    fn a_peer_is_given_up_after_its_own_silence_and_not_after_our_pause() {
        assert_eq!(given_up(0..100), Some(8));
        assert_eq!(given_up([0, 0, 1].into_iter().chain(1000..2000)), Some(1006));
    }
}
