//! The links that are open, for the drain and the memory guard.

use std::sync::Mutex;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use vestibule_transport::link::Link;
use vestibule_transport::lock;

use crate::limits::FullLink;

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

    /// The links whose socket is full, each with the handle that ends it.
    pub(super) fn full(&self) -> Vec<FullLink<AbortHandle>> {
        let describe = |open: &OpenLink| {
            Some(FullLink {
                stalled_for: open.link.stalled_for()?,
                backlog: open.link.backlog() as u64,
                link: open.driver.clone(),
            })
        };
        lock(&self.links).iter().filter_map(describe).collect()
    }

    /// Counts a control stream until the result is dropped.
    pub(super) fn count_control_stream(&self) -> impl Sized + use<> {
        self.control_streams.subscribe()
    }

    pub(super) fn has_control_streams(&self) -> bool {
        !self.control_streams.is_closed()
    }
}
