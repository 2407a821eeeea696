//! An enclave's key for keyless TLS: each signature is a request on one link's control stream.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::sign::{self, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use tokio::sync::mpsc;
use vestibule_transport::lock;
use vestibule_transport::protocol::control::{Offer, SignRequest};

/// An enclave that is frozen fails a handshake in this time, and one that has gone, at once.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(2);
/// The most requests that wait on one link, those that nobody waits for any more included.
const MAX_REQUESTS: usize = 1024;

type Reply = SyncSender<Vec<u8>>;

/// One link's requests. Dropping it fails them all.
#[derive(Debug)]
pub(super) struct Signer {
    sender: mpsc::Sender<(SignRequest, Reply)>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<(SignRequest, Reply)>>,
    /// The enclave answers in order.
    unanswered: Mutex<VecDeque<Reply>>,
    /// While an answer is overdue, other handshakes fail at once and hold no thread.
    is_overdue: Arc<AtomicBool>,
}

impl Signer {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::channel(MAX_REQUESTS);
        Self {
            sender,
            receiver: receiver.into(),
            unanswered: Mutex::default(),
            is_overdue: Arc::default(),
        }
    }

    /// The offered key, which signs through this link.
    pub(super) fn key(&self, offer: &Offer) -> RemoteKey {
        RemoteKey {
            port: offer.port,
            hash: offer.key,
            schemes: offer.schemes.iter().copied().map(SignatureScheme::from).collect(),
            sender: self.sender.clone(),
            is_overdue: self.is_overdue.clone(),
        }
    }

    /// The next request to send. It is cancel safe.
    pub(super) async fn next_request(&self) -> SignRequest {
        let mut receiver = self.receiver.lock().await;
        loop {
            let (request, reply) = receiver.recv().await.expect("we hold a sender");
            let mut unanswered = lock(&self.unanswered);
            if unanswered.len() < MAX_REQUESTS {
                unanswered.push_back(reply);
                return request;
            }
        }
    }

    pub(super) fn answer(&self, signature: Vec<u8>) {
        let oldest = lock(&self.unanswered).pop_front();
        let _ = oldest.map(|reply| reply.try_send(signature));
        self.is_overdue.store(false, SeqCst);
    }
}

/// A key as rustls sees it. With one scheme, it is also that scheme's signer.
#[derive(Clone, Debug)]
pub(crate) struct RemoteKey {
    port: u16,
    hash: [u8; 32],
    schemes: Vec<SignatureScheme>,
    sender: mpsc::Sender<(SignRequest, Reply)>,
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
        let scheme = self.scheme().into();
        let message = message.to_vec();
        let request = SignRequest { port: self.port, key: self.hash, scheme, message };
        let (reply, answer) = sync_channel(1);
        let _ = self.sender.try_send((request, reply));
        match answer.recv_timeout(SIGNING_TIMEOUT) {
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
