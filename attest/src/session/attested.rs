//! A session that has been attested.

use super::Error;
use super::records::Records;
use crate::stream::Attested;

/// A TLS session that ends in an accepted enclave. Only an [`Opening`](super::Opening) makes one,
/// so nothing can be written to a server that has not been attested.
#[derive(Debug)]
pub struct Session {
    records: Records,
    attested: Attested,
    /// It is reported after the plaintext that came before it.
    failure: Option<Error>,
    is_shut_down: bool,
}

impl Session {
    pub(super) fn new(records: Records, attested: Attested, failure: Option<Error>) -> Self {
        Self { records, attested, failure, is_shut_down: false }
    }

    /// What was verified.
    pub fn attested(&self) -> &Attested {
        &self.attested
    }

    /// Takes bytes from the transport. An empty `input` means that the transport has ended.
    ///
    /// Call it only when [`read`](Self::read) has asked for more, which bounds the memory.
    pub fn receive(&mut self, input: &[u8]) {
        if self.failure.is_none() && !self.records.has_ended {
            self.failure = match input {
                [] => Some(Error::Cut),
                _ => self.records.decrypt(input).err(),
            };
        }
    }

    /// Takes up to `limit` of the enclave's bytes. `None` asks for more input, and no bytes mean
    /// that the enclave has ended its half cleanly.
    pub fn read(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Error> {
        let plaintext = &mut self.records.plaintext;
        if plaintext.len() > limit {
            Ok(Some(plaintext.drain(..limit.max(1)).collect()))
        } else if !plaintext.is_empty() || self.records.has_ended {
            Ok(Some(std::mem::take(plaintext)))
        } else {
            self.failure.clone().map_or(Ok(None), Err)
        }
    }

    /// Whether [`read`](Self::read) has bytes, an end or a failure to give.
    pub fn is_readable(&self) -> bool {
        !self.records.plaintext.is_empty() || self.records.has_ended || self.failure.is_some()
    }

    /// Encrypts `plaintext`, and returns what the transport must send.
    pub fn write(&mut self, plaintext: &[u8]) -> Result<Vec<u8>, Error> {
        if self.is_shut_down {
            return Err(Error::Ended);
        }
        self.records.encrypt(plaintext);
        Ok(self.records.take_output())
    }

    /// Ends this side's half cleanly, and returns what the transport must send. To close the
    /// transport without it is a cut.
    pub fn shut_down(&mut self) -> Vec<u8> {
        self.is_shut_down = true;
        self.records.tls.send_close_notify();
        self.records.take_output()
    }
}
