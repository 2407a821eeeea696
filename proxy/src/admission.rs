//! Deciding which program is at the other end of a link, and deciding again after each reload.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::SetOnce;
use tokio::time::timeout;
use vestibule_attest::Nonce;
use vestibule_transport::link::Stream;
use vestibule_transport::link::control::Message;

use crate::decisions::{Subject, UNLISTED, Verdict};
use crate::gateway::Evidence;
use crate::program::{Program, Standing};
use crate::worker::Proxy;

const ANSWER_TIME: Duration = Duration::from_secs(5);
/// A link that is refused is given up after this, so that a passing fault does not last.
const RETRY_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Admission<'a> {
    proxy: &'a Proxy,
    cid: u32,
    pub(crate) standing: Standing,
    evidence: SetOnce<Evidence>,
}

impl<'a> Admission<'a> {
    pub(crate) fn new(proxy: &'a Proxy, cid: u32) -> Self {
        let standing = Standing::new(proxy.gateway.is_none().then(|| proxy.program.clone()));
        Self { proxy, cid, standing, evidence: SetOnce::new() }
    }

    pub(crate) fn program(&self) -> Option<Arc<Program>> {
        self.standing.borrow().clone()
    }

    /// With a gateway, has the enclave prove what it is. Its reports until then are dropped.
    pub(crate) async fn challenge(&self, control: &mut Stream) -> io::Result<()> {
        let Some(gateway) = &self.proxy.gateway else { return Ok(()) };
        let nonce = Nonce::random();
        Message::Challenge(nonce.as_bytes().to_vec()).write(control).await?;
        let answer = async {
            loop {
                match Message::read(control).await?.ok_or(io::ErrorKind::UnexpectedEof)? {
                    Message::Document(document) => return io::Result::Ok(document),
                    _ => tokio::task::coop::consume_budget().await,
                }
            }
        };
        let Ok(document) = timeout(ANSWER_TIME, answer).await else {
            self.record(UNLISTED, Verdict::Denied, "it did not answer the challenge");
            return Err(io::ErrorKind::TimedOut.into());
        };
        let evidence = Evidence { document: document?, nonce, received: SystemTime::now() };
        let roster = gateway.subscribe().borrow().clone();
        match roster.identify(&evidence) {
            Ok(program) => {
                self.record(&program.name, Verdict::Allowed, "attested");
                self.standing.send_replace(Some(program));
            }
            Err(reason) => self.record(UNLISTED, Verdict::Denied, reason),
        }
        let _ = self.evidence.set(evidence);
        Ok(())
    }

    /// Waits until the link has to end: it is no longer listed, or it never was and may be now.
    pub(crate) async fn lapsed(&self) {
        let Some(gateway) = &self.proxy.gateway else { return std::future::pending().await };
        let mut rosters = gateway.subscribe();
        let evidence = self.evidence.wait().await;
        while let Some(was) = self.program() {
            let _ = rosters.changed().await;
            let identified = rosters.borrow_and_update().clone().identify(evidence);
            self.standing.send_replace(identified.as_ref().ok().cloned());
            if let Err(reason) = identified {
                return self.record(&was.name, Verdict::Revoked, reason);
            }
        }
        let _ = timeout(RETRY_TIME, rosters.changed()).await;
    }

    fn record(&self, name: &str, verdict: Verdict, reason: impl std::fmt::Display) {
        let detail = format_args!("CID {}: {reason}", self.cid);
        self.proxy.decisions.record(name, Subject::Link, verdict, detail);
    }
}
