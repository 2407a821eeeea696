//! The links that can carry egress, and the choice of one.

use std::io;
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::sync::SetOnce;
use vestibule_transport::link::{Link, OpenError, Pool, Stream};

/// Long enough for the enclave's start, and for a restart of the proxy.
const LINK_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct EgressPool {
    links: Pool<Entry>,
    first_link: SetOnce<()>,
}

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
        self.links.entries().retain(|entry| entry.link.takes_streams());
        self.links.insert(Entry { link, worker: thread::current().id() });
        let _ = self.first_link.set(());
    }

    pub(super) async fn first_link(&self) {
        self.first_link.wait().await;
    }

    /// A link of the caller's own worker is best, since its writes then share batches.
    pub(super) async fn open(&self, opening: &[u8]) -> io::Result<Stream> {
        let rank = |entry: &Entry| {
            Some((entry.worker != thread::current().id(), entry.link.stream_count()))
        };
        match self.links.open(opening, LINK_WAIT, rank, |_| ()).await {
            Ok((stream, ())) => Ok(stream),
            Err(OpenError::Closed) => {
                Err(io::Error::other("no vestibule-proxy is linked to this enclave"))
            }
            Err(error) => Err(io::Error::other(error)),
        }
    }
}
