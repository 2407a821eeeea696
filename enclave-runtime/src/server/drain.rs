//! How a server stops: first its clients leave, and then the parent takes the last logs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use vestibule_transport::{Serving, Workers, lock};

use super::health::{Phase, Reason};
use super::state::State;
use crate::logs;
use crate::platform::sys;

/// How long a runtime that stops waits for the parent to take its last logs and replies.
const LINGER_TIME: Duration = Duration::from_secs(3);
/// The end of that time is kept for ending the control streams, even if nobody takes the logs.
const CLOSING_TIME: Duration = Duration::from_millis(500);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// The threads that are stopping a server. The process joins them as it exits, so that the reason
/// for an error or a panic in `main` still reaches the parent.
static STOPPING: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Closes `listeners`, asks the open connections to leave, and waits for them until the deadline.
pub(super) async fn clients(state: &State, listeners: &mut Vec<Serving>) {
    state.health.advance(Phase::Draining);
    if !state.closing.swap(true, Relaxed) {
        tracing::info!(connections = state.limiter.open_connections(), "draining");
    }
    for listener in listeners.drain(..) {
        listener.stop().await;
    }
    let emptied = async {
        // A stream may be on its way until the parent has agreed to open no more.
        while !state.links.have_retired() || state.limiter.open_connections() > 0 {
            sleep(POLL_PERIOD).await;
        }
    };
    if timeout(state.limiter.limits.drain_timeout, emptied).await.is_err() {
        let connections = state.limiter.open_connections();
        state.undrained.fetch_max(connections as u64, Relaxed);
        tracing::warn!(connections, "the drain's time is up");
    }
}

/// Cuts the clients now, and stops the workers once the parent has all that they sent. The result
/// resolves then.
///
/// An executor must not wait for the parent, so for an async caller a thread does.
pub(super) fn stop(state: Arc<State>, threads: Workers) -> oneshot::Receiver<()> {
    let not_ready = state.health.hold(Reason::App);
    state.undrained.fetch_max(state.limiter.open_connections() as u64, Relaxed);
    state.limiter.close();

    let (done, stopped) = oneshot::channel();
    let must_linger = !logs::is_empty() || state.links.has_control_streams();
    let stop = move || {
        if must_linger {
            linger(&state);
        }
        drop((threads, not_ready));
        let _ = done.send(());
    };
    if must_linger && Handle::try_current().is_ok() {
        spawn_and_join_at_exit(stop);
    } else {
        stop();
    }
    stopped
}

fn linger(state: &State) {
    let start = Instant::now();
    let wait_until = |limit, done: &dyn Fn() -> bool| {
        while !done() && start.elapsed() < limit {
            thread::sleep(POLL_PERIOD);
        }
    };
    wait_until(LINGER_TIME - CLOSING_TIME, &logs::is_empty);
    state.health.advance(Phase::Stopped);
    // The parent ends a control stream only after it has read all that came before our end.
    wait_until(LINGER_TIME, &|| !state.links.has_control_streams());
}

/// If no thread can be started, `work` is dropped, which stops the workers at once.
fn spawn_and_join_at_exit(work: impl FnOnce() + Send + 'static) {
    extern "C" fn join_all() {
        let threads = std::mem::take(&mut *lock(&STOPPING));
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| sys::at_exit(join_all));
    let mut threads = lock(&STOPPING);
    threads.retain(|thread| !thread.is_finished());
    threads.extend(thread::Builder::new().name("stop".into()).spawn(work));
}
