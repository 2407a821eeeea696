//! A running runtime: its listeners, and how it stops.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use vestibule_transport::{Address, Serving, Workers};

use crate::state::{Phase, State};
use crate::{Error, logs};

/// How long a runtime that stops waits for the parent to take its last logs and replies.
const FAREWELL_TIME: Duration = Duration::from_secs(3);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// A runtime that is serving. Dropping it stops the workers and cuts their connections.
#[must_use = "dropping a server stops it"]
pub struct Server {
    pub(crate) state: Arc<State>,
    pub(crate) entrances: Vec<(Entrance, Address)>,
    pub(crate) listeners: Vec<Serving>,
    pub(crate) threads: Workers,
}

/// A way into the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// The port that the proxy's links connect to.
    Link,
    /// One VSOCK connection for each client of this ingress port.
    Raw(u16),
    /// Plain HTTP on TCP.
    Direct,
}

impl Server {
    /// Where the runtime listens.
    pub fn entrances(&self) -> &[(Entrance, Address)] {
        &self.entrances
    }

    /// Serves until SIGTERM, SIGINT or the parent's request, and then [drains](Self::drain).
    /// A signal during the drain ends it. The signals are caught from this call on.
    pub fn run(self) -> impl Future<Output = Result<(), Error>> {
        let signals = {
            let _worker = self.threads.handles()[0].enter();
            signal(SignalKind::terminate())
                .and_then(|terminate| Ok((terminate, signal(SignalKind::interrupt())?)))
        };
        async move {
            let (mut terminate, mut interrupt) = signals?;
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = self.state.reached(Phase::Draining) => {}
            }
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = self.drain() => {}
            }
            Ok(())
        }
    }

    /// Fails readiness, takes no new client, asks the open ones to leave, and waits for them for
    /// up to [`Limits::drain_timeout`](crate::Limits::drain_timeout).
    pub async fn drain(mut self) {
        self.see_clients_out().await;
    }

    pub(crate) async fn see_clients_out(&mut self) {
        self.state.advance(Phase::Draining);
        if !self.state.closing.swap(true, Relaxed) {
            tracing::info!(connections = self.state.open_connections(), "draining");
        }
        for listener in self.listeners.drain(..) {
            listener.stop().await;
        }
        let emptied = async {
            // A stream may be on its way until the parent has agreed to open no more.
            while !self.state.links_have_retired() || self.state.open_connections() > 0 {
                sleep(POLL_PERIOD).await;
            }
        };
        if timeout(self.state.limits.drain_timeout, emptied).await.is_err() {
            let connections = self.state.open_connections();
            self.state.undrained.fetch_max(connections as u64, Relaxed);
            tracing::warn!(connections, "the drain's time is up");
        }
    }
}

impl Drop for Server {
    /// It blocks, since it also runs while a panic unwinds `main`, and that panic must get out.
    fn drop(&mut self) {
        let start = Instant::now();
        let wait_until = |done: &dyn Fn() -> bool| {
            while !done() && start.elapsed() < FAREWELL_TIME {
                std::thread::sleep(POLL_PERIOD);
            }
        };
        wait_until(&logs::is_empty);
        self.state.advance(Phase::Stopped);
        // The parent ends a control stream only after it has read all that came before our end.
        wait_until(&|| self.state.controls.is_closed());
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("entrances", &self.entrances).finish_non_exhaustive()
    }
}

impl fmt::Display for Entrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link => f.write_str("link"),
            Self::Raw(port) => write!(f, "raw:{port}"),
            Self::Direct => f.write_str("direct"),
        }
    }
}
