//! A client of the NSM itself, with no network between.

use std::sync::{Arc, Mutex};

use vestibule_attest::nsm::{Nsm, Request};
use vestibule_attest::{Document, Nonce};
use vestibule_transport::lock;

use crate::error::Error;
use crate::load::{self, Client, Failure, Plan, Tally};

#[derive(Clone, Debug)]
pub(crate) struct NsmClient(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    nsm: Nsm,
    unchecked: Vec<(Nonce, Vec<u8>)>,
}

impl NsmClient {
    pub(crate) fn new(nsm: Nsm) -> Self {
        Self(Arc::new(Mutex::new(State { nsm, unchecked: Vec::new() })))
    }

    /// Runs `plan` with one client, since the device serves one call at a time.
    ///
    /// Afterwards it checks each document's nonce. It checks no signature.
    pub(crate) fn measure(&self, plan: &Plan) -> Result<Tally, Error> {
        let tally = load::run(&Plan { clients: 1, ..*plan }, self)?;
        for (nonce, bytes) in lock(&self.0).unchecked.drain(..) {
            let document = Document::parse_own(&bytes).map_err(|cause| {
                Error::Failed(format!("the NSM's document is unreadable: {cause}"))
            })?;
            if document.nonce() != Some(nonce.as_bytes()) {
                return Err(Error::Failed(format!("the NSM's document lacks the nonce {nonce}")));
            }
        }
        Ok(tally)
    }
}

impl Client for NsmClient {
    /// A thread's first nonce seeds its generator, which is slow and no part of the NSM's time.
    async fn prepare(&mut self) -> Result<(), Failure> {
        let _ = Nonce::random();
        Ok(())
    }

    /// Blocks its thread, which has no other client to hold up.
    async fn request(&mut self) -> Result<(), Failure> {
        let nonce = Nonce::random();
        let request = Request { nonce: Some(nonce.as_bytes().into()), ..Request::default() };
        let mut state = lock(&self.0);
        let document =
            state.nsm.attest(request).map_err(|cause| Failure::Device(cause.to_string()))?;
        state.unchecked.push((nonce, document));
        Ok(())
    }
}
