//! What to ask, what counts as the right answer, and the request as it goes on the wire.

use std::str::FromStr;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method};

use super::Url;
use super::reply::Reply;
use crate::load::Failure;

/// By default a GET on a connection that is kept alive, to which any 2xx reply will do.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) headers: Vec<Header>,
    pub(crate) body: Bytes,
    /// Whether each request has a connection of its own.
    pub(crate) closes: bool,
    pub(crate) status: Option<u16>,
    pub(crate) expected: Expected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Http1,
    /// By ALPN in TLS, and by prior knowledge without it.
    Http2,
}

/// What a reply's body has to be.
#[derive(Clone, Debug, Default)]
pub(crate) enum Expected {
    #[default]
    Anything,
    Length(u64),
    Exactly(Bytes),
}

/// A header that cannot break out of a request's head, or change where its body ends.
#[derive(Clone, Debug)]
pub(crate) struct Header {
    pub(crate) name: HeaderName,
    pub(crate) value: HeaderValue,
}

/// A request, built once and sent many times.
#[derive(Debug)]
pub(super) struct Message {
    pub(super) method: Method,
    /// HTTP/2's head.
    pub(super) head: http::Request<()>,
    /// In HTTP/1.1 all of the request, so that one write sends it. In HTTP/2, the body.
    pub(super) bytes: Bytes,
    /// How much of the reply's body is needed.
    pub(super) longest_kept: usize,
}

impl Request {
    pub(crate) fn expecting(expected: Expected) -> Self {
        Self { expected, ..Self::default() }
    }

    pub(super) fn message(&self, url: &Url, version: Version) -> Message {
        let (head, bytes) = match version {
            Version::Http1 => (http::Request::default(), self.http1(url)),
            Version::Http2 => (self.http2(url), self.body.clone()),
        };
        let longest_kept = match &self.expected {
            Expected::Exactly(body) => body.len(),
            Expected::Anything | Expected::Length(_) => 0,
        };
        Message { method: self.method.clone(), head, bytes, longest_kept }
    }

    pub(super) fn check(&self, reply: &Reply) -> Result<(), Failure> {
        if !self.status.map_or((200..300).contains(&reply.status), |only| reply.status == only) {
            return Err(Failure::Status(reply.status));
        }
        match &self.expected {
            Expected::Exactly(body) if reply.body() != Some(body) => Err(Failure::WrongBody),
            &Expected::Length(expected) if reply.length() != expected => {
                Err(Failure::WrongLength { expected, actual: reply.length() })
            }
            _ => Ok(()),
        }
    }

    fn http1(&self, url: &Url) -> Bytes {
        let mut head = format!("{} {} HTTP/1.1\r\n", self.method, url.path);
        head += &format!("Host: {}\r\n", self.authority(url));
        if let Some(length) = self.length() {
            head += &format!("Content-Length: {length}\r\n");
        }
        if self.closes {
            head += "Connection: close\r\n";
        }
        let mut wire = head.into_bytes();
        for Header { name, value } in self.headers_but_host() {
            wire.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        [&wire[..], b"\r\n", &self.body].concat().into()
    }

    fn http2(&self, url: &Url) -> http::Request<()> {
        let uri = format!("{}://{}{}", url.scheme(), self.authority(url), url.path);
        let mut head = http::Request::builder().method(&self.method).uri(uri);
        if let Some(length) = self.length() {
            head = head.header(CONTENT_LENGTH, length);
        }
        for Header { name, value } in self.headers_but_host() {
            head = head.header(name, value);
        }
        head.body(()).expect("every part was checked when it was parsed")
    }

    fn authority<'a>(&'a self, url: &'a Url) -> &'a str {
        let host = self.headers.iter().rfind(|header| header.name == HOST);
        host.and_then(|host| host.value.to_str().ok()).unwrap_or(&url.authority)
    }

    fn headers_but_host(&self) -> impl Iterator<Item = &Header> {
        self.headers.iter().filter(|header| header.name != HOST)
    }

    /// Servers refuse an empty POST that does not say so.
    fn length(&self) -> Option<usize> {
        let has_body = [Method::POST, Method::PUT, Method::PATCH].contains(&self.method);
        Some(self.body.len()).filter(|&length| has_body || length > 0)
    }
}

impl Version {
    pub(super) fn alpn(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }
}

impl FromStr for Header {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once(':').ok_or("expected 'NAME: VALUE'")?;
        let value = value.trim_matches([' ', '\t']);
        let header = Self {
            name: name.parse().or(Err("expected a header name such as Content-Type"))?,
            value: value.parse().or(Err("a header's value cannot hold a control character"))?,
        };
        match header.name {
            CONTENT_LENGTH | TRANSFER_ENCODING => {
                Err("the body's length is sent automatically; remove this header")
            }
            HOST if value.parse::<Authority>().is_err() => Err("expected 'Host: HOST[:PORT]'"),
            _ => Ok(header),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_has_the_path_and_query_but_no_fragment() {
        let url = "http://[::1]:8080?a=b#top".parse().unwrap();
        let wire = "GET /?a=b HTTP/1.1\r\nHost: [::1]:8080\r\n\r\n";
        assert_eq!(Request::default().http1(&url), wire);
    }

    #[test]
    fn a_host_header_replaces_the_urls_in_both_versions() {
        let url = "https://a/b".parse().unwrap();
        let headers = ["HOST: c:1", "X-Y:z"].map(|text| text.parse().unwrap()).into();
        let request = Request { method: Method::POST, headers, ..Request::default() };
        let wire = "POST /b HTTP/1.1\r\nHost: c:1\r\nContent-Length: 0\r\nx-y: z\r\n\r\n";
        assert_eq!(request.http1(&url), wire);
        let head = request.http2(&url);
        assert_eq!((head.uri().to_string().as_str(), head.headers().len()), ("https://c:1/b", 2));
    }

    #[test]
    fn headers_that_would_reshape_the_request_are_refused() {
        for text in
            ["A", ": b", "A b: c", "A: b\r\nC: d", "Content-Length: 1", "Host: a/b", "Host:"]
        {
            assert!(text.parse::<Header>().is_err(), "{text}");
        }
    }
}
