//! Connections out, for both the HTTP proxy and transparent egress.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use vestibule_manifest::Destination;
use vestibule_transport::link::Stream;
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::egress::Answer;
use vestibule_transport::relay::Relay;
use vestibule_transport::{Counters, Socket};

use crate::{Egress, EgressError, Limits};

/// Only a destination that is slow, or that never closes, uses this up.
const FLUSH_TIME: Duration = Duration::from_secs(10);

/// Opens connections for a program, and knows which are still open.
#[derive(Clone, Debug)]
pub struct Dialer {
    egress: Egress,
    counters: Arc<Counters>,
    /// Each connection holds a receiver.
    open: watch::Sender<()>,
}

/// A connection to a destination, which waits for the program's end of it.
#[derive(Debug)]
pub struct Outbound {
    pub(super) stream: Stream,
    dialer: Dialer,
    _open: watch::Receiver<()>,
}

impl Dialer {
    /// A dialer with no connection yet.
    pub fn new(egress: Egress) -> Self {
        Self { egress, counters: Arc::default(), open: watch::Sender::new(()) }
    }

    /// Dropping the result before its end resets the connection.
    pub async fn connect(&self, destination: &Destination) -> Result<Outbound, EgressError> {
        let stream = self.egress.open(destination, None).await;
        // A transparent client learns only that it was refused, so the reason is logged.
        let stream = stream.inspect_err(|error| tracing::info!("{error}"))?;
        Ok(Outbound { stream, dialer: self.clone(), _open: self.open.subscribe() })
    }

    /// Opens a stream for UDP datagrams to `destination`, if a `udp:` rule permits that.
    pub async fn open_datagrams(&self, destination: Destination) -> Result<Stream, EgressError> {
        let header = StreamHeader::Datagrams { destination: destination.to_string() };
        Ok(self.egress.request(&destination.over_udp(), &header).await?.0)
    }

    /// Has the parent ask DNS. With `None`, the rules keep the name inside.
    pub async fn query(&self, name: &str, kind: u16) -> Option<Answer> {
        let header = StreamHeader::Query { name: self.egress.rules().name_to_query(name)?, kind };
        Some(self.egress.ask(&header).await.map_or_else(Answer::Failed, |(answer, _)| answer))
    }

    /// [`flushed`](Self::flushed) waits while the result is kept.
    pub fn hold(&self) -> impl Send + Sync + use<> {
        self.open.subscribe()
    }

    /// Waits for what the program wrote before it ended, which may still be in socket buffers.
    pub async fn flushed(&self) {
        let _ = timeout(FLUSH_TIME, self.open.closed()).await;
    }
}

impl Outbound {
    /// Copies both ways until both have ended.
    pub async fn relay(self, program: &Socket) {
        let mut relay = Relay::new(&self.dialer.counters);
        relay.idle_timeout = Limits::default().idle_timeout;
        if let Err(error) = relay.over_link(program, &self.stream).await {
            tracing::debug!(%error, "an egress connection was cut");
        }
    }
}
