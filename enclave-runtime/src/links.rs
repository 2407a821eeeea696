//! The enclave's end of a link. Each stream on it is one client, but for the control stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::OwnedSemaphorePermit;
use vestibule_transport::Socket;
use vestibule_transport::link::{self, Link, LinkError, Role, Stream};
use vestibule_transport::protocol::StreamHeader;

use crate::app::BoxError;
use crate::connection::Worker;
use crate::state::{OpenLink, Phase, lock};
use crate::watch::Tracker;
use crate::{App, control};

/// How far a new stream has got past the limit on connections.
enum Entry {
    Admitted(Arc<Tracker>),
    /// A link's first stream may be its control stream, which must get in even when we are full.
    First {
        link: Link,
        closing: Arc<AtomicBool>,
    },
}

/// `_place` is the link's place under the limit on links.
pub(crate) async fn serve<A: App>(
    worker: Arc<Worker<A>>,
    socket: Socket,
    _place: OwnedSemaphorePermit,
) {
    match run(worker, socket).await {
        Ok(()) | Err(LinkError::Closed) => tracing::debug!("a link has closed"),
        Err(error) => tracing::warn!(%error, "a link has ended"),
    }
}

async fn run<A: App>(worker: Arc<Worker<A>>, socket: Socket) -> Result<(), LinkError> {
    let (link, driver) = link::open(socket, Role::Enclave, &worker.link).await?;
    let (state, closing) = (worker.state.clone(), Arc::new(AtomicBool::new(false)));
    // A link that opens in a drain is never ready. It is there for the last requests' egress.
    let takes_clients = *state.phase.borrow() < Phase::Draining;
    let task = tokio::spawn(driver.run(acceptor(worker, link.clone(), closing.clone())));
    {
        let mut links = lock(&state.links);
        links.retain(|open| !open.task.is_finished());
        links.push(OpenLink { link: link.clone(), task: task.abort_handle(), takes_clients });
    }
    tokio::select! {
        () = link.retiring() => {}
        () = state.reached(Phase::Draining), if takes_clients => link.retire(),
    }
    // Whichever side is leaving, this link's clients should move.
    closing.store(true, Relaxed);
    task.await.unwrap_or_else(|_| Err(std::io::Error::other("cut to free memory").into()))
}

fn acceptor<A: App>(
    worker: Arc<Worker<A>>,
    link: Link,
    closing: Arc<AtomicBool>,
) -> impl FnMut(Stream) {
    let mut first = Some(Entry::First { link, closing: closing.clone() });
    move |stream| {
        let entry = first.take().or_else(|| worker.admit(&closing).map(Entry::Admitted));
        let (Some(entry), worker) = (entry, worker.clone()) else { return };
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
    let header = worker.handshake(StreamHeader::read(&mut stream)).await??;
    let (client, port, tracker) = match (header, entry) {
        (StreamHeader::Ingress { client, port }, Entry::Admitted(tracker)) => {
            (client, port, tracker)
        }
        (StreamHeader::Ingress { client, port }, Entry::First { closing, .. }) => {
            (client, port, worker.admit(&closing).ok_or("refused at a limit")?)
        }
        (StreamHeader::Control, Entry::First { link, .. }) => {
            return Ok(Box::pin(control::serve(&worker.state, &link, stream)).await?);
        }
        _ => return Err("a parent opens one control stream, first, and then only ingress".into()),
    };
    // A relay notices a cut by itself, after it has passed on what did arrive.
    let (mut watch, is_relayed) = (stream.watch(), worker.state.is_relayed(port));
    tokio::select! {
        biased;
        served = worker.serve(stream, tracker, Some(client), Some(port)) => served,
        // With half-close allowed, hyper would not notice until the app next wrote.
        () = watch.aborted(), if !is_relayed => Err("the stream was cut".into()),
    }
}
