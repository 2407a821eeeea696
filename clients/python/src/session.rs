//! The attested session. `_native.pyi` describes each call.
//!
//! Each object has a lock, so that one thread can read a stream while another writes to it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use pyo3::prelude::*;
use vestibule_attest::json::Report;
use vestibule_attest::session::{self, Identity, Progress};
use vestibule_attest::stream::Intent;

use crate::error::{failed, invalid};
use crate::verifier::{Policy, any_of};

#[pyclass(frozen)]
pub(crate) struct Client(session::Client);

#[pymethods]
impl Client {
    #[new]
    fn new(
        policies: Vec<Policy>,
        ingress: Option<u16>,
        identity: Option<(Vec<u8>, Vec<u8>)>,
    ) -> PyResult<Self> {
        let client = session::Client::new(any_of(policies)?);
        let client = ingress.into_iter().fold(client, session::Client::with_ingress);
        let identity = identity.map(|(chain, key)| Identity::from_pem(&chain, &key));
        let identity = identity.transpose().map_err(invalid)?;
        Ok(Self(identity.into_iter().fold(client, session::Client::with_identity)))
    }

    fn open(&self, host: &str, port: u16, is_http: bool) -> PyResult<Opening> {
        let intent = if is_http { Intent::Http1 } else { Intent::Bytes };
        Ok(Opening(Mutex::new(Some(self.0.open(host, port, intent).map_err(failed)?))))
    }
}

/// It is empty once it has failed, or has become a session.
#[pyclass(frozen)]
pub(crate) struct Opening(Mutex<Option<session::Opening>>);

#[derive(IntoPyObject)]
enum Outcome {
    Open(Py<Session>),
    Reconnect(f64),
}

#[pymethods]
impl Opening {
    fn output(&self) -> Vec<u8> {
        lock(&self.0).as_mut().map(session::Opening::output).unwrap_or_default()
    }

    fn receive(&self, python: Python<'_>, input: &[u8]) -> PyResult<Option<Outcome>> {
        let opening = lock(&self.0).take().ok_or_else(|| invalid("the handshake is over"))?;
        let progress = python.detach(|| opening.receive(input, SystemTime::now()));
        let (opening, outcome) = match progress.map_err(failed)? {
            Progress::Continue(next) => (Some(next), None),
            Progress::Reconnect(next, pause) => {
                (Some(next), Some(Outcome::Reconnect(pause.as_secs_f64())))
            }
            Progress::Open(session) => {
                (None, Some(Outcome::Open(Py::new(python, Session(session.into()))?)))
            }
        };
        *lock(&self.0) = opening;
        Ok(outcome)
    }
}

#[pyclass(frozen)]
pub(crate) struct Session(Mutex<session::Session>);

#[pymethods]
impl Session {
    fn report(&self) -> String {
        let session = lock(&self.0);
        let attested = session.attested();
        Report::Verified(&attested.document, attested.ingress).json().to_string()
    }

    fn receive(&self, input: &[u8]) {
        lock(&self.0).receive(input);
    }

    fn read(&self, limit: usize) -> PyResult<Option<Vec<u8>>> {
        let read = lock(&self.0).read(limit);
        read.map_err(failed)
    }

    fn is_readable(&self) -> bool {
        lock(&self.0).is_readable()
    }

    fn write(&self, plaintext: &[u8]) -> PyResult<Vec<u8>> {
        let written = lock(&self.0).write(plaintext);
        written.map_err(failed)
    }

    fn shut_down(&self) -> Vec<u8> {
        lock(&self.0).shut_down()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
