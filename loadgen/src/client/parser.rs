//! Reads one HTTP/1.1 reply, from bytes that arrive in any pieces (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use http::{HeaderValue, Method};
use httparse::Status;
use vestibule_attest::client::Challenge;

use super::reply::Reply;
use super::request::Message;
use crate::load::Failure;

const MAX_HEADERS: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Parser {
    pub(super) reply: Reply,
    state: State,
    /// Whether the connection may carry another request.
    pub(super) keep_alive: bool,
    /// The reply to a HEAD describes a body that does not follow.
    is_to_head: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Head,
    Body {
        left: u64,
    },
    BodyUntilClose,
    ChunkSize,
    Chunk {
        left: u64,
    },
    ChunkEnd,
    Trailers,
    Complete,
}

impl Parser {
    pub(super) fn is_complete(&self) -> bool {
        self.state == State::Complete
    }

    /// Gets ready for the reply to `message`.
    pub(super) fn expect(&mut self, message: &Message) {
        self.state = State::Head;
        self.is_to_head = message.method == Method::HEAD;
        self.reply.reset(message.longest_kept);
    }

    /// Takes what it can of `input`, and says how much. The rest must be offered again, with more.
    pub(super) fn feed(&mut self, input: &[u8]) -> Result<usize, Failure> {
        let mut used = 0;
        while used < input.len() {
            match self.step(&input[used..])? {
                Status::Complete(count) => used += count,
                Status::Partial => break,
            }
        }
        Ok(used)
    }

    /// Tells the parser that the server has closed the connection.
    pub(super) fn end_of_stream(&mut self) -> Result<(), Failure> {
        if self.state != State::BodyUntilClose {
            return Err(Failure::Truncated);
        }
        self.state = State::Complete;
        Ok(())
    }

    fn step(&mut self, input: &[u8]) -> Result<Status<usize>, Failure> {
        let (used, next) = match self.state {
            State::Head => return self.head(input),
            State::Body { left } => match self.take(input, left) {
                (used, 0) => (used, State::Complete),
                (used, left) => (used, State::Body { left }),
            },
            State::BodyUntilClose => (self.take(input, u64::MAX).0, State::BodyUntilClose),
            // httparse would read an empty line as a size of zero, and so as a complete body.
            State::ChunkSize if !input[0].is_ascii_hexdigit() => return Err(BAD_CHUNK),
            State::ChunkSize => match httparse::parse_chunk_size(input).or(Err(BAD_CHUNK))? {
                Status::Complete((used, 0)) => (used, State::Trailers),
                Status::Complete((used, left)) => (used, State::Chunk { left }),
                Status::Partial => return Ok(Status::Partial),
            },
            State::Chunk { left } => match self.take(input, left) {
                (used, 0) => (used, State::ChunkEnd),
                (used, left) => (used, State::Chunk { left }),
            },
            State::ChunkEnd => match input {
                [b'\r', b'\n', ..] => (2, State::ChunkSize),
                [b'\r'] => return Ok(Status::Partial),
                _ => return Err(BAD_CHUNK),
            },
            State::Trailers => {
                let mut trailers = [httparse::EMPTY_HEADER; MAX_HEADERS];
                match httparse::parse_headers(input, &mut trailers).or(Err(BAD_CHUNK))? {
                    Status::Complete((used, _)) => (used, State::Complete),
                    Status::Partial => return Ok(Status::Partial),
                }
            }
            State::Complete => return Err(Failure::Malformed("more bytes than it announced")),
        };
        self.state = next;
        Ok(Status::Complete(used))
    }

    fn head(&mut self, input: &[u8]) -> Result<Status<usize>, Failure> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let progress = httparse::ParserConfig::default()
            .parse_response_with_uninit_headers(&mut head, input, &mut headers)
            .or(Err(Failure::Malformed("not an HTTP/1 status line and headers")))?;
        if progress.is_complete() {
            let framing = Framing::of(&head)?;
            self.reply.status = head.code.unwrap_or_default();
            self.state = framing.first_state(self.reply.status, self.is_to_head)?;
            self.keep_alive = framing.keep_alive && self.state != State::BodyUntilClose;
            let name = Challenge::PROOF_HEADER;
            let proof = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name.as_str()));
            self.reply.proof = proof.and_then(|it| HeaderValue::from_bytes(it.value).ok());
        }
        Ok(progress)
    }

    /// Takes up to `left` bytes of body. Returns how many it took, and how many are then left.
    fn take(&mut self, input: &[u8], left: u64) -> (usize, u64) {
        let used = input.len().min(usize::try_from(left).unwrap_or(usize::MAX));
        self.reply.extend(&input[..used]);
        (used, left - used as u64)
    }
}

const BAD_CHUNK: Failure = Failure::Malformed("bad chunked encoding");

/// What the headers say about where the body ends and what follows it.
struct Framing {
    length: Option<u64>,
    /// With a `Transfer-Encoding`, whether its last coding is `chunked`.
    chunked: Option<bool>,
    keep_alive: bool,
}

