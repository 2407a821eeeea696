//! An enclave's key, as rustls sees it: each signature is a question on one link's control stream.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use vestibule_transport::lock;

use rustls::pki_types::CertificateDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{self, CertifiedKey, SigningKey};
use rustls::{ServerConfig, SignatureAlgorithm, SignatureScheme};
use tokio::sync::mpsc;
use vestibule_transport::link::control::{Offer, SignRequest};

use super::Terminator;
use super::certificates::Issued;

/// An enclave that is frozen fails a handshake in this time, and one that has gone, at once.
const SIGNING_TIME: Duration = Duration::from_secs(2);
/// The most questions that wait on one link, those that nobody waits for any more included.
const MAX_QUESTIONS: usize = 1024;

type Reply = SyncSender<Vec<u8>>;

/// One link's questions. Dropping it fails them all.
#[derive(Debug)]
pub(crate) struct Signer {
    ask: mpsc::Sender<(SignRequest, Reply)>,
    asked: tokio::sync::Mutex<mpsc::Receiver<(SignRequest, Reply)>>,
    /// The enclave answers in order.
    unanswered: Mutex<VecDeque<Reply>>,
    /// While an answer is overdue, other handshakes fail at once and hold no thread.
    is_overdue: Arc<AtomicBool>,
}

impl Signer {
    pub(crate) fn new() -> Self {
        let (ask, asked) = mpsc::channel(MAX_QUESTIONS);
        Self { ask, asked: asked.into(), unanswered: Mutex::default(), is_overdue: Arc::default() }
    }

    /// The configuration that serves `offer`'s key, under the operator's certificate once there is one.
    pub(crate) fn config(
        &self,
        terminator: &Terminator,
        offer: Offer,
        issued: Arc<Issued>,
    ) -> Arc<ServerConfig> {
        let schemes = offer.schemes.into_iter().map(SignatureScheme::from).collect();
        let key = Arc::new(RemoteKey {
            port: offer.port,
            hash: offer.key,
            schemes,
            ask: self.ask.clone(),
            is_overdue: self.is_overdue.clone(),
        });
        let own_chain = offer.chain.into_iter().map(CertificateDer::from).collect();
        let mut config = ServerConfig::clone(&terminator.base);
        config.cert_resolver = Arc::new(Resolver { key, own_chain, issued });
        Arc::new(config)
    }

    /// The next question to send. It is cancel safe.
    pub(crate) async fn next_question(&self) -> SignRequest {
        let mut asked = self.asked.lock().await;
        loop {
            let (request, reply) = asked.recv().await.expect("we hold a sender");
            let mut unanswered = lock(&self.unanswered);
            if unanswered.len() < MAX_QUESTIONS {
                unanswered.push_back(reply);
                return request;
            }
        }
    }

    pub(crate) fn answer(&self, signature: Vec<u8>) {
        let oldest = lock(&self.unanswered).pop_front();
        let _ = oldest.map(|reply| reply.try_send(signature));
        self.is_overdue.store(false, SeqCst);
    }
}

#[derive(Debug)]
struct Resolver {
    key: Arc<RemoteKey>,
    own_chain: Vec<CertificateDer<'static>>,
    issued: Arc<Issued>,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let chain = self.issued.chain().unwrap_or_else(|| self.own_chain.clone());
        Some(Arc::new(CertifiedKey::new(chain, self.key.clone())))
    }
}

/// With one scheme, it is also that scheme's signer.
#[derive(Clone, Debug)]
struct RemoteKey {
    port: u16,
    hash: [u8; 32],
    schemes: Vec<SignatureScheme>,
    ask: mpsc::Sender<(SignRequest, Reply)>,
    is_overdue: Arc<AtomicBool>,
}

impl SigningKey for RemoteKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn sign::Signer>> {
        let scheme = *self.schemes.iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(Self { schemes: vec![scheme], ..self.clone() }))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self.schemes.first() {
            Some(SignatureScheme::ECDSA_NISTP256_SHA256) => SignatureAlgorithm::ECDSA,
            _ => SignatureAlgorithm::RSA,
        }
    }
}

impl sign::Signer for RemoteKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let fail = |why: &str| Err(rustls::Error::General(format!("the enclave {why}")));
        if self.is_overdue.load(SeqCst) {
            return fail("has yet to answer an earlier handshake");
        }
        let (scheme, message) = (self.scheme().into(), message.to_vec());
        let request = SignRequest { port: self.port, key: self.hash, scheme, message };
        let (reply, answer) = sync_channel(1);
        let _ = self.ask.try_send((request, reply));
        match answer.recv_timeout(SIGNING_TIME) {
            Ok(signature) if !signature.is_empty() => Ok(signature),
            Ok(_) => fail("refused to sign"),
            Err(RecvTimeoutError::Disconnected) => fail("has gone"),
            Err(RecvTimeoutError::Timeout) => {
                self.is_overdue.store(true, SeqCst);
                // An answer that came just now has missed that, and no later one may come.
                if answer.try_recv().is_ok() {
                    self.is_overdue.store(false, SeqCst);
                }
                fail("did not answer")
            }
        }
    }

    fn scheme(&self) -> SignatureScheme {
        self.schemes[0]
    }
}
