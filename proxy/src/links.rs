//! One worker's links, and the choice of one for each client.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustls::ServerConfig;
use tokio::sync::Notify;
use tokio::time::timeout;
use vestibule_transport::link::control::Status;
use vestibule_transport::link::{Link, OpenError, Stream};

use crate::lock::lock;
use crate::program::Pass;

/// How long a new client waits for a ready enclave, which bridges a quick restart.
const LINK_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(crate) struct Links {
    members: Mutex<Vec<Member>>,
    changed: Notify,
}

/// A link whose enclave has said how it is.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) cid: u32,
    pub(crate) link: Arc<Link>,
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
        self.is_ready() && self.pass.borrow().as_ref().is_some_and(|it| it.takes_clients_of(port))
    }
}

impl Links {
    /// Opens a stream on the least loaded link of any ready enclave, and a full one last.
    pub(crate) async fn open(
        &self,
        port: u16,
        opening: &[u8],
    ) -> Result<(Stream, Pass), OpenError> {
        let when_ready = async {
            loop {
                let changed = pin!(self.changed.notified());
                match self.try_open(port, opening) {
                    Err(OpenError::Closed) => changed.await,
                    outcome => return outcome,
                }
            }
        };
        timeout(LINK_WAIT, when_ready).await.unwrap_or(Err(OpenError::Closed))
    }

    fn try_open(&self, port: u16, opening: &[u8]) -> Result<(Stream, Pass), OpenError> {
        let mut members = self.members();
        let ready = members.iter().enumerate().filter(|(_, member)| member.serves(port));
        let (index, member) = ready
            .min_by_key(|(_, member)| (member.status.full, member.link.stream_count()))
            .ok_or(OpenError::Closed)?;
        let stream = member.link.open(opening).map(|stream| (stream, member.pass.clone()));
        // To the back, so that equally loaded links take turns.
        members[index..].rotate_left(1);
        stream
    }

    /// The key of a ready enclave. They take turns.
    pub(crate) fn tls_config(&self, port: u16) -> Option<Arc<ServerConfig>> {
        let mut members = self.members();
        let index = members
            .iter()
            .position(|member| member.serves(port) && member.tls.contains_key(&port))?;
        members[index..].rotate_left(1);
        members.last()?.tls.get(&port).cloned()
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
        let mut members = self.members();
        match members.iter_mut().find(|known| Arc::ptr_eq(&known.link, &member.link)) {
            Some(known) => *known = member,
            None => members.push(member),
        }
        self.changed.notify_waiters();
    }

    pub(crate) fn remove(&self, link: &Arc<Link>) {
        self.members().retain(|member| !Arc::ptr_eq(&member.link, link));
    }

    pub(crate) fn members(&self) -> MutexGuard<'_, Vec<Member>> {
        lock(&self.members)
    }
}
