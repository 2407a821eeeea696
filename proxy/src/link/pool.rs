//! One worker's links, and the choice of one for each client.

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use rustls::ServerConfig;
use vestibule_transport::link::{Link, OpenError, Pool, Stream};
use vestibule_transport::protocol::control::Status;

use crate::gateway::Authorization;

/// How long a new client waits for a ready enclave, which bridges a quick restart.
const LINK_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
#[repr(align(128))] // No two workers write to one cache line.
pub(crate) struct LinkPool(Pool<PoolEntry>);

/// A link whose enclave has sent its status.
#[derive(Clone, Debug)]
pub(crate) struct PoolEntry {
    pub(crate) cid: u32,
    pub(crate) link: Link,
    pub(crate) status: Status,
    pub(crate) authorization: Authorization,
    /// For each keyless TLS port, the configuration with this enclave's key.
    pub(crate) tls: BTreeMap<u16, Arc<ServerConfig>>,
}

impl PoolEntry {
    pub(crate) fn is_ready(&self) -> bool {
        self.status.ready && self.link.takes_streams()
    }

    /// Whether it is full, and its streams. It has none if it does not serve `port`.
    fn load(&self, port: u16) -> Option<(bool, usize)> {
        // A 0.1 enclave that has spent its budget refuses streams, and does not say that it is full.
        let is_full = self.status.full || self.link.is_refusing();
        self.serves(port).then(|| (is_full, self.link.stream_count()))
    }

    fn serves(&self, port: u16) -> bool {
        let workload = self.authorization.borrow();
        self.status.ready && workload.as_ref().is_some_and(|workload| workload.serves_port(port))
    }
}

impl AsRef<Link> for PoolEntry {
    fn as_ref(&self) -> &Link {
        &self.link
    }
}

impl LinkPool {
    /// Opens a stream on the least loaded link of any ready enclave, and a full one last.
    pub(crate) fn try_open(&self, port: u16, opening: &[u8]) -> Option<(Stream, Authorization)> {
        self.0.try_open(opening, |it| it.load(port), |it| it.authorization.clone())?.ok()
    }

    /// As [`try_open`](Self::try_open), but it waits a little for a link.
    pub(crate) async fn open(
        &self,
        port: u16,
        opening: &[u8],
    ) -> Result<(Stream, Authorization), OpenError> {
        self.0.open(opening, LINK_WAIT, |it| it.load(port), |it| it.authorization.clone()).await
    }

    /// The key of a ready enclave. The enclaves go round-robin.
    pub(crate) fn tls_config(&self, port: u16) -> Option<Arc<ServerConfig>> {
        let has_key = |entry: &PoolEntry| entry.serves(port) && entry.tls.contains_key(&port);
        self.0.pick(|entry| has_key(entry).then_some(()), |entry| entry.tls[&port].clone())
    }

    pub(crate) fn retire_all(&self) {
        self.entries().iter().for_each(|entry| entry.link.retire());
    }

    pub(crate) fn any_ready(&self) -> bool {
        self.entries().iter().any(PoolEntry::is_ready)
    }

    /// Whether all that clients sent has been written.
    pub(crate) fn is_flushed(&self) -> bool {
        self.entries().iter().all(|entry| entry.link.backlog() == 0)
    }

    pub(crate) fn update(&self, entry: PoolEntry) {
        self.0.insert(entry);
    }

    pub(crate) fn remove(&self, link: &Link) {
        self.entries().retain(|entry| entry.link != *link);
    }

    pub(crate) fn entries(&self) -> MutexGuard<'_, Vec<PoolEntry>> {
        self.0.entries()
    }
}
