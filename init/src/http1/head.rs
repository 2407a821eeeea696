//! Parsing a message's head.

use memchr::{memchr, memchr_iter, memchr3};

use super::Malformed;

pub(super) const MAX_HEAD: usize = 64 * 1024;
const MAX_FIELDS: usize = 1000;
/// Each field is compared with each option of `Connection`.
const MAX_OPTIONS: usize = 32;

#[derive(Debug)]
pub(crate) struct Head<'a> {
    pub(crate) start_line: &'a [u8],
    pub(crate) fields: Vec<Field<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Field<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) value: &'a [u8],
    pub(crate) kind: Kind,
}

/// The names that mean something to a proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Connection,
    ContentLength,
    Cookie,
    Date,
    Expect,
    Host,
    TransferEncoding,
    Upgrade,
    /// Any other that concerns one connection only (RFC 9110, section 7.6.1).
    HopByHop,
    Other,
}

const KINDS: [(&str, Kind); 11] = [
    ("connection", Kind::Connection),
    ("content-length", Kind::ContentLength),
    ("cookie", Kind::Cookie),
    ("date", Kind::Date),
    ("expect", Kind::Expect),
    ("host", Kind::Host),
    ("keep-alive", Kind::HopByHop),
    ("proxy-connection", Kind::HopByHop),
    ("te", Kind::HopByHop),
    ("transfer-encoding", Kind::TransferEncoding),
    ("upgrade", Kind::Upgrade),
];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RequestLine<'a> {
    pub(crate) method: &'a [u8],
    pub(crate) target: &'a [u8],
    pub(crate) is_http_10: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct StatusLine<'a> {
    pub(crate) status: u16,
    /// The code and the reason.
    pub(crate) text: &'a [u8],
    pub(crate) is_http_10: bool,
}

/// How a body's end is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// What a head says of its body and of its connection.
#[derive(Debug, Default)]
pub(crate) struct Summary<'a> {
    pub(crate) length: Option<u64>,
    pub(crate) is_chunked: bool,
    /// The protocols that it offers or switches to.
    pub(crate) upgrade: Option<&'a [u8]>,
    pub(crate) expects_continue: bool,
    says_close: bool,
    says_keep_alive: bool,
    /// The other options of `Connection`.
    options: Vec<&'a [u8]>,
}

/// The length of the head that `input` begins with. Its first `searched` bytes hold no whole one.
pub(super) fn find_end(input: &[u8], searched: usize) -> Option<usize> {
    let from = searched.saturating_sub(2);
    memchr_iter(b'\n', &input[from..]).find_map(|at| match input[from + at + 1..] {
        [b'\n', ..] => Some(from + at + 2),
        [b'\r', b'\n', ..] => Some(from + at + 3),
        _ => None,
    })
}

/// Joins each line of a reply that begins with a space to the one before it (RFC 9112, section 5.2).
pub(crate) fn unfold(head: &mut [u8]) {
    let Some(mut end) = memchr(b'\n', head) else { return };
    while let Some(length) = memchr(b'\n', &head[end + 1..]) {
        end += 1 + length;
        if let Some(b' ' | b'\t') = head.get(end + 1) {
            let start = end - usize::from(head[end - 1] == b'\r');
            head[start..=end].fill(b' ');
        }
    }
}

/// Takes a line off the front, without its ending.
pub(super) fn take_line<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (line, rest) = input.split_at(memchr(b'\n', input)?);
    *input = &rest[1..];
    Some(line.strip_suffix(b"\r").unwrap_or(line))
}

/// Whether `target` could stand in a request line.
pub(crate) fn is_target(target: &[u8]) -> bool {
    !target.is_empty() && target.iter().all(|&byte| byte > b' ' && byte != 0x7f)
}

/// Whether no reader would end a line or a string inside `value`.
fn is_value(value: &[u8]) -> bool {
    memchr3(b'\r', b'\n', 0, value).is_none()
}

fn is_token(word: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.!#$%&'*+^`|~".contains(byte);
    !word.is_empty() && word.iter().all(is_allowed)
}

/// Only spaces and tabs, unlike `trim_ascii`.
fn trim(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = text {
        text = rest;
    }
    text
}

/// Whether it is HTTP/1.0. A later minor version counts as 1.1.
fn version(word: &[u8]) -> Result<bool, Malformed> {
    match word.strip_prefix(b"HTTP/1.") {
        Some(&[minor @ b'0'..=b'9']) => Ok(minor == b'0'),
        _ => Err(Malformed::StartLine),
    }
}

impl<'a> Head<'a> {
    /// A field whose name is no token is left out, as nginx leaves it out.
    pub(crate) fn of_request(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut head = Self::parse(bytes, |name| name)?;
        head.fields.retain(|field| is_token(field.name));
        Ok(head)
    }

