//! A client's HTTP/1 connection.

use std::future::poll_fn;
use std::io::{self, Cursor};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use enclave_runtime::supervisor::{HttpConnection, InFlight, Io, root_cause};
use http::{Response, Version};
use hyper::body::Body;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf, join, split};
use vestibule_transport::relay::Relay;
use vestibule_transport::{Address, Counters, Truncation, bridge};

use super::exchange::{Exchange, NoReply, Reply, Upload};
use super::origin::Origin;
use super::program::{NO_REPLY, Program};
use super::raw_target::RawTargets;
use super::request::{Outgoing, Request, refusal};
use crate::error::BoxError;
use crate::http1::{
    Failure, Framing, Head, Kind, Malformed, ReadError, Reader, RequestLine, Summary, flushing,
    write_field, write_message,
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

/// WebSocket's own close frame tells an end from a cut. Other protocols may rely on the socket.
const UPGRADE_NEEDS_TCP: &str = "a Unix socket cannot show the program a cut, so an upgrade other \
                                 than WebSocket needs a port as the manifest's `forward_to`";

/// An idle connection keeps no larger buffer for its output.
const KEPT_OUTPUT: usize = 4 * 1024;

struct Client {
    reader: Reader<ReadHalf<Box<dyn Io>>>,
    writer: WriteHalf<Box<dyn Io>>,
    /// A head on its way to the program, and then one on its way back.
    output: Vec<u8>,
    origin: Origin,
}

/// What the client is to be told of its connection.
#[derive(Clone, Copy, Default)]
struct Terms {
    keeps_alive: bool,
    is_http_10: bool,
    is_head: bool,
}

/// What follows a reply.
enum Next {
    Request,
    Close,
    Upgrade(Box<Exchange<'static>>),
    /// No reply was written: the request with this head is for the runtime's own server.
    HandBack(Bytes),
}

/// Serves requests until the connection ends or is upgraded. One that is HTTP/2 is returned, and
/// so is one that the runtime takes over.
pub(super) async fn serve(
    program: Arc<Program>,
    io: Box<dyn Io>,
    connection: HttpConnection,
) -> Result<Option<Box<dyn Io>>, BoxError> {
    let (reader, writer) = split(io);
    let origin = Origin::new(connection.client(), connection.certificate());
    let mut client = Client { reader: Reader::new(reader), writer, output: Vec::new(), origin };
    while HTTP2_PREFACE.starts_with(&client.reader.input) && client.read_more(&connection).await? {}
    if client.reader.input.starts_with(HTTP2_PREFACE) {
        return Ok(Some(Box::new(join(RawTargets::new(client.reader), client.writer))));
    }
    while client.has_request(&connection).await? {
        match client.answer(&program, &connection).await? {
            Next::Request => {}
            Next::Close => break,
            Next::Upgrade(exchange) => {
                tokio::spawn(client.relay(*exchange));
                return Ok(None);
            }
            Next::HandBack(head) => {
                let input = AsyncReadExt::chain(Cursor::new(head), client.reader.into_rest());
                return Ok(Some(Box::new(join(input, client.writer))));
            }
        }
    }
    client.writer.shutdown().await?;
    // A close with input unread would reset a client that has yet to read its reply. The runtime's
    // time limit on a head bounds this.
    while !(client.reader.is_end_stream() && client.reader.input.is_empty()) {
        client.reader.input.clear();
        client.reader.begin_body(Framing::UntilClose);
        if !client.read_more(&connection).await? {
            break;
        }
    }
    Ok(None)
}

impl Client {
    /// It gives `false` at the client's end, and once the connection is told to close.
    async fn read_more(&mut self, connection: &HttpConnection) -> io::Result<bool> {
        poll_fn(|cx| match self.reader.poll_fill(cx) {
            Poll::Pending if connection.is_told_to_close() => Poll::Ready(Ok(false)),
            polled => polled.map_ok(|count| count > 0),
        })
        .await
    }

    async fn has_request(&mut self, connection: &HttpConnection) -> io::Result<bool> {
        if self.output.capacity() > KEPT_OUTPUT {
            self.output = Vec::new();
        }
        loop {
            self.reader.skip_blank_lines();
            self.reader.shrink();
            if !self.reader.input.is_empty() || !self.read_more(connection).await? {
                self.reader.skip_blank_lines();
                return Ok(!self.reader.input.is_empty());
            }
        }
    }

    async fn answer(
        &mut self,
        program: &Program,
        connection: &HttpConnection,
    ) -> Result<Next, BoxError> {
        let bytes = match self.reader.head(|line| RequestLine::parse(line).is_ok()).await {
            Err(ReadError::Malformed(fault)) => return self.refuse(fault).await,
            read => read?,
        };
        let parsed = Head::of_request(&bytes).and_then(|head| {
            let line = RequestLine::parse(head.start_line)?;
            let summary = Summary::of(&head.fields)?;
            Ok((summary.request_framing(line.is_http_10)?, line, summary, head.fields))
        });
        let (framing, line, summary, fields) = match parsed {
            Ok(parsed) => parsed,
            Err(fault) => return self.refuse(fault).await,
        };
        let RequestLine { method, target, is_http_10 } = line;
        let keeps_alive = summary.keeps_alive(is_http_10);
        let terms = Terms { keeps_alive, is_http_10, is_head: method == b"HEAD" };

        let (authority, target) = split_authority(target);
        let path = target.split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default();
        if connection.is_taken_over_by(path) {
            return Ok(Next::HandBack(Bytes::copy_from_slice(&bytes)));
        }
        let in_flight = connection.begin_request(Version::HTTP_11, fields.len());
        self.reader.begin_body(framing);
        if let Some(route) = connection.own_route(path) {
            let Ok(request) = http::Request::builder().method(method).uri(target).body(()) else {
                return self.refuse(Malformed::Target).await;
            };
            let response = route(request.into_parts().0).await;
            return self.write_own(response, terms.unless(in_flight.is_last())).await;
        }

        let has_body = framing != Framing::Length(0);
        let may_upgrade = summary.has_option(b"upgrade") && !is_http_10 && !has_body;
        let upgrade = summary.upgrade.filter(|_| may_upgrade);
        let summary = &summary;
        let request =
            Request { method, target, authority, fields: &fields, summary, framing, upgrade };
        let request = match request.write(&self.origin, &mut self.output) {
            Ok(request) => request,
            Err(fault) => return self.refuse(fault).await,
        };
        if summary.expects_continue && has_body && !is_http_10 {
            self.writer.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
        }
        self.forward(program, connection, request, terms, in_flight).await
    }

    /// Sends the request whose head is in `output`, and passes its reply back.
    async fn forward(
        &mut self,
        program: &Program,
        connection: &HttpConnection,
        request: Outgoing,
        terms: Terms,
        in_flight: InFlight,
    ) -> Result<Next, BoxError> {
        let route = program.route(connection.client(), connection.id());
        let Self { reader, writer, output, .. } = self;
        let (cause, message): (BoxError, _) = 'no_reply: {
            let begun = flushing(writer, Exchange::begin(route, request, output, reader)).await?;
            let (mut exchange, head) = match begun {
                Ok(begun) => begun,
                Err(NoReply::Program(cause)) => break 'no_reply (cause, NO_REPLY),
                Err(NoReply::Client(error)) => match error.downcast_ref() {
                    Some(&ReadError::Malformed(fault)) => {
                        write_own(writer, output, refusal(fault), Terms::default()).await?;
                        return Ok(Next::Close);
                    }
                    _ => return Err(error),
                },
            };
            let reply = match exchange.parse(&head) {
                Ok(reply) => reply,
                Err(cause) => break 'no_reply (cause, NO_REPLY),
            };
            if reply.line.status == 101 {
                let is_websocket = |name: &[u8]| name.eq_ignore_ascii_case(b"websocket");
                if matches!(route.address.get(), Address::Unix(_))
                    && !reply.summary.upgrade.is_some_and(is_websocket)
                {
                    break 'no_reply (UPGRADE_NEEDS_TCP.into(), UPGRADE_NEEDS_TCP);
                }
                write_head(&reply, Framing::Length(0), terms, output);
                writer.write_all(output).await?;
                writer.flush().await?;
                return Ok(Next::Upgrade(Box::new(exchange.without_upload())));
            }

            let ends_upload = reply.ends_upload() && exchange.upload.is_sending();
            let framing = match reply.framing {
                Framing::Length(length) => Framing::Length(length),
                _ if terms.is_http_10 => Framing::UntilClose,
                _ => Framing::Chunked,
            };
            let terms =
                terms.unless(ends_upload || framing == Framing::UntilClose || in_flight.is_last());
            write_head(&reply, framing, terms, output);
            drop(reply);
            drop(head);

            let mut body = in_flight.meter(&mut exchange.reply);
            let download = write_message(writer, output, &mut body, framing);
            beside_upload(download, &mut exchange.upload).await?;
            if framing == Framing::UntilClose {
                writer.shutdown().await?;
            }
            if !ends_upload {
                poll_fn(|cx| exchange.upload.poll(cx)).await?;
            }
            drop(body);
            exchange.end();
            return Ok(terms.next());
        };
        let response = program.bad_gateway(route, &root_cause(&*cause), message);
        self.write_own(response, terms.unless(in_flight.is_last())).await
    }

    async fn refuse(&mut self, fault: Malformed) -> Result<Next, BoxError> {
        // Where the message ends is not known.
        self.reader.begin_body(Framing::UntilClose);
        self.write_own(refusal(fault), Terms::default()).await
    }

    async fn write_own(
        &mut self,
        response: Response<Bytes>,
        terms: Terms,
    ) -> Result<Next, BoxError> {
        let terms = terms.unless(!self.reader.is_end_stream());
        write_own(&mut self.writer, &mut self.output, response, terms).await?;
        Ok(terms.next())
    }

    /// After an error, dropping the two ends resets both.
    async fn relay(self, exchange: Exchange<'_>) {
        let Upload::Ended(Some(mut writer)) = exchange.upload else { return };
        writer.is_inside_message = true;
        let client = join(self.reader.into_rest(), self.writer);
        let program = join(exchange.reply.into_rest(), &mut writer.io);
        let _ = bridge(client, program, Truncation::Abort, &Relay::new(&Counters::default())).await;
    }
}

impl Terms {
    fn unless(self, must_close: bool) -> Self {
        Self { keeps_alive: self.keeps_alive && !must_close, ..self }
    }

    fn next(self) -> Next {
        if self.keeps_alive { Next::Request } else { Next::Close }
    }

    /// Ends a head.
    fn write(self, has_date: bool, output: &mut Vec<u8>) {
        if !has_date {
            write_field(output, "Date", httpdate::fmt_http_date(SystemTime::now()));
        }
        if !self.keeps_alive {
            write_field(output, "Connection", "close");
        } else if self.is_http_10 {
            write_field(output, "Connection", "keep-alive");
        }
        output.extend_from_slice(b"\r\n");
    }
}

/// Takes the scheme and the host off a target that is a whole URL.
fn split_authority(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let after = |scheme: &str| {
        let (start, rest) = target.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme.as_bytes()).then_some(rest)
    };
    let Some(rest) = after("http://").or_else(|| after("https://")) else { return (None, target) };
    let (authority, path) =
        rest.split_at(rest.iter().take_while(|byte| !matches!(byte, b'/' | b'?' | b'#')).count());
    (Some(authority), path)
}

