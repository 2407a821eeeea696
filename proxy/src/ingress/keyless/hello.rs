//! Reading a client's hello, before any key is chosen.

use std::io;

use rustls::server::{Accepted, AcceptedAlert, Acceptor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vestibule_manifest::ACME_PROTOCOL;
use vestibule_transport::Socket;

/// Real hellos have about 2 KiB, and this fits in a stream's first window.
const MAX_HELLO: usize = 12 * 1024;

pub(super) enum Opening {
    Hello(Box<Accepted>),
    /// All that a CA has sent so far.
    Challenge(Vec<u8>),
}

pub(super) async fn read(client: &mut Socket) -> io::Result<Opening> {
    let mut acceptor = Acceptor::default();
    let mut seen = Vec::new();
    while seen.len() < MAX_HELLO {
        seen.extend(feed(client, |bytes| acceptor.read_tls(bytes)).await?);
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(hello))
                if hello.client_hello().alpn().is_some_and(|all| all.eq([ACME_PROTOCOL])) =>
            {
                return Ok(Opening::Challenge(seen));
            }
            Ok(Some(hello)) => return Ok(Opening::Hello(Box::new(hello))),
            Err(refusal) => return Err(io::Error::other(refuse(client, refusal).await)),
        }
    }
    Err(io::Error::other("the client's hello is too long"))
}

/// Reads once, gives all of it to rustls's `take`, and returns it.
pub(super) async fn feed(
    client: &mut Socket,
    mut take: impl FnMut(&mut dyn io::Read) -> io::Result<usize>,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    if client.read_buf(&mut bytes).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut unread = &bytes[..];
    while !unread.is_empty() && take(&mut unread)? > 0 {}
    Ok(bytes)
}

/// Sends the alert to the client, and returns the error.
pub(super) async fn refuse(
    client: &mut Socket,
    (error, mut alert): (rustls::Error, AcceptedAlert),
) -> rustls::Error {
    let mut bytes = Vec::new();
    let _ = alert.write_all(&mut bytes);
    let _ = client.write_all(&bytes).await;
    error
}
