//! A stream that an enclave has opened: authorized, dialled, and relayed while it is permitted.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use vestibule_manifest::Destination;
use vestibule_transport::Socket;
use vestibule_transport::event_loop::Ends;
use vestibule_transport::link::Stream;
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::egress::{Answer, MAX_ADDRESSES};

use crate::gateway::{self, Authorization, NOT_LISTED, Subject, UNLISTED, Verdict, Workload};
use crate::state::Proxy;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// What a stream asks for, on whose behalf.
struct Request<'a> {
    proxy: &'a Proxy,
    workload: Arc<Workload>,
    subject: Subject,
    destination: Destination,
}

/// `pending` is held until the stream has an egress permit, so that every stream is under a limit.
pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    index: usize,
    mut authorization: Authorization,
    mut stream: Stream,
    pending: OwnedSemaphorePermit,
) {
    let (subject, destination, only) =
        match timeout(HEADER_TIMEOUT, StreamHeader::read(&mut stream)).await {
            Ok(Ok(StreamHeader::Connect { destination, address })) => {
                (Subject::Egress, destination, address)
            }
            Ok(Ok(StreamHeader::LookUp { destination })) => (Subject::LookUp, destination, None),
            _ => return,
        };
    let workload = authorization.borrow_and_update().clone();
    let request = match (workload, destination.parse()) {
        (Some(workload), Ok(destination)) => {
            Request { proxy: &proxy, workload, subject, destination }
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
        let refusal = request.fail("the proxy is at its limit on connections");
        return drop(refusal.write(&mut stream).await);
    };
    drop(pending);
    // Boxed, or every idle connection would keep the memory that connecting needed.
    let (answer, connected) = Box::pin(request.answer(only)).await;
    let (Ok(()), Some((socket, address))) = (answer.write(&mut stream).await, connected) else {
        return;
    };
    let ends = Ends::FromLink(stream, socket.deregister());
    tokio::select! {
        biased;
        () = request.revoked(address, &mut authorization) => {}
        ended = proxy.workers[index].event_loop.relay_until_dropped(ends) => {
            if let Some(Err(error)) = ended {
                tracing::debug!(%error, "an egress connection was cut");
            }
        }
    }
}

impl Request<'_> {
    async fn answer(&self, only: Option<IpAddr>) -> (Answer, Option<(Socket, SocketAddr)>) {
        let addresses = match self.permitted_addresses(only).await {
            Ok(addresses) => addresses,
            Err(refusal) => return (refusal, None),
        };
        if self.subject == Subject::LookUp {
            self.record(Verdict::Allowed, format_args!("{addresses:?}"));
            return (Answer::Addresses(addresses.iter().map(SocketAddr::ip).collect()), None);
        }
        match self.proxy.network.connect_to_any(&addresses, self.workload.source_address).await {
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
