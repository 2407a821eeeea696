//! From a first byte to an attested session, over as many transports as that takes.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::vec;

use rustls::ClientConnection;
use rustls::pki_types::ServerName;

use super::config::{self, ANONYMOUS, Presenting, UNATTESTED_KEY};
use super::records::Records;
use super::{Attempt, Backoff, Error, Identity, Session};
use crate::stream::{self, ALPN, Attested, Handshake, Intent, Offer, Path, Step};
use crate::{Nonce, Verifier};

/// What one client's sessions share. Clones share its [`Verifier`], and the keys that it has attested.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) verifier: Arc<Verifier>,
    ingress: Option<u16>,
    pub(crate) presenting: Option<Presenting>,
}

/// A session that is not attested yet. It sets no time limit.
#[derive(Debug)]
pub struct Opening {
    plan: Plan,
    records: Records,
    /// `None` during the TLS handshake.
    handshake: Option<Handshake>,
}

/// What to do after some input.
#[derive(Debug)]
pub enum Progress {
    /// Send its output, and give it more.
    Continue(Opening),
    /// Close the transport, wait this long, and go on with a new one. There is a pause only if the
    /// enclave is busy.
    Reconnect(Opening, Duration),
    /// The transport leads to an accepted enclave.
    Open(Session),
}

/// What lasts from one transport to the next.
#[derive(Debug)]
struct Plan {
    client: Client,
    name: ServerName<'static>,
    port: u16,
    intent: Intent,
    /// The present transport's, if the client has a certificate.
    attempt: Option<Attempt>,
    later_attempts: vec::IntoIter<Attempt>,
    backoff: Backoff,
}

impl Client {
    /// A client of the enclaves that a [`Policy`](crate::Policy) or a [`Verifier`] accepts.
    pub fn new(accepted: impl Into<Verifier>) -> Self {
        Self { verifier: Arc::new(accepted.into()), ingress: None, presenting: None }
    }

    /// Accepts only the ingress with this `listen_port`.
    #[must_use]
    pub fn with_ingress(self, port: u16) -> Self {
        Self { ingress: Some(port), ..self }
    }

    /// Presents a client certificate, but only to a TLS key that this client has attested.
    #[must_use]
    pub fn with_identity(self, identity: Identity) -> Self {
        Self { presenting: Some(Presenting::new(identity)), ..self }
    }

    /// Begins a session with the enclave that the caller knows by `host` and `port`.
    pub fn open(&self, host: &str, port: u16, intent: Intent) -> Result<Opening, Error> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let attempts = self.presenting.iter().flat_map(|presenting| presenting.keys.attempts());
        let mut later_attempts = Vec::from_iter(attempts).into_iter();
        Opening::new(Plan {
            client: self.clone(),
            name: name.map_err(|_| Error::Host(host.to_owned()))?,
            port,
            intent,
            attempt: later_attempts.next(),
            later_attempts,
            backoff: Backoff::default(),
        })
    }

    pub(crate) fn offer(&self, intent: Intent, port: u16) -> Offer {
        self.ingress.into_iter().fold(Offer::new(intent, port), Offer::with_ingress)
    }
}

impl Opening {
    fn new(plan: Plan) -> Result<Self, Error> {
        let config = match (&plan.client.presenting, plan.attempt) {
            (Some(presenting), Some(Attempt::Present)) => Arc::clone(&presenting.config),
            _ => Arc::clone(&ANONYMOUS),
        };
        let tls = ClientConnection::new_with_alpn(config, plan.name.clone(), vec![ALPN.into()])?;
        Ok(Self { plan, records: Records::new(tls), handshake: None })
    }

    /// Takes the bytes that the transport must send. There may be none.
    pub fn output(&mut self) -> Vec<u8> {
        self.records.take_output()
    }

    /// Takes bytes from the transport. An empty `input` means that the transport has ended.
    pub fn receive(mut self, input: &[u8], now: SystemTime) -> Result<Progress, Error> {
        let decrypted =
            if input.is_empty() { Err(Error::Dropped) } else { self.records.decrypt(input) };
        let attested = match (self.attest(now), &decrypted) {
            (Ok(Some(attested)), _) => attested,
            (Ok(None), Ok(())) => return Ok(Progress::Continue(self)),
            (Err(Error::Stream(stream::Error::Busy)), _) => {
                let pause = self.plan.backoff.next_pause();
                return Ok(Progress::Reconnect(Self::new(self.plan)?, pause));
            }
            (Ok(None), Err(Error::Tls(error))) if *error == UNATTESTED_KEY => {
                return self.plan.next_attempt();
            }
            (Ok(None), Err(error)) => return Err(error.clone()),
            (Err(error), _) => return Err(error),
        };
        match (&self.plan.client.presenting, self.plan.attempt) {
            (Some(presenting), Some(Attempt::Attest)) => {
                presenting.keys.insert(config::binding(&self.records.tls)?.key());
                self.plan.next_attempt()
            }
            _ => Ok(Progress::Open(Session::new(self.records, attested, decrypted.err()))),
        }
    }

    /// Takes the attested stream as far as the plaintext allows.
    fn attest(&mut self, now: SystemTime) -> Result<Option<Attested>, Error> {
        if self.records.tls.is_handshaking() {
            return Ok(None);
        }
        let mut handshake = self.handshake.take().map_or_else(|| self.begin(), Ok)?;
        while !self.records.plaintext.is_empty() || self.records.has_ended {
            let (used, step) = handshake.receive(&self.records.plaintext)?;
            self.records.plaintext.drain(..used);
            match step {
                Step::Wait(next) => handshake = next,
                Step::Answered(answer) => {
                    return Ok(Some(answer.verify(&self.plan.client.verifier, now)?));
                }
            }
        }
        self.handshake = Some(handshake);
        Ok(None)
    }

    fn begin(&mut self) -> Result<Handshake, Error> {
        let tls = &self.records.tls;
        match self.plan.offer().begin(
            tls.alpn_protocol(),
            config::binding(tls)?,
            Nonce::random(),
        )? {
            Path::Stream(handshake) => {
                self.records.encrypt(&handshake.request());
                Ok(handshake)
            }
            Path::Fallback => Err(stream::Error::NotOffered.into()),
        }
    }
}

impl Plan {
    fn offer(&self) -> Offer {
        let intent =
            if self.attempt == Some(Attempt::Attest) { Intent::Attest } else { self.intent };
        self.client.offer(intent, self.port).without_fallback()
    }

    fn next_attempt(mut self) -> Result<Progress, Error> {
        self.attempt = Some(self.later_attempts.next().ok_or(Error::KeyKeepsChanging)?);
        Ok(Progress::Reconnect(Opening::new(self)?, Duration::ZERO))
    }
}
