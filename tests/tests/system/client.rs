//! A blocking HTTP/1.1 client that hides nothing about how a connection ends.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }
}

pub(crate) struct Connection(pub(crate) BufReader<TcpStream>);

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(HANG))?;
        socket.set_write_timeout(Some(HANG))?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Closes with a reset.
    pub(crate) fn abort(self) {
        socket2::SockRef::from(self.socket()).set_linger(Some(Duration::ZERO)).unwrap();
    }

    pub(crate) fn send(&self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.socket().write_all(bytes.as_ref())
    }

    pub(crate) fn ask(&self, path: &str) -> io::Result<()> {
        self.send(format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n"))
    }

    pub(crate) fn get(&mut self, path: &str) -> io::Result<Reply> {
        self.ask(path)?;
        self.reply()
    }

    pub(crate) fn post(&mut self, path: &str, body: &[u8]) -> io::Result<Reply> {
        self.send(format!(
            "POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n",
            body.len()
        ))?;
        self.send(body)?;
        self.reply()
    }

    /// Reads a reply's head, and leaves its body.
    pub(crate) fn head(&mut self) -> io::Result<Reply> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(Reply {
            status: head[9..12].parse().unwrap(),
            head: head.to_lowercase(),
            body: Vec::new(),
        })
    }

    pub(crate) fn reply(&mut self) -> io::Result<Reply> {
        let mut reply = self.head()?;
        let length = reply.head.lines().find_map(|line| line.strip_prefix("content-length: "));
        reply.body.resize(length.unwrap().parse().unwrap(), 0);
        self.0.read_exact(&mut reply.body)?;
        Ok(reply)
    }

    /// Reads all that is left, and says how the connection ended.
    pub(crate) fn rest(&mut self) -> (Vec<u8>, Result<(), io::ErrorKind>) {
        let mut rest = Vec::new();
        let ending = self.0.read_to_end(&mut rest).map(drop).map_err(|error| error.kind());
        (rest, ending)
    }
}

pub(crate) fn get(address: SocketAddr, path: &str) -> io::Result<Reply> {
    Connection::open(address)?.get(path)
}

/// What `/bytes/N` sends.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..=250).repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
