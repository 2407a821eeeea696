//! A blocking HTTP/1.1 client that hides nothing about how a connection ends.
#![expect(missing_docs, reason = "the names say it all")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_linger, set_socket_timeout};
use sha2::{Digest, Sha256};

use crate::TIMEOUT;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// `name` is in lower case, and so is the value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

#[derive(Debug)]
pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        Self::new(TcpStream::connect(address)?)
    }

    /// The server's end of the next connection.
    pub fn accept(listener: &TcpListener) -> io::Result<Self> {
        set_socket_timeout(listener, Timeout::Recv, Some(TIMEOUT))?;
        Self::new(listener.accept()?.0)
    }

    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Closes with a reset.
    pub fn abort(self) {
        let _ = set_socket_linger(self.socket(), Some(Duration::ZERO));
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.socket().write_all(bytes.as_ref())
    }

    /// Sends a `GET`, and leaves its reply.
    pub fn ask(&self, path: &str) -> io::Result<()> {
        self.send(format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n"))
    }

    pub fn get(&mut self, path: &str) -> io::Result<Reply> {
        self.ask(path)?;
        self.reply()
    }

    pub fn post(&mut self, path: &str, body: &[u8]) -> io::Result<Reply> {
        self.send(format!(
            "POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n",
            body.len()
        ))?;
        self.send(body)?;
        self.reply()
    }

    pub fn put(&mut self, path: &str, if_match: Option<&str>, body: &str) -> io::Result<Reply> {
        let condition = if_match.map(|tag| format!("if-match: {tag}\r\n")).unwrap_or_default();
        let length = body.len();
        self.send(format!(
            "PUT {path} HTTP/1.1\r\nhost: test\r\n{condition}content-length: {length}\r\n\r\n{body}"
        ))?;
        self.reply()
    }

    /// Reads the head of a request or a reply, as it was sent.
    pub fn read_head(&mut self) -> io::Result<String> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(head)
    }

    /// Reads a reply's head, and leaves its body.
    pub fn head(&mut self) -> io::Result<Reply> {
        let head = self.read_head()?;
        Ok(Reply {
            status: head.get(9..12).unwrap_or_default().parse().map_err(io::Error::other)?,
            head: head.to_lowercase(),
            body: Vec::new(),
        })
    }

    pub fn reply(&mut self) -> io::Result<Reply> {
        let mut reply = self.head()?;
        let length = reply.header("content-length");
        reply.body.resize(length.unwrap_or_default().parse().map_err(io::Error::other)?, 0);
        self.0.read_exact(&mut reply.body)?;
        Ok(reply)
    }

    /// Reads all that is left, and says how the connection ended.
    pub fn rest(&mut self) -> (Vec<u8>, Result<(), io::ErrorKind>) {
        let mut rest = Vec::new();
        let ending = self.0.read_to_end(&mut rest).map(drop).map_err(|error| error.kind());
        (rest, ending)
    }
}

/// How a new connection that sends nothing ends.
pub fn connect_until_closed(address: SocketAddr) -> Result<(), io::ErrorKind> {
    Connection::open(address).map_err(|error| error.kind())?.rest().1
}

pub fn get(address: SocketAddr, path: &str) -> io::Result<Reply> {
    Connection::open(address)?.get(path)
}

/// The value of `vestibule_SERIES`, labels included, on a proxy's admin port.
pub fn metric(admin: SocketAddr, series: &str) -> Option<u64> {
    let page = get(admin, "/metrics").ok()?.text();
    page.lines().find_map(|line| line.strip_prefix(&format!("vestibule_{series} "))?.parse().ok())
}

/// What `/bytes/N` sends.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..=250).repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
