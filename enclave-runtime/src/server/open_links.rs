//! The links that are open, for the drain and the memory guard.

use std::sync::Mutex;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use vestibule_transport::link::Link;
use vestibule_transport::lock;

/// A link with this much unwritten has a parent that does not read.
const HEAVY_LINK: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct OpenLinks {
    links: Mutex<Vec<OpenLink>>,
    /// Each control stream holds a receiver.
    control_streams: watch::Sender<()>,
}

pub(super) struct OpenLink {
    pub(super) link: Link,
    pub(super) driver: AbortHandle,
    pub(super) takes_clients: bool,
}

impl OpenLinks {
    pub(super) fn add(&self, link: OpenLink) {
        let mut links = lock(&self.links);
        links.retain(|open| !open.driver.is_finished());
        links.push(link);
    }

    /// Whether no link can bring another client.
    pub(super) fn have_retired(&self) -> bool {
        lock(&self.links).iter().all(|open| !open.takes_clients || open.link.has_retired())
    }

    /// Ends the links whose parent does not read, and says whether there were any.
    pub(super) fn abort_heavy(&self) -> bool {
        let links = lock(&self.links);
        let heavy = links.iter().filter(|open| open.link.backlog() > HEAVY_LINK);
        heavy.inspect(|open| open.driver.abort()).count() > 0
    }

    /// Counts a control stream until the result is dropped.
    pub(super) fn count_control_stream(&self) -> impl Sized + use<> {
        self.control_streams.subscribe()
    }

    pub(super) fn has_control_streams(&self) -> bool {
        !self.control_streams.is_closed()
    }
}
