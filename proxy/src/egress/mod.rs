//! A stream that an enclave has opened: authorized, dialled, and relayed while it is permitted.

mod credentials;
mod dns;
mod udp;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use vestibule_manifest::{Decision, Destination};
use vestibule_transport::Socket;
use vestibule_transport::event_loop::Ends;
use vestibule_transport::link::Stream;
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::egress::{Answer, MAX_ADDRESSES};

use crate::gateway::{self, Authorization, NOT_LISTED, Subject, UNLISTED, Verdict, Workload};
use crate::state::Proxy;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

const AT_LIMIT: &str = "the proxy is at its limit on connections";

/// Where a stream's bytes go on to.
enum Outbound {
    Tcp(Socket),
    Udp(UdpSocket),
}

/// What a stream asks for, on whose behalf.
struct Request<'a> {
    proxy: &'a Proxy,
    workload: Arc<Workload>,
    subject: Subject,
    destination: Destination,
    is_udp: bool,
}

/// `pending` is held until the stream has an egress permit, so that every stream is under a limit.
pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    index: usize,
    mut authorization: Authorization,
    mut stream: Stream,
    pending: OwnedSemaphorePermit,
) {
    let Ok(Ok(header)) = timeout(HEADER_TIMEOUT, StreamHeader::read(&mut stream)).await else {
        return;
    };
    let workload = authorization.borrow_and_update().clone();
    let is_udp = matches!(header, StreamHeader::Datagrams { .. });
    let (subject, destination, only) = match header {
        StreamHeader::Connect { destination, address } => (Subject::Egress, destination, address),
        StreamHeader::Datagrams { destination } => (Subject::Egress, destination, None),
        StreamHeader::LookUp { destination } => (Subject::LookUp, destination, None),
        StreamHeader::Query { name, kind } => {
            let answer = Box::pin(query(&proxy, workload.as_deref(), &name, kind, pending)).await;
            return drop(answer.write(&mut stream).await);
        }
        StreamHeader::Credentials => {
            let answer = Box::pin(give_credentials(&proxy, workload.as_deref())).await;
            return drop(answer.write(&mut stream).await);
        }
        _ => return,
    };
    let request = match (workload, destination.parse::<Destination>()) {
        (Some(workload), Ok(destination)) => {
            let destination = if is_udp { destination.over_udp() } else { destination };
            Request { proxy: &proxy, workload, subject, destination, is_udp }
        }
        (workload, parsed) => {
            let name = workload.as_ref().map_or(UNLISTED, |workload| &workload.name);
            let reason = parsed.map_or_else(|error| error.to_string(), |_| NOT_LISTED.to_owned());
            let detail = format!("{destination:?}: {reason}");
            proxy.audit.record(name, subject, Verdict::Denied, detail);
            return drop(Answer::Denied(reason).write(&mut stream).await);
        }
    };
    let Ok(_permit) = proxy.egress_permits.try_acquire() else {
        let refusal = request.fail(AT_LIMIT);
        return drop(refusal.write(&mut stream).await);
    };
    drop(pending);
    // Boxed, or every idle connection would keep the memory that connecting needed.
    let (answer, connected) = Box::pin(request.answer(only)).await;
    let (Ok(()), Some((socket, address))) = (answer.write(&mut stream).await, connected) else {
        return;
    };
    let relay = async {
        match socket {
            Outbound::Tcp(socket) => {
                let ends = Ends::FromLink(stream, socket.deregister());
                let ended = proxy.workers[index].event_loop.relay_until_dropped(ends).await;
                ended?.err().map(|error| error.to_string())
            }
            Outbound::Udp(socket) => {
                Box::pin(udp::relay(stream, &socket)).await.err().map(|error| error.to_string())
            }
        }
    };
    tokio::select! {
        biased;
        () = request.revoked(address, &mut authorization) => {}
        error = relay => {
            if let Some(error) = error {
                tracing::debug!(%error, "an egress connection was cut");
            }
        }
    }
}

async fn query(
    proxy: &Proxy,
    workload: Option<&Workload>,
    name: &str,
    kind: u16,
    pending: OwnedSemaphorePermit,
) -> Answer {
    let permitted = workload.map(|workload| workload.egress.name_to_query(name));
    let answer = match (permitted, proxy.egress_permits.try_acquire()) {
        (None, _) => Answer::Denied(NOT_LISTED.to_owned()),
        (Some(None), _) => Answer::Denied(Decision::Unlisted.to_string()),
        (_, Err(_)) => Answer::Failed(AT_LIMIT.to_owned()),
        (Some(Some(name)), Ok(_permit)) => {
            drop(pending);
            dns::query(name, kind).await
        }
    };
    let (verdict, outcome) = match &answer {
        Answer::Denied(reason) => (Verdict::Denied, reason.as_str()),
        Answer::Failed(reason) => (Verdict::Failed, reason.as_str()),
        _ => (Verdict::Allowed, "answered"),
    };
    let program = workload.map_or(UNLISTED, |workload| &workload.name);
    let detail = format_args!("records of type {kind} for {name:?}: {outcome}");
    proxy.audit.record(program, Subject::LookUp, verdict, detail);
    answer
}

