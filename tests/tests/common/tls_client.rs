//! A blocking TLS client that shows every byte, and can end its connection in each way.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConnection, StreamOwned};
use test_support::client::Connection;
use vestibule_attest::client::danger::trust_anyone;

pub(crate) struct TlsClient(pub(crate) StreamOwned<ClientConnection, TcpStream>);

impl TlsClient {
    pub(crate) fn sending(address: SocketAddr, bytes: impl AsRef<[u8]>) -> Self {
        let session =
            ClientConnection::new(Arc::new(trust_anyone()), "localhost".try_into().unwrap());
        let socket = Connection::open(address).unwrap().0.into_inner();
        let mut client = Self(StreamOwned::new(session.unwrap(), socket));
        client.send(bytes);
        client
    }

    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).and_then(|()| self.0.flush()).unwrap();
    }

    pub(crate) fn read_until(&mut self, end: &str) -> String {
        let mut text = Vec::new();
        while !text.ends_with(end.as_bytes()) {
            let mut byte = [0];
            let read = self.0.read_exact(&mut byte);
            read.unwrap_or_else(|error| panic!("{error} after {}", text.escape_ascii()));
            text.push(byte[0]);
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// All that comes before a clean end.
    pub(crate) fn rest(&mut self) -> io::Result<String> {
        io::read_to_string(&mut self.0)
    }

    pub(crate) fn close_notify(&mut self) {
        self.0.conn.send_close_notify();
        self.0.flush().unwrap();
    }

    pub(crate) fn half_close(&mut self) {
        self.close_notify();
        self.0.sock.shutdown(Shutdown::Write).unwrap();
    }

    /// Closes with a FIN. Any input that was left unread would make that a reset.
    pub(crate) fn close(mut self, sends_close_notify: bool) {
        if sends_close_notify {
            self.close_notify();
        }
        self.0.sock.set_nonblocking(true).unwrap();
        let _ = io::copy(&mut self.0.sock, &mut io::sink());
    }
}
