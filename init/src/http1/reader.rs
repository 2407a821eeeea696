//! Reading messages from a connection.

use std::future::poll_fn;
use std::io::{self, Cursor};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use hyper::body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::body::Decoder;
use super::head::{Framing, MAX_HEAD, find_end, take_line};
use super::{Malformed, ReadError};

/// A read's size doubles from the first to the last whenever it is filled, within one message.
const FIRST_READ_SIZE: usize = 4 * 1024;
const LARGEST_READ_SIZE: usize = 256 * 1024;

/// A connection's input. Between two heads, it is the first one's body.
pub(crate) struct Reader<R> {
    io: R,
    pub(crate) input: BytesMut,
    read_size: usize,
    decoder: Decoder,
    /// Whether a reset ends a body that lasts until the close.
    pub(crate) ends_at_reset: bool,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub(crate) fn new(io: R) -> Self {
        let input = BytesMut::new();
        Self { io, input, read_size: FIRST_READ_SIZE, decoder: Decoder::DONE, ends_at_reset: false }
    }

    /// Adds to the input. Zero is the connection's end.
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.input.capacity() - self.input.len() < self.read_size / 2 {
            self.input.reserve(self.read_size);
        }
        let count = ready!(pin!(self.io.read_buf(&mut self.input)).poll(cx))?;
        if self.input.len() == self.input.capacity() {
            self.read_size = LARGEST_READ_SIZE.min(2 * self.read_size);
        }
        Poll::Ready(Ok(count))
    }

    /// Takes the next head. If its first line comes before the rest, `is_start_line` judges that at
    /// once, since another protocol's message may have no blank line to wait for.
    pub(crate) async fn head(
        &mut self,
        is_start_line: fn(&[u8]) -> bool,
    ) -> Result<BytesMut, ReadError> {
        let mut searched = 0;
        let mut is_judged = false;
        loop {
            self.skip_blank_lines();
            let bounded = &self.input[..self.input.len().min(MAX_HEAD)];
            if let Some(end) = find_end(bounded, searched) {
                return Ok(self.input.split_to(end));
            }
            if !is_judged && bounded[searched..].contains(&b'\n') {
                is_judged = take_line(&mut &*bounded).is_some_and(is_start_line);
                is_judged.then_some(()).ok_or(Malformed::StartLine)?;
            }
            searched = bounded.len();
            if searched == MAX_HEAD {
                return Err(Malformed::TooLarge.into());
            }
            if poll_fn(|cx| self.poll_fill(cx)).await? == 0 {
                return Err(ReadError::Closed);
            }
        }
    }

    /// Some peers send one after a body.
    pub(crate) fn skip_blank_lines(&mut self) {
        let blank = self.input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        self.input.advance(blank);
    }

    pub(crate) fn begin_body(&mut self, framing: Framing) {
        self.decoder = framing.into();
    }

    /// Frees what a large message made it take, so that an idle connection holds little.
    pub(crate) fn shrink(&mut self) {
        if self.read_size > FIRST_READ_SIZE && self.input.is_empty() {
            self.input = BytesMut::new();
            self.read_size = FIRST_READ_SIZE;
        }
    }

    /// All the bytes that have yet to be taken, for another protocol.
    pub(crate) fn into_rest(self) -> impl AsyncRead + Unpin {
        AsyncReadExt::chain(Cursor::new(Vec::from(&self.input[..])), self.io)
    }
}

impl<R: AsyncRead + Unpin> Body for Reader<R> {
    type Data = Bytes;
    type Error = ReadError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ReadError>>> {
        let this = self.get_mut();
        loop {
            let frame = this.decoder.decode(&mut this.input).map_err(ReadError::from)?;
            if frame.is_some() || this.is_end_stream() {
                return Poll::Ready(frame.map(Ok));
            }
            let is_until_close = this.decoder == Decoder::UntilClose;
            match ready!(this.poll_fill(cx)) {
                Ok(1..) => {}
                Ok(0) if is_until_close => this.decoder = Decoder::DONE,
                Err(_) if is_until_close && this.ends_at_reset => this.decoder = Decoder::DONE,
                Ok(0) => return Poll::Ready(Some(Err(ReadError::Closed))),
                Err(error) => return Poll::Ready(Some(Err(error.into()))),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.decoder == Decoder::DONE
    }

    fn size_hint(&self) -> SizeHint {
        match self.decoder {
            Decoder::Length(length) => SizeHint::with_exact(length),
            _ => SizeHint::default(),
        }
    }
}
