//! The enclave's end of a link. Each stream on it is one client, but for the control stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::OwnedSemaphorePermit;
use vestibule_transport::Socket;
use vestibule_transport::link::{self, LinkError, Role, Stream, StreamHeader};

use crate::app::BoxError;
use crate::connection::Worker;
use crate::state::{OpenLink, Phase, lock};
use crate::watch::Tracker;
use crate::{App, control};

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
    let task = tokio::spawn(driver.run(acceptor(worker, closing.clone())));
    {
        let mut links = lock(&state.links);
        links.retain(|open| !open.task.is_finished());
        links.push(OpenLink { link: link.clone(), task: task.abort_handle() });
    }
    tokio::select! {
        () = link.retiring() => {}
        () = state.reached(Phase::Draining) => link.retire(),
    }
    // Whichever side is leaving, this link's clients should move.
    closing.store(true, Relaxed);
    task.await.unwrap_or_else(|_| Err(std::io::Error::other("cut to free memory").into()))
}

fn acceptor<A: App>(worker: Arc<Worker<A>>, closing: Arc<AtomicBool>) -> impl FnMut(Stream) {
    let mut is_first = true;
    move |stream| {
        // The first stream may be the control stream, which must get in even when we are full.
        let tracker = match std::mem::take(&mut is_first) {
            true => Err(closing.clone()),
            false => match worker.admit(&closing) {
                Some(tracker) => Ok(tracker),
                None => return,
            },
        };
        let worker = worker.clone();
        tokio::spawn(async move {
            if let Err(error) = serve_stream(&worker, stream, tracker).await {
                tracing::debug!(%error, "a stream failed");
            }
        });
    }
}

/// A link's first stream has no `tracker` yet, only the flag to make one with.
async fn serve_stream<A: App>(
    worker: &Worker<A>,
    mut stream: Stream,
    tracker: Result<Arc<Tracker>, Arc<AtomicBool>>,
) -> Result<(), BoxError> {
    let (client, port) = match worker.handshake(StreamHeader::read(&mut stream)).await?? {
        StreamHeader::Ingress { client, port } => (client, port),
        StreamHeader::Control if tracker.is_err() => {
            return Ok(Box::pin(control::serve(&worker.state, stream)).await?);
        }
        StreamHeader::Control => {
            return Err("only a link's first stream can be its control stream".into());
        }
    };
    let tracker = tracker.or_else(|closing| worker.admit(&closing).ok_or("refused at a limit"))?;
    let mut watch = stream.watch();
    tokio::select! {
        biased;
        served = worker.serve(stream, tracker, Some(client), Some(port)) => served,
        // With half-close allowed, hyper would not notice until the app next wrote.
        () = watch.cut() => Err("the stream was cut".into()),
    }
}
