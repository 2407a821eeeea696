//! One worker's links, and the choice of one for each client.

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use rustls::ServerConfig;
use vestibule_transport::link::control::Status;
use vestibule_transport::link::{Link, OpenError, Pool, Stream};

use crate::program::Pass;

/// How long a new client waits for a ready enclave, which bridges a quick restart.
const LINK_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(crate) struct Links(Pool<Member>);

/// A link whose enclave has said how it is.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) cid: u32,
    pub(crate) link: Link,
    pub(crate) status: Status,
    pub(crate) pass: Pass,
    /// For each port whose sessions end here, what serves it with this enclave's key.
    pub(crate) tls: BTreeMap<u16, Arc<ServerConfig>>,
}

impl Member {
    pub(crate) fn is_ready(&self) -> bool {
        self.status.ready && self.link.takes_streams()
    }

    fn serves(&self, port: u16) -> bool {
        self.status.ready && self.pass.borrow().as_ref().is_some_and(|it| it.takes_clients_of(port))
    }
}

impl AsRef<Link> for Member {
    fn as_ref(&self) -> &Link {
        &self.link
    }
}

impl Links {
    /// Opens a stream on the least loaded link of any ready enclave, and a full one last.
    pub(crate) async fn open(
        &self,
        port: u16,
        opening: &[u8],
    ) -> Result<(Stream, Pass), OpenError> {
        let load = |member: &Member| {
            member.serves(port).then(|| (member.status.full, member.link.stream_count()))
        };
        self.0.open(opening, LINK_WAIT, load, |member| member.pass.clone()).await
    }

    /// The key of a ready enclave. They take turns.
    pub(crate) fn tls_config(&self, port: u16) -> Option<Arc<ServerConfig>> {
        let has_key = |member: &Member| member.serves(port) && member.tls.contains_key(&port);
        self.0.pick(|member| has_key(member).then_some(()), |member| member.tls[&port].clone())
    }

    pub(crate) fn retire_all(&self) {
        self.members().iter().for_each(|member| member.link.retire());
    }

    pub(crate) fn any_ready(&self) -> bool {
        self.members().iter().any(Member::is_ready)
    }

    /// Whether all that clients sent has been written.
    pub(crate) fn is_flushed(&self) -> bool {
        self.members().iter().all(|member| member.link.backlog() == 0)
    }

    pub(crate) fn update(&self, member: Member) {
        self.0.insert(member);
    }

    pub(crate) fn remove(&self, link: &Link) {
        self.members().retain(|member| member.link != *link);
    }

    pub(crate) fn members(&self) -> MutexGuard<'_, Vec<Member>> {
        self.0.entries()
    }
}
