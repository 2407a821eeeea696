//! A set of links, and the choice of one for each new stream.

use std::pin::pin;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Link, OpenError, Stream};
use crate::lock;

/// How long a full link is given to catch up before the next try.
const FULL_PAUSE: Duration = Duration::from_millis(10);

/// Links, each in an entry `T` with whatever its owner knows about it.
#[derive(Debug)]
pub struct Pool<T> {
    entries: Mutex<Vec<T>>,
    changed: Notify,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { entries: Mutex::default(), changed: Notify::new() }
    }
}

impl<T: AsRef<Link>> Pool<T> {
    /// Adds an entry, or replaces the one for the same link.
    pub fn insert(&self, entry: T) {
        let mut entries = self.entries();
        match entries.iter_mut().find(|known| known.as_ref() == entry.as_ref()) {
            Some(known) => *known = entry,
            None => entries.push(entry),
        }
        self.changed.notify_waiters();
    }

    /// Locks the entries, to look at them or to remove some.
    pub fn entries(&self) -> MutexGuard<'_, Vec<T>> {
        lock(&self.entries)
    }

    /// Calls `take` on the entry of the lowest rank whose link takes streams. Equal ones go
    /// round-robin, and one with no rank is skipped.
    pub fn pick<R: Ord, U>(
        &self,
        rank: impl Fn(&T) -> Option<R>,
        take: impl FnOnce(&T) -> U,
    ) -> Option<U> {
        let mut entries = self.entries();
        let usable = entries.iter().enumerate().filter(|(_, entry)| entry.as_ref().takes_streams());
        let (_, index) = usable.filter_map(|(index, entry)| Some((rank(entry)?, index))).min()?;
        entries[index..].rotate_left(1);
        entries.last().map(take)
    }

    /// Opens a stream on the link that [`pick`](Self::pick) chooses, if there is one, and returns it
    /// with what `take` makes of its entry.
    pub fn try_open<R: Ord, U>(
        &self,
        opening: &[u8],
        rank: impl Fn(&T) -> Option<R>,
        take: impl FnOnce(&T) -> U,
    ) -> Option<Result<(Stream, U), OpenError>> {
        self.pick(rank, |entry| Ok((entry.as_ref().open(opening)?, take(entry))))
    }

    /// As [`try_open`](Self::try_open), but if there is no link, or it is full, it waits up to `wait`.
    pub async fn open<R: Ord, U>(
        &self,
        opening: &[u8],
        wait: Duration,
        rank: impl Fn(&T) -> Option<R>,
        take: impl Fn(&T) -> U,
    ) -> Result<(Stream, U), OpenError> {
        let mut error = OpenError::Closed;
        let when_linked = async {
            loop {
                let changed = pin!(self.changed.notified());
                match self.try_open(opening, &rank, &take) {
                    // That link has just ended, and the next pick skips it.
                    Some(Err(OpenError::Closed)) => {}
                    Some(Err(OpenError::Full)) => {
                        error = OpenError::Full;
                        sleep(FULL_PAUSE).await;
                    }
                    Some(outcome) => return outcome,
                    None => changed.await,
                }
            }
        };
        timeout(wait, when_linked).await.unwrap_or(Err(error))
    }
}
