//! The attested session.

use vestibule_attest::json::Report;
use vestibule_attest::session::{self, Identity, Progress};
use vestibule_attest::stream::Intent;
use wasm_bindgen::prelude::wasm_bindgen;

use crate::error::{failed, of_session};
use crate::verifier::{Verifier, time};

#[wasm_bindgen]
#[derive(Debug)]
pub struct Client(session::Client);

#[wasm_bindgen]
impl Client {
    #[wasm_bindgen(constructor)]
    pub fn new(
        verifier: Verifier,
        ingress: Option<u16>,
        cert: Option<String>,
        key: Option<String>,
    ) -> Result<Self, String> {
        let client = session::Client::new(verifier.0);
        let client = ingress.into_iter().fold(client, session::Client::with_ingress);
        let Some(cert) = cert else { return Ok(Self(client)) };
        let identity =
            Identity::from_pem(cert.as_bytes(), key.as_ref().unwrap_or(&cert).as_bytes());
        Ok(Self(client.with_identity(identity.map_err(failed)?)))
    }

    pub fn open(&self, host: &str, port: u16) -> Result<Opening, String> {
        let opening = self.0.open(host, port, Intent::Http1).map_err(of_session)?;
        Ok(Opening(Some(Progress::Continue(opening))))
    }
}

// It is empty once it has failed, or has given up its session.
#[wasm_bindgen]
#[derive(Debug)]
pub struct Opening(Option<Progress>);

#[wasm_bindgen]
impl Opening {
    /// Takes the bytes that the transport must send.
    pub fn output(&mut self) -> Vec<u8> {
        match &mut self.0 {
            Some(Progress::Continue(opening) | Progress::Reconnect(opening, _)) => opening.output(),
            _ => Vec::new(),
        }
    }

    /// Takes input, which is empty at the transport's end. Returns the session once it is attested.
    pub fn receive(&mut self, input: &[u8], now_ms: f64) -> Result<Option<Session>, String> {
        let Some(Progress::Continue(opening) | Progress::Reconnect(opening, _)) = self.0.take()
        else {
            return Err(failed("the handshake is over"));
        };
        match opening.receive(input, time(now_ms)?).map_err(of_session)? {
            Progress::Open(session) => Ok(Some(Session(session))),
            progress => {
                self.0 = Some(progress);
                Ok(None)
            }
        }
    }

    /// If the last input asks for a new transport, how long to wait before that.
    pub fn reconnect_ms(&self) -> Option<f64> {
        match &self.0 {
            Some(Progress::Reconnect(_, pause)) => Some(pause.as_secs_f64() * 1000.0),
            _ => None,
        }
    }
}

#[wasm_bindgen]
#[derive(Debug)]
pub struct Session(session::Session);

#[wasm_bindgen]
impl Session {
    /// What was verified, in JSON.
    pub fn report(&self) -> String {
        let attested = self.0.attested();
        Report::Verified(&attested.document, attested.ingress).json().to_string()
    }

    /// Takes input, which is empty at the transport's end.
    pub fn receive(&mut self, input: &[u8]) {
        self.0.receive(input);
    }

    /// Nothing asks for more input, and no bytes are a clean end.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>, String> {
        self.0.read(usize::MAX).map_err(of_session)
    }

    /// Returns the bytes that the transport must send.
    pub fn write(&mut self, plaintext: &[u8]) -> Result<Vec<u8>, String> {
        self.0.write(plaintext).map_err(of_session)
    }
}
