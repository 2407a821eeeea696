//! The enclave's end of a link. Each stream on it is one client, but for control and metrics.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::task::JoinError;
use tokio::time::timeout;
use vestibule_transport::link::{self, Link, LinkError, Role, Stream};
use vestibule_transport::protocol::StreamHeader::{self, Control, Ingress, Metrics};
use vestibule_transport::{Listener, Serving, Socket, Workers};

use super::connection::Worker;
use super::control;
use super::health::Phase;
use super::open_links::OpenLink;
use super::state::State;
use crate::App;
use crate::boxed::BoxError;
use crate::limits::{Gate, Tracker};

/// Enough for two proxies of 128 workers, one taking over from the other.
const MAX_LINKS: usize = 256;

const SCRAPE_TIME: Duration = Duration::from_secs(5);

/// How far a new stream has got past the limit on connections.
enum Entry {
    Admitted(Arc<Tracker>),
    /// A link's first stream may be its control stream, which must get in even when we are full.
    First {
        link: Link,
        closing: Arc<AtomicBool>,
    },
}

pub(super) fn accept<A: App>(
    threads: &Workers,
    listener: Listener,
    workers: Arc<[Arc<Worker<A>>]>,
) -> io::Result<Serving> {
    let permits = Arc::new(Semaphore::new(MAX_LINKS));
    threads.serve(listener, move |index, socket| {
        let worker = workers[index].clone();
        let permit = permits.clone().try_acquire_owned();
        async move {
            let Ok(_permit) = permit else {
                worker.state.limiter.metrics.refused.fetch_add(1, Relaxed);
                return;
            };
            match serve(worker, socket).await {
                Ok(()) | Err(LinkError::Closed) => tracing::debug!("a link has closed"),
                Err(error) => tracing::warn!(%error, "a link has ended"),
            }
        }
    })
}

async fn serve<A: App>(worker: Arc<Worker<A>>, socket: Socket) -> Result<(), LinkError> {
    let (link, driver) = link::open(socket, Role::Enclave, &worker.link).await?;
    let state = worker.state.clone();
    let closing = Arc::new(AtomicBool::new(false));
    // A link that opens in a drain is never ready. It is there for the last requests' egress.
    let takes_clients = state.health.phase() < Phase::Draining;
    let account = state.limiter.accounts[worker.index].clone();
    let mut gate = Gate::default();
    let accept = acceptor(worker, link.clone(), closing.clone());
    let driver = tokio::spawn(driver.run_throttled(accept, move |cx, received| {
        account.charge(received as u64);
        account.poll_ready(&mut gate, cx)
    }));
    state.links.add(OpenLink { link: link.clone(), driver: driver.abort_handle(), takes_clients });
    tokio::select! {
        () = link.retiring() => {}
        () = state.health.reached(Phase::Draining), if takes_clients => link.retire(),
    }
    // Whichever side is leaving, this link's clients should move.
    closing.store(true, Relaxed);
    driver.await.map_err(explain)?
}

/// Only the memory guard aborts a link's driver.
fn explain(error: JoinError) -> io::Error {
    match error.is_cancelled() {
        true => io::Error::other("it was cut to free memory"),
        false => io::Error::other(error),
    }
}

fn acceptor<A: App>(
    worker: Arc<Worker<A>>,
    link: Link,
    closing: Arc<AtomicBool>,
) -> impl FnMut(Stream) {
    let mut first = Some(Entry::First { link, closing: closing.clone() });
    move |stream: Stream| {
        let admit = || worker.admit(&closing, Some(stream.watch())).map(Entry::Admitted);
        let entry = first.take().or_else(admit);
        let Some(entry) = entry else { return };
        let worker = worker.clone();
        tokio::spawn(async move {
            if let Err(error) = serve_stream(&worker, stream, entry).await {
                tracing::debug!(%error, "a stream failed");
            }
        });
    }
}

async fn serve_stream<A: App>(
    worker: &Worker<A>,
    mut stream: Stream,
    entry: Entry,
) -> Result<(), BoxError> {
    let header = worker.state.limiter.handshake(StreamHeader::read(&mut stream)).await??;
    let (client, port, tracker) = match (header, entry) {
        (Ingress { client, port }, Entry::Admitted(tracker)) => (client, port, tracker),
        (Ingress { client, port }, Entry::First { closing, .. }) => {
            let tracker = worker.admit(&closing, Some(stream.watch()));
            (client, port, tracker.ok_or("the connection limit is reached")?)
        }
        (Control, Entry::First { link, .. }) => {
            return Ok(Box::pin(control::serve(&worker.state, &link, stream)).await?);
        }
        (Metrics, Entry::Admitted(_tracker)) => {
            return Box::pin(timeout(SCRAPE_TIME, send_metrics(&worker.state, stream))).await?;
        }
        _ => return Err("a parent opens one control stream, first, and then only its own".into()),
    };
    // A relay or a handler of bytes notices a cut by itself, after it has read what did arrive.
    let carries_bytes = worker.state.ports.carries_bytes(port);
    let mut watch = stream.watch();
    tokio::select! {
        biased;
        served = worker.serve(stream, tracker, Some(client), Some(port)) => served,
        // With half-close allowed, hyper would not notice until the app next wrote.
        () = watch.aborted(), if !carries_bytes => Err("the stream was cut".into()),
    }
}

async fn send_metrics(state: &State, mut stream: Stream) -> Result<(), BoxError> {
    let source = state.services.get().and_then(|services| services.metrics.as_ref());
    let source = source.ok_or("the manifest forwards no metrics")?;
    let _turn = state.scrape.lock().await;
    stream.write_all(&source().await?).await?;
    stream.shutdown().await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_link_is_not_blamed_on_memory() {
        let panicked = tokio::spawn(async { panic!("a bad frame") }).await.unwrap_err();
        assert!(explain(panicked).to_string().contains("a bad frame"));
        let aborted = tokio::spawn(std::future::pending::<()>());
        aborted.abort();
        assert!(explain(aborted.await.unwrap_err()).to_string().contains("to free memory"));
    }
}
