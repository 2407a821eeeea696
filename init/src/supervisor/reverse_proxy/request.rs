//! The head of a request as the program gets it, whichever version the client spoke.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::origin::{self, Origin};
use super::program::text;
use crate::http1::{Field, Framing, Kind, Malformed, Summary, write_field};

/// For a request that names none.
pub(super) const DEFAULT_HOST: &str = "localhost";

pub(super) struct Request<'a> {
    pub(super) method: &'a [u8],
    pub(super) target: &'a [u8],
    /// It takes the place of any `Host`.
    pub(super) authority: Option<&'a [u8]>,
    pub(super) fields: &'a [Field<'a>],
    pub(super) summary: &'a Summary<'a>,
    pub(super) framing: Framing,
    pub(super) upgrade: Option<&'a [u8]>,
}

/// What has to be known of a request once its head is written.
#[derive(Clone, Copy)]
pub(super) struct Outgoing {
    pub(super) framing: Framing,
    /// It is safe and has no body, so it may be sent twice.
    pub(super) is_repeatable: bool,
    pub(super) is_head: bool,
    pub(super) offers_upgrade: bool,
}

impl Request<'_> {
    pub(super) fn write(
        &self,
        origin: &Origin,
        output: &mut Vec<u8>,
    ) -> Result<Outgoing, Malformed> {
        let root: &[u8] = match (self.target, self.authority) {
            _ if self.method == b"CONNECT" => return Err(Malformed::Target),
            ([b'/', ..] | b"*", _) => b"",
            ([] | [b'?', ..], Some(_)) => b"/",
            _ => return Err(Malformed::Target),
        };
        output.clear();
        for part in [self.method, b" ", root, self.target, b" HTTP/1.1\r\n"] {
            output.extend_from_slice(part);
        }
        self.write_fields(output)?;
        origin.fields().for_each(|(name, value)| write_field(output, name, value));
        if let Some(protocols) = self.upgrade {
            write_field(output, "Connection", "upgrade");
            write_field(output, "Upgrade", protocols);
        }
        output.extend_from_slice(b"\r\n");
        let is_safe = matches!(self.method, b"GET" | b"HEAD" | b"OPTIONS" | b"TRACE");
        Ok(Outgoing {
            framing: self.framing,
            is_repeatable: is_safe && self.framing == Framing::Length(0),
            is_head: self.method == b"HEAD",
            offers_upgrade: self.upgrade.is_some(),
        })
    }

    fn write_fields(&self, output: &mut Vec<u8>) -> Result<(), Malformed> {
        let of_kind = |kind| self.fields.iter().filter(move |field| field.kind == kind);
        let name_of = |kind, usual| of_kind(kind).next().map_or(usual, |field| field.name);
        let mut hosts = of_kind(Kind::Host).map(|field| field.value);
        let host = self.authority.or(hosts.next()).unwrap_or(DEFAULT_HOST.as_bytes());
        if hosts.next().is_some() {
            return Err(Malformed::Host);
        }
        write_field(output, name_of(Kind::Host, b"Host"), host);

        let mut has_cookie = false;
        let mut letters = String::new();
        for field in self.fields.iter().filter(|field| self.summary.passes(field)) {
            if field.kind != Kind::Cookie {
                if !origin::is_claim(field.name, &mut letters) {
                    write_field(output, field.name, field.value);
                }
            } else if !std::mem::replace(&mut has_cookie, true) {
                // HTTP/2 may send each cookie by itself, and HTTP/1.1 may not.
                let cookies = Vec::from_iter(of_kind(Kind::Cookie).map(|field| field.value));
                write_field(output, field.name, cookies.join(&b"; "[..]));
            }
        }
        if self.framing == Framing::Chunked {
            write_field(output, name_of(Kind::TransferEncoding, b"Transfer-Encoding"), "chunked");
        } else if let Some(length) = self.summary.length {
            write_field(output, name_of(Kind::ContentLength, b""), length.to_string());
        }
        Ok(())
    }
}

/// The reply to a request that is not passed on.
pub(super) fn refusal(fault: Malformed) -> Response<Bytes> {
    let status = match fault {
        Malformed::TooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        _ => StatusCode::BAD_REQUEST,
    };
    text(status, format_args!("this request cannot be passed on: {fault}"))
}
