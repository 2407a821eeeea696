//! What the program's two ways out share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use vestibule_manifest::Destination;
use vestibule_transport::link::Stream;
use vestibule_transport::{Counters, Socket};

use crate::EgressError;
use crate::state::State;

/// Only a destination that is slow, or that never closes, uses this up.
const FLUSH_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct WayOut {
    pub(super) state: Arc<State>,
    counters: Arc<Counters>,
    /// Each connection holds a receiver.
    open: watch::Sender<()>,
}

/// A connection to a destination, which waits for the program's end of it.
pub(super) struct Outbound {
    pub(super) stream: Stream,
    way_out: WayOut,
    _open: watch::Receiver<()>,
}

impl WayOut {
    pub(super) fn new(state: &Arc<State>) -> Self {
        Self { state: state.clone(), counters: Arc::default(), open: watch::Sender::new(()) }
    }

    pub(super) async fn connect(&self, destination: &Destination) -> Result<Outbound, EgressError> {
        let stream = self.state.egress.open(destination, None).await;
        // A transparent client learns only that it was refused, so the reason is logged.
        let stream = stream.inspect_err(|error| tracing::info!("{error}"))?;
        Ok(Outbound { stream, way_out: self.clone(), _open: self.open.subscribe() })
    }

    /// Waits for what the program wrote before it ended, which may still be in socket buffers.
    pub(super) async fn flushed(&self) {
        let _ = timeout(FLUSH_TIME, self.open.closed()).await;
    }
}

impl Outbound {
    pub(super) async fn relay(self, program: &Socket) {
        let relay = self.way_out.state.relay(&self.way_out.counters);
        if let Err(error) = relay.over_link(program, &self.stream).await {
            tracing::debug!(%error, "an egress connection was cut");
        }
    }
}
