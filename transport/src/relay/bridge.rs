//! Joins two byte streams that a [`relay`](crate::relay) cannot, since one is not a bare socket.

use std::io::{self, ErrorKind::UnexpectedEof};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::sleep;

use super::{Relay, RelayError, Side};

/// Two TLS records. Pages that are never filled cost no memory.
const BUFFER_SIZE: usize = 32 * 1024;

/// What it means when a TLS client ends its stream with no `close_notify`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truncation {
    /// An abort, since anybody on the path can end a stream, as an enclave's parent can.
    Abort,
    /// A clean end, which is how many clients mean it.
    CleanEnd,
}

/// Copies both ways, with the time-outs of `limits`, until both directions have ended.
///
/// A clean end is passed on as a shutdown. If a source aborts, its sink is not shut down. If a
/// sink leaves, what it had sent is still delivered. After an error, [`Relay::linger`] lets the
/// other end have what was written to it.
pub async fn bridge(
    client: impl AsyncRead + AsyncWrite,
    target: impl AsyncRead + AsyncWrite,
    truncation: Truncation,
    limits: &Relay<'_>,
) -> Result<(), RelayError> {
    let (from_client, to_client) = split(client);
    let (from_target, to_target) = split(target);
    let progress = Progress::default();
    let both = async {
        tokio::try_join!(
            copy(Side::Client, from_client, to_target, truncation, &progress),
            copy(Side::Target, from_target, to_client, Truncation::Abort, &progress),
        )
    };
    tokio::select! {
        biased;
        ended = both => ended.map(drop),
        cause = progress.stalled(limits) => Err(RelayError { side: Side::Client, cause }),
    }
}

#[derive(Default)]
struct Progress {
    moved: AtomicBool,
    is_half_closed: AtomicBool,
}

impl Progress {
    async fn stalled(&self, limits: &Relay<'_>) -> io::Error {
        let period = limits.check_period();
        let mut quiet = Duration::ZERO;
        loop {
            sleep(period).await;
            quiet = if self.moved.swap(false, Relaxed) { Duration::ZERO } else { quiet + period };
            let is_half_closed = self.is_half_closed.load(Relaxed);
            if quiet >= limits.idle_timeout || is_half_closed && quiet >= limits.half_closed_timeout
            {
                let message = format!("nothing moved for {quiet:?}");
                return io::Error::new(io::ErrorKind::TimedOut, message);
            }
        }
    }
}

async fn copy(
    side: Side,
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    truncation: Truncation,
    progress: &Progress,
) -> Result<(), RelayError> {
    let mut buffer = Vec::with_capacity(BUFFER_SIZE);
    let mut has_sink = true;
    loop {
        match source.read_buf(&mut buffer).await {
            Ok(0) => break,
            Ok(_) => {}
            Err(cause) if cause.kind() == UnexpectedEof && truncation == Truncation::CleanEnd => {
                break;
            }
            Err(cause) => return Err(RelayError { side, cause }),
        }
        if has_sink && sink.write_all(&buffer).await.is_ok() && sink.flush().await.is_ok() {
            progress.moved.store(true, Relaxed);
        } else if side == Side::Target {
            // Nobody is left to read the rest.
            return Err(RelayError { side: Side::Client, cause: io::ErrorKind::BrokenPipe.into() });
        } else {
            // The client may read nothing, not even a whole reply, until it has sent it all.
            has_sink = false;
            progress.is_half_closed.store(true, Relaxed);
        }
        buffer.clear();
    }
    progress.is_half_closed.store(true, Relaxed);
    let _ = sink.shutdown().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;
    use crate::Counters;

    #[tokio::test]
    async fn a_half_closed_client_gets_its_whole_reply() {
        let counters = Counters::default();
        let limits = Relay::new(&counters);
        let (mut client, near) = duplex(100);
        let (far, mut target) = duplex(100);
        let talk = async {
            client.shutdown().await.unwrap();
            assert_eq!(target.read(&mut [0]).await.unwrap(), 0);
            let reply = async move { target.write_all(&[7; 100_000]).await.unwrap() };
            let mut received = Vec::new();
            tokio::join!(reply, client.read_to_end(&mut received)).1.unwrap();
            assert_eq!(received, [7; 100_000]);
        };
        tokio::join!(talk, bridge(near, far, Truncation::Abort, &limits)).1.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_pair_times_out() {
        let counters = Counters::default();
        let limits = Relay::new(&counters);
        let start = tokio::time::Instant::now();
        let (_client, near) = duplex(1);
        let (far, _target) = duplex(1);
        let error = bridge(near, far, Truncation::Abort, &limits).await.unwrap_err();
        assert_eq!(error.cause.kind(), io::ErrorKind::TimedOut);
        assert_eq!(start.elapsed().as_secs(), limits.idle_timeout.as_secs());
    }
}
