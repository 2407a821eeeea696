//! The proxy's end of a link's control stream: what we ask of the enclave, and what it reports.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite};
use vestibule_transport::RateLimiter;
use vestibule_transport::link::control::Message;
use vestibule_transport::link::{Link, StreamHeader};

use crate::admission::Admission;
use crate::links::Member;
use crate::logging::printable;
use crate::outside::Signer;
use crate::worker::{Proxy, Worker};

/// A broken enclave must not fill the parent's disk.
const LOG_BYTES_PER_SECOND: u32 = 1024 * 1024;

/// What a line costs beside its text.
const LINE_OVERHEAD: usize = 128;

/// Keeps the link among the worker's members for as long as the enclave reports on it.
pub(crate) async fn follow(
    proxy: &Proxy,
    worker: &Worker,
    cid: u32,
    link: Link,
    admission: &Admission<'_>,
) {
    let control = Control { proxy, worker, cid, link, signer: Signer::new() };
    if let Err(error) = control.run(admission).await {
        tracing::debug!(cid, %error, "a control stream has failed");
    }
}

struct Control<'a> {
    proxy: &'a Proxy,
    worker: &'a Worker,
    cid: u32,
    link: Link,
    signer: Signer,
}

impl Drop for Control<'_> {
    fn drop(&mut self) {
        self.worker.links.remove(&self.link);
        self.link.retire();
    }
}

impl Control<'_> {
    async fn run(&self, admission: &Admission<'_>) -> io::Result<()> {
        let mut stream =
            self.link.open(&StreamHeader::Control.encode()).map_err(io::Error::other)?;
        admission.challenge(&mut stream).await?;
        let (mut reader, mut writer) = tokio::io::split(stream);
        tokio::select! {
            biased;
            Err(error) = self.ask(&mut writer, admission.program().is_some()) => Err(error),
            ended = self.listen(&mut reader, admission) => ended,
        }
    }

    async fn ask(&self, writer: &mut (impl AsyncWrite + Unpin), is_listed: bool) -> io::Result<()> {
        let requests = [
            // An unlisted enclave too, so that its egress is refused at once and does not wait.
            (Message::TakesEgress, true),
            (Message::SendLogs, is_listed),
            (Message::SendOffers, is_listed && !self.proxy.terminators.is_empty()),
            (Message::CreateKeys, is_listed && self.proxy.creates_keys),
        ];
        for (request, _) in requests.iter().filter(|(_, is_wanted)| *is_wanted) {
            request.write(writer).await?;
        }
        loop {
            Message::Sign(self.signer.next_question().await).write(writer).await?;
        }
    }

    async fn listen(
        &self,
        reader: &mut (impl AsyncRead + Unpin),
        admission: &Admission<'_>,
    ) -> io::Result<()> {
        let Self { proxy, worker, cid, link, signer } = self;
        let mut limiter = RateLimiter::new(LOG_BYTES_PER_SECOND, Instant::now());
        let mut may_log = |record: &[u8]| limiter.try_acquire(cost_of(record), Instant::now());
        let mut tls = BTreeMap::new();
        while let Some(message) = Message::read(reader).await? {
            // Reading a stream that is never empty would not let the worker's clients run.
            tokio::task::coop::consume_budget().await;
            let Some(program) = admission.program() else { continue };
            match message {
                // This stream is all that keeps a retired link open. An enclave that is draining
                // ends it itself, after its last logs.
                Message::Status(status)
                    if status.ready && link.has_retired() && link.stream_count() == 1 =>
                {
                    break;
                }
                Message::Status(status) => {
                    let (cid, link, tls) = (*cid, link.clone(), tls.clone());
                    let pass = admission.standing.subscribe();
                    worker.links.update(Member { cid, link, status, pass, tls });
                }
                Message::Offer(offer) => {
                    if let Some(terminator) = proxy.terminators.get(&offer.port) {
                        let issued = proxy.certificates.watch(&offer);
                        tls.insert(offer.port, signer.config(terminator, offer, issued));
                    }
                }
                Message::Signature(signature) => {
                    let counts = &worker.counts;
                    let count =
                        if signature.is_empty() { &counts.unsigned } else { &counts.signed };
                    count.fetch_add(1, Relaxed);
                    signer.answer(signature);
                }
                Message::Log(record) | Message::Panic(record) if !may_log(&record) => {
                    worker.counts.logs_dropped.fetch_add(1, Relaxed);
                }
                Message::Log(record) => {
                    tracing::info!(cid, line = printable(&record), "enclave log")
                }
                Message::Panic(record) => {
                    tracing::error!(cid, line = printable(&record), "enclave failure")
                }
                Message::Exit(exit) => {
                    if may_log(&[]) {
                        tracing::info!(cid, program = program.name, "{exit}");
                    }
                    proxy.exit.send_replace(Some(exit));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn cost_of(record: &[u8]) -> u32 {
    u32::try_from(record.len() + LINE_OVERHEAD).unwrap_or(u32::MAX)
}
