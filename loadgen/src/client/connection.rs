//! One HTTP/1.1 connection: a write and, for a small reply, a single read for each request.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use vestibule_attest::TlsBinding;

use super::reply::Reply;
use crate::load::Failure;

/// The most that one read takes, and so the longest head of a reply.
const BUFFER_SIZE: usize = 32 * 1024;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    /// This end's view of the TLS session, if it is one that can be attested.
    pub(super) binding: Option<TlsBinding>,
    /// The start of a head or of a chunk's frame, whose rest has not arrived.
    unparsed: Vec<u8>,
    reply: Reply,
    /// False during an exchange, so one that fails or is dropped leaves the connection spent.
    idle: bool,
}

impl Connection {
    pub(super) fn new(stream: impl Stream + 'static, binding: Option<TlsBinding>) -> Self {
        Self {
            stream: Box::new(stream),
            binding,
            unparsed: Vec::new(),
            reply: Reply::default(),
            idle: true,
        }
    }

    /// Whether another request can be sent. It never waits.
    ///
    /// A request that fails is never sent again, since that would hide the failure. So a
    /// connection that the server closed while it was idle has to be noticed beforehand.
    pub(super) async fn is_usable(&mut self) -> bool {
        let is_quiet = poll_fn(|cx| {
            let read = Pin::new(&mut self.stream).poll_read(cx, &mut ReadBuf::new(&mut [0]));
            Poll::Ready(read.is_pending())
        });
        self.idle = self.idle && is_quiet.await;
        self.idle
    }

    /// Sends `request` and reads its whole reply.
    pub(super) async fn exchange(&mut self, request: &[u8]) -> Result<&Reply, Failure> {
        self.idle = false;
        self.reply.reset();
        self.stream.write_all(request).await?;
        self.stream.flush().await?;
        while !self.reply.is_complete() {
            poll_fn(|cx| self.poll_reply(cx)).await?;
        }
        self.idle = self.reply.keep_alive();
        Ok(&self.reply)
    }

    /// Reads once. The buffer is on the stack, so all of a thread's clients share it in the cache.
    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER_SIZE];
        let mut buffer = ReadBuf::uninit(&mut buffer);
        buffer.put_slice(&self.unparsed);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
        let input = buffer.filled();
        if input.len() == self.unparsed.len() {
            return Poll::Ready(self.reply.end_of_stream());
        }
        input[self.reply.feed(input)?..].clone_into(&mut self.unparsed);
        if self.unparsed.len() == BUFFER_SIZE {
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

    fn pair() -> (Connection, DuplexStream) {
        let (ours, theirs) = duplex(4 * BUFFER_SIZE);
        (Connection::new(ours, None), theirs)
    }

    #[tokio::test]
    async fn a_connection_closed_while_idle_is_not_used_again() {
        let (mut connection, mut server) = pair();
        server.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        connection.exchange(b"GET").await.unwrap();
        assert!(connection.is_usable().await);
        drop(server);
        assert!(!connection.is_usable().await);
    }

    #[tokio::test]
    async fn a_reply_may_arrive_a_few_bytes_at_a_time() {
        let wire = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n";
        for size in 3..12 {
            let (ours, mut server) = duplex(size);
            let mut connection = Connection::new(ours, None);
            let (reply, _) = tokio::join!(connection.exchange(b"GET"), server.write_all(wire));
            assert_eq!(reply.unwrap().body(), Some(&b"hello"[..]));
        }
    }

    #[tokio::test]
    async fn a_late_reply_cannot_answer_the_next_request() {
        let (mut connection, _server) = pair();
        tokio::time::timeout(Duration::ZERO, connection.exchange(b"GET")).await.unwrap_err();
        assert!(!connection.is_usable().await);
    }

    #[tokio::test]
    async fn endless_headers_are_refused() {
        let (mut connection, mut server) = pair();
        let head = format!("HTTP/1.1 200 OK\r\nLong: {}", "x".repeat(2 * BUFFER_SIZE));
        server.write_all(head.as_bytes()).await.unwrap();
        assert!(matches!(connection.exchange(b"GET").await, Err(Failure::Malformed(_))));
    }
}
