//! Writing a message whose body streams.

use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::{Buf, BufMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Framing, ReadError};
use crate::error::BoxError;

/// Pieces that are ready together share a write, up to this much. A larger one is not copied.
const GATHERED: usize = 16 * 1024;

/// Which end has failed.
#[derive(Debug)]
pub(crate) enum Failure {
    Body(BoxError),
    Write(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Write(error)
    }
}

pub(crate) fn write_field(output: &mut Vec<u8>, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
    for part in [name.as_ref(), b": ", value.as_ref(), b"\r\n"] {
        output.extend_from_slice(part);
    }
}

/// Writes the head that is in `output`, and then `body`.
pub(crate) async fn write_message<B: Body<Error: Into<BoxError>> + Unpin>(
    io: &mut (impl AsyncWrite + Unpin),
    output: &mut Vec<u8>,
    body: &mut B,
    mut framing: Framing,
) -> Result<(), Failure> {
    let mut body = body.map_err(Into::into);
    let is_chunked = framing == Framing::Chunked;
    let mut trailers = None;
    // HTTP/2 may end a body long after its last byte, so the length decides.
    while framing != Framing::Length(0) && trailers.is_none() {
        let frame = match poll_fn(|cx| Poll::Ready(Pin::new(&mut body).poll_frame(cx))).await {
            Poll::Ready(frame) => frame,
            Poll::Pending => {
                write_out(io, output).await?;
                flushing(io, body.frame()).await?
            }
        };
        let data = match frame.map(|frame| frame.map(Frame::into_data)) {
            None => break,
            Some(Ok(Ok(data))) if !data.has_remaining() => continue,
            Some(Ok(Ok(data))) => data,
            Some(Ok(Err(frame))) => {
                trailers = frame.into_trailers().ok();
                continue;
            }
            Some(Err(error)) => {
                write_out(io, output).await?;
                io.flush().await?;
                return Err(Failure::Body(error));
            }
        };
        match &mut framing {
            Framing::Length(left) => *left = left.saturating_sub(data.remaining() as u64),
            Framing::Chunked => write!(output, "{:X}\r\n", data.remaining())?,
            Framing::UntilClose => {}
        }
        let ending = if is_chunked { &b"\r\n"[..] } else { b"" };
        if output.len() + data.remaining() <= GATHERED {
            output.put(data.chain(ending));
        } else {
            io.write_all_buf(&mut Buf::chain(&output[..], data).chain(ending)).await?;
            output.clear();
        }
    }
    // An HTTP/2 client can end a body early by resetting its stream with no error.
    if let Framing::Length(1..) = framing {
        return Err(Failure::Body(ReadError::Closed.into()));
    }
    if is_chunked {
        output.extend_from_slice(b"0\r\n");
        trailers.iter().flatten().for_each(|(name, value)| write_field(output, name, value));
        output.extend_from_slice(b"\r\n");
    }
    write_out(io, output).await?;
    Ok(io.flush().await?)
}

async fn write_out(io: &mut (impl AsyncWrite + Unpin), output: &mut Vec<u8>) -> io::Result<()> {
    io.write_all(output).await?;
    output.clear();
    Ok(())
}

/// Waits for `work`, and meanwhile keeps `io` flushed.
pub(crate) async fn flushing<T>(
    io: &mut (impl AsyncWrite + Unpin),
    work: impl Future<Output = T>,
) -> io::Result<T> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        let polled = work.as_mut().poll(cx);
        if polled.is_pending() {
            let _ = Pin::new(&mut *io).poll_flush(cx)?;
        }
        polled.map(Ok)
    })
    .await
}
