//! Joins two byte streams that a [`relay`](crate::relay) cannot, since one is not a bare socket.

use std::io;
use std::io::ErrorKind::{self, ConnectionReset, UnexpectedEof};
use std::sync::OnceLock;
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
            upload(from_client, to_target, truncation, &progress),
            download(from_target, to_client, truncation, &progress),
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
    is_downloaded: AtomicBool,
    /// Why the target takes no more.
    upload_error: OnceLock<ErrorKind>,
}

impl Progress {
    async fn send(&self, bytes: &[u8], sink: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        sink.write_all(bytes).await?;
        sink.flush().await?;
        self.moved.store(true, Relaxed);
        Ok(())
    }

    /// Where every abort is passed on, a client that has its whole reply learns that its upload was lost.
    fn check_target_left(&self, truncation: Truncation) -> Result<(), RelayError> {
        match self.upload_error.get() {
            Some(&kind) if truncation == Truncation::Abort && self.is_downloaded.load(Relaxed) => {
                Err(Side::Target.failed(kind.into()))
            }
            _ => Ok(()),
        }
    }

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

async fn upload(
    mut client: impl AsyncRead + Unpin,
    mut target: impl AsyncWrite + Unpin,
    truncation: Truncation,
    progress: &Progress,
) -> Result<(), RelayError> {
    let mut buffer = Vec::with_capacity(BUFFER_SIZE);
    loop {
        match client.read_buf(&mut buffer).await {
            Ok(0) => break,
            Ok(_) => {}
            Err(cause) if cause.kind() == UnexpectedEof && truncation == Truncation::CleanEnd => {
                break;
            }
            Err(cause) => return Err(Side::Client.failed(cause)),
        }
        // The client may read nothing, not even a whole reply, until it has sent it all.
        if progress.upload_error.get().is_none()
            && let Err(cause) = progress.send(&buffer, &mut target).await
        {
            progress.upload_error.get_or_init(|| cause.kind());
            progress.is_half_closed.store(true, Relaxed);
            progress.check_target_left(truncation)?;
        }
        buffer.clear();
    }
    progress.is_half_closed.store(true, Relaxed);
    let _ = target.shutdown().await;
    Ok(())
}

async fn download(
    mut target: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    truncation: Truncation,
    progress: &Progress,
) -> Result<(), RelayError> {
    let mut buffer = Vec::with_capacity(BUFFER_SIZE);
    while target.read_buf(&mut buffer).await.map_err(|cause| Side::Target.failed(cause))? > 0 {
        progress.send(&buffer, &mut client).await.map_err(|cause| Side::Client.failed(cause))?;
        buffer.clear();
    }
    // A socket reports a reset once. If a write has had that report, a read sees a clean end.
    if progress.upload_error.get() == Some(&ConnectionReset) {
        return Err(Side::Target.failed(ConnectionReset.into()));
    }
    progress.is_half_closed.store(true, Relaxed);
    let _ = client.shutdown().await;
    progress.is_downloaded.store(true, Relaxed);
    progress.check_target_left(truncation)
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
