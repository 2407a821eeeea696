//! Deciding which workload is at the other end of a link, and deciding again after each reload.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{SetOnce, watch};
use tokio::time::timeout;
use vestibule_attest::Nonce;
use vestibule_transport::link::Stream;
use vestibule_transport::protocol::control::Message;

use super::Gateway;
use super::allowlist::Evidence;
use super::audit::{Audit, Subject, UNLISTED, Verdict};
use super::workload::{Authorization, Workload};
use crate::logging::printable;

const CHALLENGE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds the queue of documents that a broken enclave can build up by reconnecting.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// A link that is refused is given up after this, so that a passing fault does not last.
const RETRY_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct Admission<'a> {
    gateway: Option<&'a Gateway>,
    audit: &'a Audit,
    cid: u32,
    workload: watch::Sender<Option<Arc<Workload>>>,
    evidence: SetOnce<Arc<Evidence>>,
}

impl<'a> Admission<'a> {
    /// Without a gateway, the link is admitted at once as `default`.
    pub(crate) fn new(
        gateway: Option<&'a Gateway>,
        default: &Arc<Workload>,
        audit: &'a Audit,
        cid: u32,
    ) -> Self {
        let workload = watch::Sender::new(gateway.is_none().then(|| default.clone()));
        Self { gateway, audit, cid, workload, evidence: SetOnce::new() }
    }

    pub(crate) fn workload(&self) -> Option<Arc<Workload>> {
        self.workload.borrow().clone()
    }

    pub(crate) fn authorization(&self) -> Authorization {
        self.workload.subscribe()
    }

    /// With a gateway, has the enclave prove what it is. Its reports until then are dropped.
    pub(crate) async fn challenge(&self, control: &mut Stream) -> io::Result<()> {
        let Some(gateway) = self.gateway else { return Ok(()) };
        let nonce = Nonce::random();
        Message::Challenge(nonce.as_bytes().to_vec()).write(control).await?;
        let mut failure = None;
        let answer = async {
            loop {
                match Message::read(control).await?.ok_or(io::ErrorKind::UnexpectedEof)? {
                    Message::Document(document) => return io::Result::Ok(document),
                    Message::Panic(reason) => failure = Some(printable(&reason)),
                    _ => tokio::task::coop::consume_budget().await,
                }
            }
        };
        let Ok(document) = timeout(CHALLENGE_TIMEOUT, answer).await else {
            self.record(UNLISTED, Verdict::Denied, "the enclave did not answer the challenge");
            return Err(io::ErrorKind::TimedOut.into());
        };
        if let (Err(_), Some(reason)) = (&document, failure) {
            self.record(UNLISTED, Verdict::Denied, format_args!("it failed to start: {reason}"));
        }
        let evidence = Evidence { document: document?, nonce, received: SystemTime::now() };
        let evidence = Arc::new(evidence);
        let Ok(identified) = timeout(CHECK_TIMEOUT, gateway.identify(evidence.clone())).await
        else {
            self.record(UNLISTED, Verdict::Denied, "too many documents are waiting to be checked");
            return Err(io::ErrorKind::TimedOut.into());
        };
        match identified {
            Ok(workload) => {
                self.record(&workload.name, Verdict::Allowed, "attested");
                self.workload.send_replace(Some(workload));
            }
            Err(reason) => self.record(UNLISTED, Verdict::Denied, reason),
        }
        let _ = self.evidence.set(evidence);
        Ok(())
    }

    /// Waits until the link has to end: it is no longer listed, or it never was and may be now.
    /// It calls `reloaded` whenever the link's authorization has been replaced.
    pub(crate) async fn expired(&self, reloaded: impl Fn()) {
        let Some(gateway) = self.gateway else { return std::future::pending().await };
        // Subscribed before the first check, so that a reload during any check causes another.
        let mut allowlists = gateway.allowlist.subscribe();
        let evidence = self.evidence.wait().await;
        while let Some(was) = self.workload() {
            let _ = allowlists.changed().await;
            let identified = gateway.identify(evidence.clone()).await;
            self.workload.send_replace(identified.as_ref().ok().cloned());
            reloaded();
            if let Err(reason) = identified {
                return self.record(&was.name, Verdict::Revoked, reason);
            }
        }
        let _ = timeout(RETRY_DELAY, allowlists.changed()).await;
    }

    fn record(&self, name: &str, verdict: Verdict, reason: impl std::fmt::Display) {
        let detail = format_args!("CID {}: {reason}", self.cid);
        self.audit.record(name, Subject::Link, verdict, detail);
    }
}
