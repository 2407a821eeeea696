//! A TLS connection as a function from bytes to bytes.

use std::io::{BufRead, Write};

use rustls::ClientConnection;

use super::Error;

#[derive(Debug)]
pub(super) struct Records {
    pub(super) tls: ClientConnection,
    /// What has been decrypted, and not yet taken.
    pub(super) plaintext: Vec<u8>,
    /// The server's `close_notify` follows the plaintext.
    pub(super) has_ended: bool,
}

impl Records {
    pub(super) fn new(mut tls: ClientConnection) -> Self {
        // The caller takes the output after each write, so the size of that bounds it.
        tls.set_buffer_limit(None);
        Self { tls, plaintext: Vec::new(), has_ended: false }
    }

    /// Adds to the plaintext, even if it then fails.
    pub(super) fn decrypt(&mut self, mut input: &[u8]) -> Result<(), Error> {
        while !input.is_empty() && !self.has_ended {
            let read = self.tls.read_tls(&mut input);
            read.map_err(|error| rustls::Error::General(error.to_string()))?;
            let state = self.tls.process_new_packets();
            let mut reader = self.tls.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let count = chunk.len();
                self.plaintext.extend_from_slice(chunk);
                reader.consume(count);
            }
            self.has_ended = state?.peer_has_closed();
        }
        Ok(())
    }

    pub(super) fn encrypt(&mut self, plaintext: &[u8]) {
        self.tls.writer().write_all(plaintext).expect("the buffer has no limit");
    }

    pub(super) fn take_output(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        while self.tls.wants_write() {
            self.tls.write_tls(&mut output).expect("a Vec takes every write");
        }
        output
    }
}
