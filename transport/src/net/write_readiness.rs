//! Write readiness that is registered only while a socket is full.
//!
//! A socket that is registered for writing may wake its thread whenever the peer reads, though
//! nothing waits to be written. On a quiet link that doubles the wake-ups of both sides.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::sys;

/// A second descriptor for a socket, which is registered only while the socket is full.
#[derive(Debug)]
pub(crate) struct WriteReadiness {
    socket: Arc<socket2::Socket>,
    watch: Option<AsyncFd<Arc<socket2::Socket>>>,
}

impl WriteReadiness {
    pub(crate) fn new(duplicate: socket2::Socket) -> Self {
        Self { socket: Arc::new(duplicate), watch: None }
    }

    /// Waits until a socket that was found full is worth another write.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let watch = match &self.watch {
            Some(watch) => watch,
            // Registering reports space that was freed since the write, so none is missed.
            None => self.watch.insert(sys::register(self.socket.clone(), Interest::WRITABLE)?),
        };
        let outcome = ready!(watch.poll_write_ready(cx)).map(drop);
        self.watch = None;
        Poll::Ready(outcome)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io::Read;
    use std::time::Duration;

    use socket2::{Domain, Socket, Type};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_socket_is_ready_once_it_is_read_even_before_the_wait() {
        let (ours, mut theirs) =
            Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        let mut readiness = WriteReadiness::new(ours.try_clone().unwrap());
        for waits_first in [true, false] {
            while ours.send(&[0; 4096]).is_ok() {}
            if waits_first {
                let wait = poll_fn(|cx| readiness.poll(cx));
                assert!(timeout(Duration::from_millis(20), wait).await.is_err());
            }
            while theirs.read(&mut [0; 4096]).is_ok() {}
            poll_fn(|cx| readiness.poll(cx)).await.unwrap();
            assert!(readiness.watch.is_none());
        }
    }
}
