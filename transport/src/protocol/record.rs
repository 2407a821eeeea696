//! The framing of messages on a stream: a type, a 16-bit length and a body.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Enough for any attestation document or certificate chain.
pub(super) const MAX_BODY: usize = 32 * 1024;

/// `None` is a clean end.
pub(super) async fn read(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<(u8, Vec<u8>)>> {
    let mut kind = [0];
    if stream.read(&mut kind).await? == 0 {
        return Ok(None);
    }
    let mut body = vec![0; checked(stream.read_u16().await?.into())?.into()];
    stream.read_exact(&mut body).await?;
    Ok(Some((kind[0], body)))
}

pub(super) async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    kind: u8,
    body: &[u8],
) -> io::Result<()> {
    stream.write_all(&[&[kind][..], &checked(body.len())?.to_be_bytes(), body].concat()).await
}

pub(super) fn checked(length: usize) -> io::Result<u16> {
    u16::try_from(length).ok().filter(|_| length <= MAX_BODY).ok_or_else(|| {
        let message = format!("a message of {length} bytes, where the most is {MAX_BODY}");
        io::Error::new(io::ErrorKind::InvalidData, message)
    })
}

pub(super) fn malformed(kind: u8) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a malformed message of type {kind}"))
}
