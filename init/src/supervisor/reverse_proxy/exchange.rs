//! One request to the program and its reply. The upload goes on beside the reply, and may outlast it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::io::{AsyncWriteExt, ReadHalf};
use vestibule_transport::Socket;

use super::connection::{Connection, Writer};
use super::program::Route;
use super::request::Outgoing;
use super::{origin, pool};
use crate::error::BoxError;
use crate::http1::{
    Failure, Field, Framing, Head, Malformed, ReadError, Reader, StatusLine, Summary, unfold,
    write_message,
};

pub(super) struct Exchange<'a> {
    pub(super) reply: Reader<ReadHalf<Socket>>,
    pub(super) upload: Upload<'a>,
    request: Outgoing,
    key: pool::Key,
    keeps_alive: bool,
}

pub(super) enum Upload<'a> {
    Sending(Pin<Box<dyn Future<Output = Result<Option<Writer>, BoxError>> + Send + 'a>>),
    /// The client's body has been read. With no writer, the program did not take it all.
    Ended(Option<Writer>),
}

/// Whose fault it is that there is no reply.
pub(super) enum NoReply {
    Client(BoxError),
    Program(BoxError),
}

pub(super) struct Reply<'a> {
    pub(super) line: StatusLine<'a>,
    pub(super) fields: Vec<Field<'a>>,
    pub(super) summary: Summary<'a>,
    pub(super) framing: Framing,
}

impl<'a> Exchange<'a> {
    /// Sends the request whose head is in `head`, and returns with the head of its reply.
    pub(super) async fn begin(
        route: Route<'_>,
        request: Outgoing,
        head: &[u8],
        body: impl Body<Data = Bytes, Error: Into<BoxError> + Send> + Unpin + Send + 'a,
    ) -> Result<(Self, Bytes), NoReply> {
        let key =
            pool::Key { port: route.port, owner: route.client.filter(|_| !request.is_repeatable) };
        let mut connection = pool::take(key, route.address).await.map_err(NoReply::Program)?;
        if request.framing == Framing::Length(0) {
            let replied = send_bodiless(route, &mut connection, head, request.is_repeatable).await;
            let Connection { reader: reply, writer, .. } = connection;
            let upload = Upload::Ended(Some(writer));
            let head = replied.map_err(NoReply::Program)?;
            return Ok((Self { reply, upload, request, key, keeps_alive: false }, head));
        }
        let Connection { reader: mut reply, writer, is_reused } = connection;
        let mut upload =
            Upload::Sending(Box::pin(send(writer, head.into(), body, request.framing)));
        let head = {
            let mut head = pin!(read_head(&mut reply, is_reused));
            let both = poll_fn(|cx| {
                let _ = upload.poll(cx).map_err(NoReply::Client)?;
                head.as_mut().poll(cx).map_err(|error| NoReply::Program(error.into()))
            });
            both.await?
        };
        Ok((Self { reply, upload, request, key, keeps_alive: false }, head))
    }

    /// Reads the head that [`begin`](Self::begin) returned. From then on, `reply` is its body.
    pub(super) fn parse<'h>(&mut self, head: &'h [u8]) -> Result<Reply<'h>, BoxError> {
        let Head { start_line, fields } = Head::of_reply(head).map_err(ReadError::from)?;
        let line = StatusLine::parse(start_line).map_err(ReadError::from)?;
        let summary = Summary::of(&fields).map_err(ReadError::from)?;
        if line.status == 101 && !(self.request.offers_upgrade && summary.upgrade.is_some()) {
            return Err("the program switched to no protocol that it was offered".into());
        }
        let has_body = !(self.request.is_head || matches!(line.status, 101 | 204 | 304));
        let framing = if has_body { summary.reply_framing() } else { Framing::Length(0) };
        let has_uploaded = self.request.framing != Framing::Length(0);
        // Some programs send a body where none may be, and it would be taken for the next reply.
        let may_send_more = self.request.is_head
            || (summary.is_chunked && summary.length.is_some())
            || (!has_body && (summary.is_chunked || summary.length.is_some_and(|it| it > 0)));
        self.keeps_alive = summary.keeps_alive(line.is_http_10)
            && framing != Framing::UntilClose
            && !may_send_more
            // Some leave a body that they refuse unread, and would take it for the next request.
            && !(has_uploaded && line.status >= 300);
        self.reply.begin_body(framing);
        // One that then closes sends a reset.
        self.reply.ends_at_reset = has_uploaded && line.status >= 400;
        Ok(Reply { line, fields, summary, framing })
    }

    /// The exchange of a request that had no body, free of the client's connection.
    pub(super) fn without_upload(self) -> Exchange<'static> {
        let Self { reply, upload, request, key, keeps_alive } = self;
        let writer = if let Upload::Ended(writer) = upload { writer } else { None };
        Exchange { reply, upload: Upload::Ended(writer), request, key, keeps_alive }
    }

    /// Gives the connection back to the pool, if both messages have ended cleanly.
    pub(super) fn end(self) {
        if let Upload::Ended(Some(writer)) = self.upload
            && self.keeps_alive
            && self.reply.is_end_stream()
        {
            pool::give_back(self.key, Connection { reader: self.reply, writer, is_reused: true });
        }
    }
}

