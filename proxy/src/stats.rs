//! What one worker counts.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use vestibule_transport::Counters;
use vestibule_transport::link::LinkError;
use vestibule_transport::relay::{RelayError, Side};

#[derive(Debug, Default)]
#[repr(align(128))] // No two workers write to one cache line.
pub(crate) struct Stats {
    pub(crate) transport: Arc<Counters>,
    pub(crate) accepted: AtomicU64,
    /// How many of those have got their target or been refused.
    pub(crate) settled: AtomicU64,
    pub(crate) logs_dropped: AtomicU64,
    pub(crate) signed: AtomicU64,
    /// Handshakes that an enclave refused to sign.
    pub(crate) unsigned: AtomicU64,
    faults: [AtomicU64; Fault::ALL.len()],
}

/// Something that went wrong, with a connection or with a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    ConnectionLimit,
    StreamLimit,
    BadProxyHeader,
    Handshake,
    ClientReset,
    ClientIdle,
    Unreachable,
    TargetReset,
    TargetIdle,
    LinkClosed,
    LinkSilent,
    LinkProtocol,
}

impl Fault {
    /// Each fault, with its side and its cause as metrics label them.
    pub(crate) const ALL: [(Self, &str, &str); 12] = [
        (Self::ConnectionLimit, "proxy", "connection_limit"),
        (Self::StreamLimit, "proxy", "stream_limit"),
        (Self::BadProxyHeader, "client", "proxy_header"),
        (Self::Handshake, "client", "handshake"),
        (Self::ClientReset, "client", "reset"),
        (Self::ClientIdle, "client", "idle"),
        (Self::Unreachable, "target", "unreachable"),
        (Self::TargetReset, "target", "reset"),
        (Self::TargetIdle, "target", "idle"),
        (Self::LinkClosed, "link", "closed"),
        (Self::LinkSilent, "link", "silent"),
        (Self::LinkProtocol, "link", "protocol"),
    ];

    /// Logs the error behind the fault, which metrics do not keep.
    pub(crate) fn caused_by(self, error: impl Display) -> Self {
        tracing::debug!(%error, "refused a connection");
        self
    }
}

impl Stats {
    pub(crate) fn new(transport: Arc<Counters>) -> Self {
        Self { transport, ..Self::default() }
    }

    pub(crate) fn add(&self, fault: Fault) {
        self.faults[fault as usize].fetch_add(1, Relaxed);
    }

    /// Whether a client is still waiting for its target.
    pub(crate) fn is_connecting(&self) -> bool {
        self.settled.load(Relaxed) != self.accepted.load(Relaxed)
    }

    pub(crate) fn get(&self, fault: Fault) -> u64 {
        self.faults[fault as usize].load(Relaxed)
    }
}

impl From<&RelayError> for Fault {
    fn from(error: &RelayError) -> Self {
        match (error.side, error.cause.kind()) {
            (Side::Client, io::ErrorKind::TimedOut) => Self::ClientIdle,
            (Side::Client, _) => Self::ClientReset,
            (Side::Target, io::ErrorKind::TimedOut) => Self::TargetIdle,
            (Side::Target, _) => Self::TargetReset,
        }
    }
}

impl From<&LinkError> for Fault {
    fn from(error: &LinkError) -> Self {
        match error {
            LinkError::Closed | LinkError::Io(_) => Self::LinkClosed,
            LinkError::Silent(_) => Self::LinkSilent,
            _ => Self::LinkProtocol,
        }
    }
}
