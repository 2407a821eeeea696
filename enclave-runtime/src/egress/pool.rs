//! The links that can carry egress, and the choice of one.

use std::io;
use std::thread::{self, ThreadId};
use std::time::Duration;

use vestibule_transport::link::{Link, OpenError, Pool, Stream};

/// Long enough for the enclave's start, and for a restart of the proxy.
const LINK_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct EgressPool(Pool<Entry>);

struct Entry {
    link: Link,
    worker: ThreadId,
}

impl AsRef<Link> for Entry {
    fn as_ref(&self) -> &Link {
        &self.link
    }
}

impl EgressPool {
    /// Call this on the worker that drives `link`.
    pub(super) fn add(&self, link: Link) {
        self.0.entries().retain(|entry| entry.link.takes_streams());
        self.0.insert(Entry { link, worker: thread::current().id() });
    }

    /// A link of the caller's own worker is best, since its writes then share batches.
    pub(super) async fn open(&self, opening: &[u8]) -> io::Result<Stream> {
        let rank = |entry: &Entry| {
            Some((entry.worker != thread::current().id(), entry.link.stream_count()))
        };
        match self.0.open(opening, LINK_WAIT, rank, |_| ()).await {
            Ok((stream, ())) => Ok(stream),
            Err(OpenError::Closed) => {
                Err(io::Error::other("no vestibule-proxy is linked to this enclave"))
            }
            Err(error) => Err(io::Error::other(error)),
        }
    }
}