    /// A proxy has to remove spaces before a reply's colons (RFC 9112, section 5.1).
    pub(crate) fn of_reply(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse(bytes, <[u8]>::trim_ascii_end)
    }

    fn parse(mut bytes: &'a [u8], clean: fn(&[u8]) -> &[u8]) -> Result<Self, Malformed> {
        let start_line = take_line(&mut bytes).ok_or(Malformed::StartLine)?;
        let mut fields = Vec::with_capacity(16);
        while let Some(line @ [_, ..]) = take_line(&mut bytes) {
            let (name, rest) = line.split_at(memchr(b':', line).unwrap_or(line.len()));
            let field = Field::new(clean(name), trim(rest.get(1..).unwrap_or_default()));
            if !is_target(field.name) || !is_value(field.value) {
                return Err(Malformed::Field);
            }
            if fields.len() == MAX_FIELDS {
                return Err(Malformed::TooLarge);
            }
            fields.push(field);
        }
        Ok(Self { start_line, fields })
    }
}

impl<'a> Field<'a> {
    pub(crate) fn new(name: &'a [u8], value: &'a [u8]) -> Self {
        let known = KINDS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()));
        Self { name, value, kind: known.map_or(Kind::Other, |&(_, kind)| kind) }
    }

    /// The items of a value that is a list.
    fn items(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.value.split(|&byte| byte == b',').map(trim).filter(|item| !item.is_empty())
    }
}

impl<'a> RequestLine<'a> {
    pub(crate) fn parse(line: &'a [u8]) -> Result<Self, Malformed> {
        let mut words = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        match [words.next(), words.next(), words.next(), words.next()] {
            [Some(method), Some(target), Some(last), None]
                if is_token(method) && is_target(target) =>
            {
                Ok(Self { method, target, is_http_10: version(last)? })
            }
            _ => Err(Malformed::StartLine),
        }
    }
}

impl<'a> StatusLine<'a> {
    pub(crate) fn parse(line: &'a [u8]) -> Result<Self, Malformed> {
        let (first, rest) = line.split_at(memchr(b' ', line).ok_or(Malformed::StartLine)?);
        let text = trim(rest);
        let (code, reason) = text.split_at_checked(3).ok_or(Malformed::StartLine)?;
        match (decimal(code).map(u16::try_from), reason) {
            (Some(Ok(status @ 100..)), [] | [b' ' | b'.', ..]) if is_value(reason) => {
                Ok(Self { status, text, is_http_10: version(first)? })
            }
            _ => Err(Malformed::StartLine),
        }
    }
}

fn decimal(digits: &[u8]) -> Option<u64> {
    // `parse` would take a sign.
    let number = str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?.parse();
    // Many programs keep a length in a signed number.
    number.ok().filter(|&number| i64::try_from(number).is_ok())
}

