//! One client's handle on an HTTP/2 connection, which other clients may share.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use h2::Reason;
use h2::client::{Builder, SendRequest};

use super::http1::Stream;
use super::reply::Reply;
use super::request::Message;
use crate::load::Failure;

/// So wide that our flow control never limits the server. Data is dropped as it arrives.
const WINDOW: u32 = 64 << 20;

pub(super) struct Http2 {
    sender: SendRequest<Bytes>,
    reply: Reply,
}

impl Http2 {
    pub(super) async fn start(stream: impl Stream) -> Result<Self, Failure> {
        let (sender, connection) = Builder::new()
            .enable_push(false)
            .initial_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            // The rest wait for the server's own limit, and so are not refused for passing it.
            .initial_max_send_streams(1)
            .handshake(stream)
            .await?;
        // The task ends with the last handle. Its errors reach the requests in flight.
        tokio::spawn(connection);
        Ok(Self { sender, reply: Reply::default() })
    }

    pub(super) fn share(&self) -> Self {
        Self { sender: self.sender.clone(), reply: Reply::default() }
    }

    pub(super) async fn is_usable(&mut self) -> bool {
        poll_fn(|cx| Poll::Ready(!matches!(self.sender.poll_ready(cx), Poll::Ready(Err(_))))).await
    }

    pub(super) async fn exchange(&mut self, message: &Message) -> Result<&Reply, Failure> {
        self.reply.reset(message.longest_kept);
        poll_fn(|cx| self.sender.poll_ready(cx)).await?;
        let has_body = !message.bytes.is_empty();
        let (response, mut upload) = self.sender.send_request(message.head.clone(), !has_body)?;
        if has_body {
            upload.send_data(message.bytes.clone(), true)?;
        }

        let (head, mut body) = response.await?.into_parts();
        self.reply.status = head.status.as_u16();
        // The server has acted on the request by now, so no error may pass for a declined one.
        let cut = |error: h2::Error| Failure::Http2(error.to_string());
        while let Some(data) = body.data().await {
            let data = data.map_err(cut)?;
            self.reply.extend(&data);
            body.flow_control().release_capacity(data.len()).map_err(cut)?;
        }
        Ok(&self.reply)
    }
}

impl From<h2::Error> for Failure {
    fn from(error: h2::Error) -> Self {
        match error.reason().filter(|_| error.is_remote()) {
            Some(Reason::NO_ERROR) if error.is_go_away() => Self::Declined,
            Some(Reason::REFUSED_STREAM) => Self::Declined,
            _ => Self::Http2(error.to_string()),
        }
    }
}