impl Reply<'_> {
    /// Whether the program wants no more of the request's body. A client may stop sending it then.
    pub(super) fn ends_upload(&self) -> bool {
        self.line.status >= 300
    }

    /// Whether its `Content-Length` goes on. HTTP/2 clients refuse a 204 that has one.
    pub(super) fn passes_length(&self) -> bool {
        !self.summary.is_chunked && self.line.status != 204
    }
}

impl Upload<'_> {
    /// It fails only if the client's body does.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if let Self::Sending(sending) = self {
            let sent = ready!(sending.as_mut().poll(cx));
            *self = Self::Ended(None);
            *self = Self::Ended(sent?);
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn is_sending(&self) -> bool {
        matches!(self, Self::Sending(_))
    }
}

async fn send_bodiless(
    route: Route<'_>,
    connection: &mut Connection,
    head: &[u8],
    is_repeatable: bool,
) -> Result<Bytes, BoxError> {
    loop {
        let replied = async {
            connection.writer.io.write_all(head).await?;
            read_head(&mut connection.reader, connection.is_reused).await
        };
        match replied.await {
            // Its other idle connections may be closing too. A failure on a new one is final, so
            // a request that crashes the program does so at most twice.
            Err(_) if is_repeatable && connection.is_reused => {
                *connection = Box::pin(Connection::open(route.address)).await?;
            }
            replied => return Ok(replied?),
        }
    }
}

async fn send(
    mut writer: Writer,
    mut head: Vec<u8>,
    body: impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    framing: Framing,
) -> Result<Option<Writer>, BoxError> {
    let mut body = body.map_frame(origin::without_claims);
    writer.is_inside_message = true;
    match write_message(&mut writer.io, &mut head, &mut body, framing).await {
        Ok(()) => writer.is_inside_message = false,
        Err(Failure::Body(error)) => return Err(error),
        // The program may have answered, and many clients read nothing until they have sent it all.
        Err(Failure::Write(_)) => {
            while body.frame().await.transpose().map_err(Into::into)?.is_some() {}
            return Ok(None);
        }
    }
    Ok(Some(writer))
}

async fn read_head(
    reader: &mut Reader<ReadHalf<Socket>>,
    is_reused: bool,
) -> Result<Bytes, ReadError> {
    match is_reused {
        true => read_final_head(reader).await,
        false => Box::pin(pool::clear_while(read_final_head(reader))).await,
    }
}

/// Interim replies are skipped.
async fn read_final_head(reader: &mut Reader<ReadHalf<Socket>>) -> Result<Bytes, ReadError> {
    loop {
        let mut head = reader.head(|line| StatusLine::parse(line).is_ok()).await?;
        let line = head[..].split(|byte| matches!(byte, b'\r' | b'\n')).next();
        if !matches!(StatusLine::parse(line.ok_or(Malformed::StartLine)?)?.status, 100 | 102..200) {
            unfold(&mut head);
            return Ok(head.freeze());
        }
    }
}
