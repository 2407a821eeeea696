//! The proxy's end of a link's control stream: the enclave's status, logs and panics.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use vestibule_transport::link::control::Message;
use vestibule_transport::link::{Link, StreamHeader};

use crate::links::Member;
use crate::logging::printable;
use crate::worker::Worker;

/// A broken enclave must not fill the parent's disk.
const LOG_BYTES_PER_SECOND: usize = 1024 * 1024;

/// What a line costs beside its text.
const LINE_OVERHEAD: usize = 128;

/// Keeps the link among the worker's members for as long as the enclave reports on it.
pub(crate) async fn follow(worker: &Worker, cid: u32, link: Link) {
    let link = Arc::new(link);
    if let Err(error) = listen(worker, cid, &link).await {
        tracing::debug!(cid, %error, "a control stream has failed");
    }
    worker.links.remove(&link);
    link.retire();
}

async fn listen(worker: &Worker, cid: u32, link: &Arc<Link>) -> io::Result<()> {
    let mut stream = link.open(&StreamHeader::Control.encode()).map_err(io::Error::other)?;
    Message::SendLogs.write(&mut stream).await?;
    let mut allowance = Allowance { left: LOG_BYTES_PER_SECOND, since: Instant::now() };
    while let Some(message) = Message::read(&mut stream).await? {
        match message {
            // This stream is all that keeps a retired link open. An enclave that is draining
            // ends it itself, after its last logs.
            Message::Status(status)
                if status.ready && link.has_retired() && link.stream_count() == 1 =>
            {
                break;
            }
            Message::Status(status) => {
                worker.links.update(Member { cid, link: link.clone(), status })
            }
            Message::Log(record) | Message::Panic(record) if !allowance.spend(record.len()) => {
                worker.counts.logs_dropped.fetch_add(1, Relaxed);
            }
            Message::Log(record) => tracing::info!(cid, line = printable(&record), "enclave log"),
            Message::Panic(record) => {
                tracing::error!(cid, line = printable(&record), "enclave failure")
            }
            _ => {}
        }
        // Reading a stream that is never empty would not let the worker's clients run.
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

struct Allowance {
    left: usize,
    since: Instant,
}

impl Allowance {
    fn spend(&mut self, bytes: usize) -> bool {
        if self.since.elapsed() >= Duration::from_secs(1) {
            *self = Self { left: LOG_BYTES_PER_SECOND, since: Instant::now() };
        }
        self.left.checked_sub(bytes + LINE_OVERHEAD).inspect(|&left| self.left = left).is_some()
    }
}