/// A denial sends the enclave on to the metadata service, and that connection is audited.
async fn give_credentials(proxy: &Proxy, workload: Option<&Workload>) -> Answer {
    let is_permitted = |it: &&Workload| it.egress.decide(&proxy.metadata_endpoint).is_allowed();
    let source = credentials::Source::find(|name| std::env::var(name).ok());
    let Some((workload, source)) = workload.filter(is_permitted).zip(source) else {
        return Answer::Denied("the proxy has none for this enclave".to_owned());
    };
    let (verdict, outcome, answer) = match source.fetch().await {
        Ok(json) => {
            tracing::info!(workload = workload.name, "passing on credentials from {source}");
            (Verdict::Allowed, "given".to_owned(), Answer::Credentials(json))
        }
        Err(cause) => {
            tracing::warn!(workload = workload.name, "no credentials from {source}: {cause}");
            (Verdict::Failed, cause.clone(), Answer::Failed(format!("{source}: {cause}")))
        }
    };
    let detail = format_args!("credentials from {source}: {outcome}");
    proxy.audit.record(&workload.name, Subject::Egress, verdict, detail);
    answer
}

impl Request<'_> {
    async fn answer(&self, only: Option<IpAddr>) -> (Answer, Option<(Outbound, SocketAddr)>) {
        let addresses = match self.permitted_addresses(only).await {
            Ok(addresses) => addresses,
            Err(refusal) => return (refusal, None),
        };
        if self.subject == Subject::LookUp {
            self.record(Verdict::Allowed, format_args!("{addresses:?}"));
            return (Answer::Addresses(addresses.iter().map(SocketAddr::ip).collect()), None);
        }
        let source = self.workload.source_address;
        let connected = if self.is_udp {
            udp::connect(addresses, source).map(|(socket, to)| (Outbound::Udp(socket), to))
        } else {
            let connected = self.proxy.network.connect_to_any(&addresses, source).await;
            connected.map(|(socket, to)| (Outbound::Tcp(socket), to))
        };
        match connected {
            Ok((socket, address)) => {
                self.record(Verdict::Allowed, address);
                (Answer::Addresses(vec![address.ip()]), Some((socket, address)))
            }
            Err(error) => (self.fail(error), None),
        }
    }

    /// These very addresses are dialled, so a name cannot change its answer after the check.
    async fn permitted_addresses(&self, only: Option<IpAddr>) -> Result<Vec<SocketAddr>, Answer> {
        let destination = &self.destination;
        let port = self.destination.port();
        let decision = self.workload.egress.decide(destination);
        if !decision.is_allowed() {
            return Err(self.deny(decision.to_string()));
        }
        let found = match destination.address() {
            Some(address) => Ok(vec![(address, port).into()]),
            None => self.proxy.network.look_up(&destination.host(), port).await,
        };
        let mut permitted = Vec::new();
        let mut refusal = None;
        for address in found.map_err(|error| self.fail(error))?.into_iter().take(MAX_ADDRESSES) {
            match self.workload.check(destination, address) {
                _ if only.is_some_and(|only| only != address.ip()) => {}
                Ok(()) if permitted.contains(&address) => {}
                Ok(()) => permitted.push(address),
                Err(reason) => refusal = Some(reason),
            }
        }
        match (permitted.is_empty(), refusal) {
            (false, _) => Ok(permitted),
            (true, Some(reason)) => Err(self.deny(reason)),
            (true, None) => Err(self.fail("the name has no such address")),
        }
    }

    /// Waits until a new gateway file no longer permits the connection as it was made.
    async fn revoked(&self, address: SocketAddr, authorization: &mut Authorization) {
        let check = |now: &Workload| match now.source_address == self.workload.source_address {
            true => now.check(&self.destination, address),
            false => Err("the program's source address has changed".to_owned()),
        };
        let reason = gateway::revoked(authorization, check).await;
        self.record(Verdict::Revoked, reason);
    }

    fn deny(&self, reason: String) -> Answer {
        self.record(Verdict::Denied, &reason);
        Answer::Denied(reason)
    }

    fn fail(&self, cause: impl std::fmt::Display) -> Answer {
        self.record(Verdict::Failed, &cause);
        Answer::Failed(cause.to_string())
    }

    fn record(&self, verdict: Verdict, detail: impl std::fmt::Display) {
        let detail = format_args!("{}: {detail}", self.destination);
        self.proxy.audit.record(&self.workload.name, self.subject, verdict, detail);
    }
}