fn write_head(reply: &Reply<'_>, framing: Framing, mut terms: Terms, output: &mut Vec<u8>) {
    let Reply { line, fields, summary, .. } = reply;
    output.clear();
    // The space before a reason is required even if there is none.
    let ending: &[u8] = if line.text.len() == 3 { b" \r\n" } else { b"\r\n" };
    [b"HTTP/1.1 ", line.text, ending].iter().for_each(|part| output.extend_from_slice(part));
    let mut has_date = false;
    let mut wants_length = reply.passes_length();
    for field in fields {
        let passes = match field.kind {
            Kind::ContentLength => std::mem::take(&mut wants_length),
            Kind::Upgrade => line.status == 101 || line.status == 426,
            Kind::Expect | Kind::Host => true,
            _ => summary.passes(field),
        };
        if passes {
            has_date |= field.kind == Kind::Date;
            write_field(output, field.name, field.value);
        }
    }
    if line.status == 101 {
        write_field(output, "Connection", "upgrade");
        terms.keeps_alive = true;
    } else if framing == Framing::Chunked {
        write_field(output, "Transfer-Encoding", "chunked");
    }
    terms.write(has_date, output);
}

async fn write_own(
    writer: &mut WriteHalf<Box<dyn Io>>,
    output: &mut Vec<u8>,
    response: Response<Bytes>,
    terms: Terms,
) -> io::Result<()> {
    output.clear();
    output.extend_from_slice(format!("HTTP/1.1 {}\r\n", response.status()).as_bytes());
    response.headers().iter().for_each(|(name, value)| write_field(output, name, value));
    write_field(output, "Content-Length", response.body().len().to_string());
    terms.write(false, output);
    if !terms.is_head {
        output.extend_from_slice(response.body());
    }
    writer.write_all(output).await?;
    writer.flush().await
}

/// Runs `download` to its end, and the upload meanwhile.
async fn beside_upload(
    download: impl Future<Output = Result<(), Failure>>,
    upload: &mut Upload<'_>,
) -> Result<(), BoxError> {
    let mut download = std::pin::pin!(download);
    poll_fn(|cx| {
        let _ = upload.poll(cx)?;
        Poll::Ready(match ready!(download.as_mut().poll(cx)) {
            Ok(()) => Ok(()),
            Err(Failure::Body(error)) => Err(error),
            Err(Failure::Write(error)) => Err(error.into()),
        })
    })
    .await
}
