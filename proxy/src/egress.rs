//! A stream that an enclave has opened: judged, dialled, and relayed for as long as it is permitted.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use vestibule_manifest::Destination;
use vestibule_transport::Socket;
use vestibule_transport::link::egress::{Answer, MAX_ADDRESSES};
use vestibule_transport::link::{Stream, StreamHeader};

use crate::decisions::{Subject, UNLISTED, Verdict};
use crate::program::{self, NOT_LISTED, Pass, Program};
use crate::worker::Proxy;

const HEADER_TIME: Duration = Duration::from_secs(10);

/// What a stream asks for, on whose behalf.
struct Request<'a> {
    proxy: &'a Proxy,
    program: Arc<Program>,
    subject: Subject,
    destination: Destination,
}

pub(crate) async fn serve(proxy: Arc<Proxy>, index: usize, mut standing: Pass, mut stream: Stream) {
    let (subject, destination, only) =
        match timeout(HEADER_TIME, StreamHeader::read(&mut stream)).await {
            Ok(Ok(StreamHeader::Connect { destination, address })) => {
                (Subject::Egress, destination, address)
            }
            Ok(Ok(StreamHeader::LookUp { destination })) => (Subject::LookUp, destination, None),
            _ => return,
        };
    let program = standing.borrow_and_update().clone();
    let request = match (program, destination.parse()) {
        (Some(program), Ok(destination)) => {
            Request { proxy: &proxy, program, subject, destination }
        }
        (program, parsed) => {
            let name = program.as_ref().map_or(UNLISTED, |program| &program.name);
            let reason = parsed.map_or_else(|error| error.to_string(), |_| NOT_LISTED.to_owned());
            let detail = format!("{destination:?}: {reason}");
            proxy.decisions.record(name, subject, Verdict::Denied, detail);
            return drop(Answer::Denied(reason).write(&mut stream).await);
        }
    };
    let Ok(_place) = proxy.egress_room.try_acquire() else {
        return drop(
            request.fail("the proxy is at its limit on connections").write(&mut stream).await,
        );
    };
    // Boxed, or every idle connection would keep the memory that connecting needed.
    let (answer, connected) = Box::pin(request.answer(only)).await;
    let (Ok(()), Some((socket, address))) = (answer.write(&mut stream).await, connected) else {
        return;
    };
    let relay = proxy.relay(&proxy.workers[index]);
    tokio::select! {
        biased;
        () = request.revoked(address, &mut standing) => drop(socket.reset_unless_finished()),
        ended = relay.from_link(&stream, &socket) => {
            if let Err(error) = ended {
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
        match self.proxy.network.connect_to_any(&addresses, self.program.source_address).await {
            Ok((socket, address)) => {
                self.record(Verdict::Allowed, address);
                (Answer::Addresses(vec![address.ip()]), Some((socket, address)))
            }
            Err(error) => (self.fail(error), None),
        }
    }

    /// These very addresses are dialled, so a name cannot change its answer after the check.
    async fn permitted_addresses(&self, only: Option<IpAddr>) -> Result<Vec<SocketAddr>, Answer> {
        let (destination, port) = (&self.destination, self.destination.port());
        let decision = self.program.egress.decide(destination);
        if !decision.is_allowed() {
            return Err(self.deny(decision.to_string()));
        }
        let found = match destination.address() {
            Some(address) => Ok(vec![(address, port).into()]),
            None => self.proxy.network.look_up(&destination.host(), port).await,
        };
        let (mut permitted, mut refusal) = (Vec::new(), None);
        for address in found.map_err(|error| self.fail(error))?.into_iter().take(MAX_ADDRESSES) {
            match self.program.check(destination, address) {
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
    async fn revoked(&self, address: SocketAddr, standing: &mut Pass) {
        let objection = |now: &Program| match now.source_address == self.program.source_address {
            true => now.check(&self.destination, address).err(),
            false => Some("the program's source address has changed".to_owned()),
        };
        let reason = program::revoked(standing, objection).await;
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
        self.proxy.decisions.record(&self.program.name, self.subject, verdict, detail);
    }
}