impl Framing {
    fn of(head: &httparse::Response<'_, '_>) -> Result<Self, Failure> {
        let mut length = None;
        let mut chunked = None;
        let mut close = false;
        let mut persistent = head.version == Some(1);
        for httparse::Header { name, value } in head.headers.iter() {
            let mut tokens = value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            if name.eq_ignore_ascii_case("content-length") {
                let stated = decimal(value).filter(|&new| length.is_none_or(|old| old == new));
                length = Some(stated.ok_or(Failure::Malformed("bad Content-Length"))?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                chunked = tokens.next_back().map(|last| last.eq_ignore_ascii_case(b"chunked"));
            } else if name.eq_ignore_ascii_case("connection") {
                for token in tokens {
                    close |= token.eq_ignore_ascii_case(b"close");
                    persistent |= token.eq_ignore_ascii_case(b"keep-alive");
                }
            }
        }
        Ok(Self { length, chunked, keep_alive: persistent && !close })
    }

    fn first_state(&self, status: u16, is_to_head: bool) -> Result<State, Failure> {
        Ok(match (status, self.chunked, self.length) {
            (101, ..) => return Err(Failure::Malformed("an upgrade that nobody asked for")),
            (100..200, ..) => State::Head,
            _ if is_to_head => State::Complete,
            (204 | 304, ..) | (_, None, Some(0)) => State::Complete,
            (_, Some(true), _) => State::ChunkSize,
            (_, None, Some(left)) => State::Body { left },
            (_, Some(false), _) | (_, None, None) => State::BodyUntilClose,
        })
    }
}

fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SIZED: &str = "HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nhello world";
    const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n\
        1;name=value\r\nh\r\nA\r\nello world\r\n0\r\nTrailer: yes\r\n\r\n";

    /// Offers `wire` in pieces of `size` bytes, and then closes if the reply still wants more.
    fn read(wire: &str, size: usize) -> Result<Parser, Failure> {
        let mut reply = Parser::default();
        let mut pending = Vec::new();
        reply.reply.reset(100);
        for piece in wire.as_bytes().chunks(size) {
            pending.extend_from_slice(piece);
            let used = reply.feed(&pending)?;
            pending.drain(..used);
        }
        if !reply.is_complete() {
            reply.end_of_stream()?;
        }
        Ok(reply)
    }

    #[test]
    fn every_framing_gives_the_same_body_in_pieces_of_any_size() {
        let after_hints = format!("HTTP/1.1 103 Early Hints\r\n\r\n{SIZED}");
        for wire in [SIZED, CHUNKED, "HTTP/1.1 200 OK\r\n\r\nhello world", &after_hints] {
            for size in 1..=wire.len() {
                let reply = read(wire, size).unwrap().reply;
                assert_eq!((reply.status, reply.body()), (200, Some(&b"hello world"[..])));
            }
        }
    }

    #[test]
    fn a_reply_cut_anywhere_is_never_complete() {
        for wire in [SIZED, CHUNKED] {
            for cut in 0..wire.len() {
                assert!(matches!(read(&wire[..cut], 7), Err(Failure::Truncated)), "{cut}");
            }
        }
    }

    #[test]
    fn the_version_and_headers_decide_whether_the_connection_is_reused() {
        for (head, reused) in [
            ("1.1 204 No Content", true),
            ("1.1 304 Not Modified\r\nContent-Length: 5", true),
            ("1.1 200 OK\r\nContent-Length: 0\r\nConnection: TE, Close", false),
            ("1.1 200 OK", false),
            ("1.0 200 OK\r\nContent-Length: 0", false),
            ("1.0 200 OK\r\nContent-Length: 0\r\nConnection: Keep-Alive", true),
        ] {
            assert_eq!(read(&format!("HTTP/{head}\r\n\r\n"), 99).unwrap().keep_alive, reused);
        }
    }

    #[test]
    fn malformed_replies_are_refused() {
        for wire in [
            "SSH-2.0-OpenSSH\r\n",
            "HTTP/1.1 101 Switching Protocols\r\n\r\n",
            &format!("{SIZED}!"),
            &SIZED.replace("11", "+11"),
            &SIZED.replace("11", "99999999999999999999"),
            &SIZED.replace("11", "12\r\nContent-Length: 11"),
            &CHUNKED.replace("A\r\n", "9\r\n"),
            &CHUNKED.replace("0\r\n", "\r\n"),
        ] {
            assert!(matches!(read(wire, 999), Err(Failure::Malformed(_))), "{wire}");
        }
    }

    proptest! {
        #[test]
        fn how_bytes_are_split_never_changes_the_verdict(
            body in "([0-3fx;]|\r\n|\r|0\r\n\r\n){0,12}",
            size in 1usize..9,
        ) {
            let wire = format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{body}");
            let verdict = |size| read(&wire, size).ok().map(|it| it.reply.body().map(<[u8]>::to_vec));
            prop_assert_eq!(verdict(size), verdict(wire.len()));
        }
    }
}
