//! The admin port's connections. A new one is never refused, since it may be a probe: at the limit
//! it takes the place of an old one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::{JoinHandle, yield_now};
use vestibule_transport::{Acceptor, Socket};

struct Connection {
    task: JoinHandle<()>,
    has_request: Arc<AtomicBool>,
}

/// Runs `serve` on each connection, with a flag for it to set once a whole request has arrived.
/// Dropping the future closes the listener, and lets the open connections finish.
pub(super) async fn accept<F>(
    acceptor: Acceptor,
    limit: usize,
    serve: impl Fn(Socket, Arc<AtomicBool>) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let mut oldest_first = VecDeque::<Connection>::new();
    loop {
        let Ok(client) = acceptor.accept().await.register() else { continue };
        oldest_first.retain(|connection| !connection.task.is_finished());
        if oldest_first.len() >= limit {
            evict(&mut oldest_first).await;
        }
        let has_request = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(serve(client, has_request.clone()));
        oldest_first.push_back(Connection { task, has_request });
        // A request that has arrived is read before a burst of later connections can evict it.
        yield_now().await;
    }
}

/// Closes the oldest connection that has sent no request, or else the oldest. The newer half is
/// spared, since their requests may be on the way.
async fn evict(oldest_first: &mut VecDeque<Connection>) {
    let mut older_half = oldest_first.iter().take(oldest_first.len() / 2);
    let silent = older_half.position(|connection| !connection.has_request.load(Relaxed));
    if let Some(Connection { task, .. }) = oldest_first.remove(silent.unwrap_or(0)) {
        task.abort();
        let _ = task.await;
    }
}
