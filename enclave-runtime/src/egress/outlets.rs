//! The links that can carry egress, and the choice of one.

use std::io;
use std::pin::pin;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use vestibule_transport::link::{Link, OpenError, Stream};

use crate::state::lock;

/// It bridges the enclave's start, and a restart of the proxy.
const LINK_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Outlets {
    /// Each link, with the worker that drives it.
    links: Mutex<Vec<(Link, ThreadId)>>,
    added: Notify,
}

impl Outlets {
    pub(super) fn add(&self, link: Link) {
        let mut links = lock(&self.links);
        links.retain(|(link, _)| link.takes_streams());
        links.push((link, thread::current().id()));
        self.added.notify_waiters();
    }

    pub(super) async fn open(&self, opening: &[u8]) -> io::Result<Stream> {
        let when_linked = async {
            loop {
                let added = pin!(self.added.notified());
                match self.try_open(opening) {
                    None => added.await,
                    Some(Err(OpenError::Closed)) => {}
                    Some(outcome) => return outcome.map_err(io::Error::other),
                }
            }
        };
        let unlinked = |_| Err(io::Error::other("no vestibule-proxy is linked to this enclave"));
        timeout(LINK_WAIT, when_linked).await.unwrap_or_else(unlinked)
    }

    /// A link of the caller's own worker is best, since its writes then share batches.
    fn try_open(&self, opening: &[u8]) -> Option<Result<Stream, OpenError>> {
        let (links, here) = (lock(&self.links), thread::current().id());
        let usable = links.iter().filter(|(link, _)| link.takes_streams());
        let (link, _) =
            usable.min_by_key(|(link, worker)| (*worker != here, link.stream_count()))?;
        Some(link.open(opening))
    }
}