impl<'a> Summary<'a> {
    pub(crate) fn of(fields: &[Field<'a>]) -> Result<Self, Malformed> {
        let mut summary = Self::default();
        for field in fields {
            let says = |word: &str| field.value.eq_ignore_ascii_case(word.as_bytes());
            match field.kind {
                Kind::ContentLength => {
                    let length = decimal(field.value).ok_or(Malformed::Length)?;
                    if *summary.length.get_or_insert(length) != length {
                        return Err(Malformed::Length);
                    }
                }
                Kind::TransferEncoding if says("chunked") => summary.is_chunked = true,
                Kind::TransferEncoding if says("identity") => {}
                Kind::TransferEncoding => return Err(Malformed::Coding),
                Kind::Connection => field.items().try_for_each(|it| summary.add_option(it))?,
                Kind::Expect => summary.expects_continue = says("100-continue"),
                // Past an upgrade to h2c, requests would reach the program with none of our checks.
                Kind::Upgrade if field.items().any(|it| it.eq_ignore_ascii_case(b"h2c")) => {}
                Kind::Upgrade => summary.upgrade = Some(field.value),
                _ => {}
            }
        }
        Ok(summary)
    }

    fn add_option(&mut self, option: &'a [u8]) -> Result<(), Malformed> {
        if option.eq_ignore_ascii_case(b"close") {
            self.says_close = true;
        } else if option.eq_ignore_ascii_case(b"keep-alive") {
            self.says_keep_alive = true;
        } else if self.options.len() < MAX_OPTIONS {
            self.options.push(option);
        } else {
            return Err(Malformed::TooLarge);
        }
        Ok(())
    }

    pub(crate) fn keeps_alive(&self, is_http_10: bool) -> bool {
        !self.says_close && (!is_http_10 || self.says_keep_alive)
    }

    pub(crate) fn has_option(&self, name: &[u8]) -> bool {
        self.options.iter().any(|option| option.eq_ignore_ascii_case(name))
    }

    /// Whether `field` goes on as it is. Those of the framing and the connection are written anew.
    pub(crate) fn passes(&self, field: &Field<'_>) -> bool {
        matches!(field.kind, Kind::Cookie | Kind::Date | Kind::Other)
            && !self.has_option(field.name)
    }

    /// A request that two readers could frame differently is refused.
    pub(crate) fn request_framing(&self, is_http_10: bool) -> Result<Framing, Malformed> {
        match (self.is_chunked, self.length) {
            (true, Some(_)) => Err(Malformed::Length),
            (true, None) if is_http_10 => Err(Malformed::Coding),
            (true, None) => Ok(Framing::Chunked),
            (false, length) => Ok(Framing::Length(length.unwrap_or(0))),
        }
    }

    /// For a reply that may have a body (RFC 9112, section 6.3).
    pub(crate) fn reply_framing(&self) -> Framing {
        match self.is_chunked {
            true => Framing::Chunked,
            false => self.length.map_or(Framing::UntilClose, Framing::Length),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn framing(fields: &str) -> Result<Framing, Malformed> {
        let bytes = format!("POST / HTTP/1.1\r\n{fields}\r\n\r\n");
        Summary::of(&Head::of_request(bytes.as_bytes())?.fields)?.request_framing(false)
    }

    #[test]
    fn a_request_has_one_framing_or_is_refused() {
        use Malformed::{Coding, Field, Length};
        for (fields, wanted) in [
            ("Content-Length: 5\r\ncontent-length:\t05 ", Ok(Framing::Length(5))),
            ("TRANSFER-ENCODING: Chunked", Ok(Framing::Chunked)),
            ("Content-Length: 5\r\nContent-Length: 6", Err(Length)),
            ("Content-Length: 5, 5", Err(Length)),
            ("Content-Length: +5", Err(Length)),
            ("Content-Length: \x0c5", Err(Length)),
            ("Content-Length: 9223372036854775808", Err(Length)),
            ("Content-Length", Err(Length)),
            ("Content-Length: 5\r\nTransfer-Encoding: chunked", Err(Length)),
            ("Transfer-Encoding: gzip, chunked", Err(Coding)),
            ("Transfer-Encoding: \x0bchunked", Err(Coding)),
            ("Transfer-Encoding : chunked", Err(Field)),
            ("A: b\r\n Transfer-Encoding: chunked", Err(Field)),
            ("A: b\rTransfer-Encoding: chunked", Err(Field)),
            ("A: b\0", Err(Field)),
            (": b", Err(Field)),
        ] {
            assert_eq!(framing(fields), wanted, "{fields:?}");
        }
    }

    #[test]
    fn start_lines_may_have_spare_spaces_and_nothing_else() {
        let request = RequestLine { method: b"GET", target: b"/\xe9<\">", is_http_10: true };
        assert_eq!(RequestLine::parse(b"GET  /\xe9<\">  HTTP/1.0 "), Ok(request));
        for line in
            ["GET /", "GET /a b HTTP/1.1", "GET /\t HTTP/1.1", "GET / HTTP/2.0", "G(T / HTTP/1.1"]
        {
            assert!(RequestLine::parse(line.as_bytes()).is_err(), "{line}");
        }
        let status = StatusLine { status: 204, text: b"204", is_http_10: false };
        assert_eq!(StatusLine::parse(b"HTTP/1.1  204"), Ok(status));
        for line in ["HTTP/1.1", "HTTP/1.1 099 A", "HTTP/1.1 2000", "HTTP/1.1 200 \r", "-ERR 200"] {
            assert!(StatusLine::parse(line.as_bytes()).is_err(), "{line}");
        }
    }

    proptest! {
        #[test]
        fn the_end_is_found_however_the_head_arrives(input in "[a\r\n]{0,12}", cut in 0..12_usize) {
            let input = input.as_bytes();
            let cut = cut.min(input.len());
            let in_two = find_end(&input[..cut], 0).or_else(|| find_end(input, cut));
            prop_assert_eq!(in_two, find_end(input, 0));
        }

        #[test]
        fn no_field_that_is_accepted_can_end_a_line(head in "S\n[a: \t\r\n\x00]{0,24}\n\n") {
            let mut unfolded = head.clone().into_bytes();
            unfold(&mut unfolded);
            let heads = [Head::of_request(head.as_bytes()), Head::of_reply(&unfolded)];
            for field in heads.into_iter().flatten().flat_map(|head| head.fields) {
                prop_assert!(field.name.iter().all(|&byte| byte == b'a') && !field.name.is_empty());
                prop_assert!(field.value.iter().all(|byte| b"a: \t".contains(byte)));
            }
        }
    }
}
