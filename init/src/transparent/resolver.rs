//! The program's DNS server. It makes up addresses itself, and asks the parent for other records.
//! A name that the rules do not permit does not exist, and never leaves the enclave.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use enclave_runtime::supervisor::http_proxy::Dialer;
use simple_dns::RCODE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use vestibule_manifest::Egress;
use vestibule_transport::protocol::egress::Answer;
use vestibule_transport::{Socket, lock};

use super::dns::{A, AAAA, ANY, Outcome, Question};
use super::names::Names;
use crate::hosts::OWN_NAME;

/// Questions over UDP that wait for an answer, and connections. More are dropped, and asked again.
const MAX_CLIENTS: usize = 1024;
/// Of those, this many may wait for the parent, so that a silent one holds up no address.
const MAX_UPSTREAM: usize = 256;
const TCP_IDLE_TIME: Duration = Duration::from_secs(10);

pub(super) struct Resolver {
    dialer: Dialer,
    rules: Egress,
    names: Arc<Mutex<Names>>,
    clients: Arc<Semaphore>,
    upstream: Semaphore,
}

impl Resolver {
    pub(super) fn new(dialer: Dialer, rules: Egress, names: Arc<Mutex<Names>>) -> Self {
        let clients = Semaphore::new(MAX_CLIENTS).into();
        Self { dialer, rules, names, clients, upstream: Semaphore::new(MAX_UPSTREAM) }
    }

    pub(super) fn admit(&self) -> Option<OwnedSemaphorePermit> {
        self.clients.clone().try_acquire_owned().ok()
    }

    /// Answers a connection's questions in turn. Each message has its length before it.
    pub(super) async fn serve(&self, mut client: Socket) -> io::Result<()> {
        let Some(_permit) = self.admit() else { return Ok(()) };
        loop {
            let read = async {
                let mut query = vec![0; client.read_u16().await?.into()];
                client.read_exact(&mut query).await.map(|_| query)
            };
            let query = timeout(TCP_IDLE_TIME, read).await??;
            let reply = self.answer(&query, false).await.ok_or(io::ErrorKind::InvalidData)?;
            let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
            let message = [&length.to_be_bytes(), &reply[..]].concat();
            timeout(TCP_IDLE_TIME, client.write_all(&message)).await??;
        }
    }

    /// What is no question gets no reply.
    pub(super) async fn answer(&self, query: &[u8], is_udp: bool) -> Option<Vec<u8>> {
        let question = Question::parse(query)?;
        let outcome = match self.own_outcome(&question) {
            Some(outcome) => outcome,
            None => self.ask_parent(&question).await,
        };
        question.reply(outcome, is_udp)
    }

    fn own_outcome(&self, question: &Question) -> Option<Outcome> {
        let name = question.name.as_str();
        if !question.is_supported {
            return Some(Outcome::Error(RCODE::NotImplemented));
        }
        if let Some(address) = question.reversed_address() {
            let local = address.is_loopback().then_some("localhost");
            return Some(Outcome::Pointer(local.or(lock(&self.names).name(address))?.to_owned()));
        }
        // Some C libraries ask DNS before they read /etc/hosts.
        let is_local = name == OWN_NAME || name.rsplit('.').next() == Some("localhost");
        let exists = is_local || self.rules.permits_name(name);
        let may_be_asked = !is_local && self.rules.name_to_query(name).is_some();
        Some(match question.kind {
            A | ANY if is_local => Outcome::Address(Ipv4Addr::LOCALHOST),
            A | ANY if exists => Outcome::Address(lock(&self.names).address(name)),
            kind if may_be_asked && ![A, AAAA, ANY].contains(&kind) => return None,
            _ if exists || may_be_asked => Outcome::NoRecords,
            kind => {
                // Programs ask for both kinds of address at once.
                if kind != AAAA {
                    tracing::info!("no egress rule permits the name {name:?}");
                }
                Outcome::Error(RCODE::NameError)
            }
        })
    }

    async fn ask_parent(&self, Question { name, kind, .. }: &Question) -> Outcome {
        let Ok(_permit) = self.upstream.try_acquire() else {
            return Outcome::Error(RCODE::ServerFailure);
        };
        match self.dialer.query(name, *kind).await {
            Some(Answer::Records(reply)) if reply.is_empty() => Outcome::NoRecords,
            Some(Answer::Records(reply)) => Outcome::Upstream(reply),
            Some(Answer::NoSuchName) | None => Outcome::Error(RCODE::NameError),
            Some(answer) => {
                tracing::info!("the parent gives no records for {name:?}: {answer:?}");
                Outcome::Error(RCODE::ServerFailure)
            }
        }
    }
}
