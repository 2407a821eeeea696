//! The enclave's end of a link. Each stream on it is one client.

use std::sync::Arc;

use tokio::time::timeout;
use vestibule_transport::Socket;
use vestibule_transport::link::{self, Role, Stream, StreamHeader};

use crate::App;
use crate::app::BoxError;
use crate::connection::{HANDSHAKE_TIMEOUT, Worker};

pub(crate) async fn serve<A: App>(worker: Arc<Worker<A>>, socket: Socket) {
    let run = async {
        let (_link, driver) = link::open(socket, Role::Enclave, &worker.link).await?;
        let accept = |stream| {
            let worker = worker.clone();
            tokio::spawn(async move {
                if let Err(error) = serve_stream(&worker, stream).await {
                    tracing::debug!(%error, "a stream failed");
                }
            });
        };
        driver.run(accept).await
    };
    match run.await {
        Ok(()) | Err(link::LinkError::Closed) => tracing::debug!("a link has closed"),
        Err(error) => tracing::warn!(%error, "a link has ended"),
    }
}

async fn serve_stream<A: App>(worker: &Worker<A>, mut stream: Stream) -> Result<(), BoxError> {
    let header = timeout(HANDSHAKE_TIMEOUT, StreamHeader::read(&mut stream)).await??;
    let mut control = stream.control();
    tokio::select! {
        biased;
        served = worker.serve(stream, Some(header.client), Some(header.port)) => served?,
        // With half-close allowed, hyper would not notice until the app next wrote.
        () = control.cut() => return Err("the stream was cut".into()),
    }
    // If the stream lives on, an upgrade has taken it, and such code ends by dropping its socket.
    control.finish_on_drop();
    Ok(())
}
