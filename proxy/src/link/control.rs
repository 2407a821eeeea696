//! The proxy's end of a link's control stream: what we ask of the enclave, and what it reports.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::io::{ReadHalf, WriteHalf};
use vestibule_transport::RateLimiter;
use vestibule_transport::link::{Link, Stream};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::control::Message;

use super::Links;
use super::pool::{LinkPool, PoolEntry};
use super::signer::Signer;
use crate::gateway::Admission;
use crate::logging::printable;
use crate::stats::Stats;

/// A broken enclave must not fill the parent's disk.
const LOG_BYTES_PER_SECOND: u32 = 1024 * 1024;

/// What a line costs beside its text.
const LINE_OVERHEAD: usize = 128;

/// Keeps the link in the worker's pool for as long as the enclave reports on it.
pub(super) async fn follow(
    links: &Links,
    index: usize,
    cid: u32,
    link: Link,
    admission: &Admission<'_>,
) {
    let pool = &links.pools[index];
    let stats = &links.proxy.stats[index];
    let control = Control { links, pool, stats, cid, link, admission, signer: Signer::new() };
    if let Err(error) = control.run().await {
        tracing::debug!(cid, %error, "a control stream has failed");
    }
}

struct Control<'a> {
    links: &'a Links,
    pool: &'a LinkPool,
    stats: &'a Stats,
    cid: u32,
    link: Link,
    admission: &'a Admission<'a>,
    signer: Signer,
}

impl Drop for Control<'_> {
    fn drop(&mut self) {
        self.pool.remove(&self.link);
        self.link.retire();
    }
}

impl Control<'_> {
    async fn run(&self) -> io::Result<()> {
        let mut stream =
            self.link.open(&StreamHeader::Control.encode()).map_err(io::Error::other)?;
        // An enclave that waits for them can answer no challenge.
        if let Some(settings) = &self.links.settings {
            Message::Settings(settings.clone()).write(&mut stream).await?;
        }
        self.admission.challenge(&mut stream).await?;
        let (reader, writer) = tokio::io::split(stream);
        tokio::select! {
            biased;
            Err(error) = self.send_requests(writer) => Err(error),
            ended = self.read_reports(reader) => ended,
        }
    }

    async fn send_requests(&self, mut writer: WriteHalf<Stream>) -> io::Result<()> {
        let is_listed = self.admission.workload().is_some();
        let requests = [
            // An unlisted enclave too, so that its egress is refused at once and does not wait.
            (Message::TakesEgress, true),
            (Message::SendLogs, is_listed),
            (Message::SendOffers, is_listed && self.links.offer_handler.is_some()),
            (Message::CreateKeys, is_listed && self.links.creates_keys),
        ];
        for (request, _) in requests.iter().filter(|(_, is_wanted)| *is_wanted) {
            request.write(&mut writer).await?;
        }
        loop {
            Message::Sign(self.signer.next_request().await).write(&mut writer).await?;
        }
    }

    async fn read_reports(&self, mut reader: ReadHalf<Stream>) -> io::Result<()> {
        let Self { links, pool, stats, cid, link, admission, signer } = self;
        let mut limiter = RateLimiter::new(LOG_BYTES_PER_SECOND, Instant::now());
        let mut may_log = |record: &[u8]| {
            let cost = u32::try_from(record.len() + LINE_OVERHEAD).unwrap_or(u32::MAX);
            limiter.try_acquire(cost, Instant::now())
        };
        let mut tls = BTreeMap::new();
        while let Some(message) = Message::read(&mut reader).await? {
            // Reading a stream that is never empty would not let the worker's clients run.
            tokio::task::coop::consume_budget().await;
            let Some(workload) = admission.workload() else { continue };
            match message {
                // This stream is all that keeps a retired link open. An enclave that is draining
                // ends it itself, after its last logs.
                Message::Status(status)
                    if status.ready && link.has_retired() && link.stream_count() == 1 =>
                {
                    break;
                }
                Message::Status(status) => {
                    pool.update(PoolEntry {
                        cid: *cid,
                        link: link.clone(),
                        status,
                        authorization: admission.authorization(),
                        tls: tls.clone(),
                    });
                }
                Message::Offer(offer) => {
                    let port = offer.port;
                    let key = signer.key(&offer);
                    let config = links.offer_handler.as_ref().and_then(|it| it.config(offer, key));
                    tls.extend(config.map(|config| (port, config)));
                }
                Message::Signature(signature) => {
                    let count = if signature.is_empty() { &stats.unsigned } else { &stats.signed };
                    count.fetch_add(1, Relaxed);
                    signer.answer(signature);
                }
                Message::Log(record) | Message::Panic(record) if !may_log(&record) => {
                    stats.logs_dropped.fetch_add(1, Relaxed);
                }
                Message::Log(record) => {
                    tracing::info!(cid, line = printable(&record), "enclave log")
                }
                Message::Panic(record) => {
                    tracing::error!(cid, line = printable(&record), "enclave failure")
                }
                Message::Exit(exit) => {
                    if may_log(&[]) {
                        tracing::info!(cid, program = workload.name, "{exit}");
                    }
                    links.exit.send_replace(Some(exit));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
