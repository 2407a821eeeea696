//! One HTTP/1.1 connection: a write and, for a small reply, a single read for each request.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::parser::Parser;
use super::reply::Reply;
use super::request::Message;
use crate::load::Failure;

const MAX_HEAD: usize = 32 * 1024;

/// The most that one read takes.
const BUFFER_SIZE: usize = 256 * 1024;

thread_local! {
    /// All of a thread's clients share it, so it stays in the cache.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; BUFFER_SIZE].into());
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub(super) struct Http1 {
    stream: Box<dyn Stream>,
    /// The start of a head or of a chunk's frame, whose rest has not arrived.
    unparsed: Vec<u8>,
    parser: Parser,
    /// False during an exchange, so one that fails or is dropped leaves the connection unusable.
    idle: bool,
}

impl Http1 {
    pub(super) fn new(stream: impl Stream) -> Self {
        Self {
            stream: Box::new(stream),
            unparsed: Vec::new(),
            parser: Parser::default(),
            idle: true,
        }
    }

    pub(super) async fn is_usable(&mut self) -> bool {
        let is_quiet = poll_fn(|cx| {
            let read = Pin::new(&mut self.stream).poll_read(cx, &mut ReadBuf::new(&mut [0]));
            Poll::Ready(read.is_pending())
        });
        self.idle = self.idle && is_quiet.await;
        self.idle
    }

    /// Reads while it writes, since a server may echo a long body, or refuse it at once.
    pub(super) async fn exchange(&mut self, message: &Message) -> Result<&Reply, Failure> {
        self.idle = false;
        self.parser.expect(message);
        let mut unsent = &message.bytes[..];
        let mut sending = Poll::Pending;
        let received = poll_fn(|cx| {
            if sending.is_pending() {
                sending = self.poll_send(cx, &mut unsent);
            }
            while !self.parser.is_complete() {
                ready!(BUFFER.with_borrow_mut(|buffer| self.poll_reply(cx, buffer)))?;
            }
            Poll::Ready(Ok(()))
        });
        match (received.await, sending) {
            (Err(_), Poll::Ready(Err(cause))) => Err(cause.into()),
            (Err(failure), _) => Err(failure),
            (Ok(()), sent) => {
                self.idle = self.parser.keep_alive && matches!(sent, Poll::Ready(Ok(())));
                Ok(&self.parser.reply)
            }
        }
    }

    /// Waits for the server to close, as it was asked to, and closes too.
    pub(super) async fn finish(mut self) -> Result<(), Failure> {
        if self.stream.read(&mut [0]).await? > 0 {
            return Err(Failure::Malformed("bytes after the last reply"));
        }
        // The server need not wait for this.
        let _ = self.stream.shutdown().await;
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, unsent: &mut &[u8]) -> Poll<io::Result<()>> {
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => *unsent = &unsent[count..],
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Reads once.
    fn poll_reply(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<Result<(), Failure>> {
        let mut buffer = ReadBuf::new(buffer);
        buffer.put_slice(&self.unparsed);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
        let input = buffer.filled();
        if input.len() == self.unparsed.len() {
            return Poll::Ready(self.parser.end_of_stream());
        }
        input[self.parser.feed(input)?..].clone_into(&mut self.unparsed);
        if self.unparsed.len() >= MAX_HEAD {
            return Poll::Ready(Err(Failure::Malformed("headers over 32 KiB")));
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{DuplexStream, duplex};

    use super::*;
    use crate::client::{Expected, Request, Url, Version};

    fn pair() -> (Http1, DuplexStream) {
        let (ours, theirs) = duplex(4 * MAX_HEAD);
        (Http1::new(ours), theirs)
    }

    fn get() -> Message {
        let request = Request::expecting(Expected::Exactly("hello".into()));
        request.message(&Url::hello_world(), Version::Http1)
    }

    #[tokio::test]
    async fn a_refusal_is_read_while_the_body_is_still_going_out() {
        let (mut connection, mut server) = pair();
        server.write_all(b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        let upload = Message { bytes: vec![0; 8 * MAX_HEAD].into(), ..get() };
        assert_eq!(connection.exchange(&upload).await.unwrap().status, 413);
        assert!(!connection.is_usable().await);
    }

    #[tokio::test]
    async fn a_connection_closed_while_idle_is_not_used_again() {
        let (mut connection, mut server) = pair();
        server.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        connection.exchange(&get()).await.unwrap();
        assert!(connection.is_usable().await);
        drop(server);
        assert!(!connection.is_usable().await);
    }

    #[tokio::test]
    async fn a_reply_may_arrive_a_few_bytes_at_a_time() {
        let wire = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n";
        for size in 3..12 {
            let (ours, mut server) = duplex(size);
            let mut connection = Http1::new(ours);
            let get = get();
            let (reply, _) = tokio::join!(connection.exchange(&get), server.write_all(wire));
            assert_eq!(reply.unwrap().body(), Some(&b"hello"[..]));
        }
    }

    #[tokio::test]
    async fn a_late_reply_cannot_answer_the_next_request() {
        let (mut connection, _server) = pair();
        tokio::time::timeout(Duration::ZERO, connection.exchange(&get())).await.unwrap_err();
        assert!(!connection.is_usable().await);
    }

    #[tokio::test]
    async fn endless_headers_are_refused() {
        let (mut connection, mut server) = pair();
        let head = format!("HTTP/1.1 200 OK\r\nLong: {}", "x".repeat(2 * MAX_HEAD));
        server.write_all(head.as_bytes()).await.unwrap();
        assert!(matches!(connection.exchange(&get()).await, Err(Failure::Malformed(_))));
    }
}
