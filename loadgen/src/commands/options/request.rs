//! The request that a user wants sent. The short flags are Baton's, and `-H` is curl's.

use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Method};

use crate::client::{Expected, Header, Request};
use crate::error::{Context, Error};

/// A body is kept in memory.
const MAX_BODY: u64 = 1 << 30;

#[derive(Debug, Args)]
#[command(next_help_heading = "The request")]
pub(crate) struct RequestOptions {
    /// The method
    #[arg(short, long, short_alias = 'X', default_value = "GET", value_parser = method)]
    method: Method,
    /// Add a header; repeat it for several
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<Header>,
    /// Send this body
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    /// Send this file as the body, in place of --body
    #[arg(short = 'f', long, value_name = "FILE")]
    body_file: Option<PathBuf>,
    /// Open a new connection for each request, on the clock
    #[arg(long)]
    no_keep_alive: bool,
    /// Count a reply as an error unless it has this status [default: any 2xx]
    #[arg(long, value_name = "CODE", value_parser = value_parser!(u16).range(200..=599))]
    expect_status: Option<u16>,
    /// Count a reply as an error unless this is its whole body
    #[arg(long, value_name = "TEXT")]
    expect_body: Option<String>,
}

impl RequestOptions {
    pub(crate) fn request(&self) -> Result<Request, Error> {
        let body = match &self.body_file {
            Some(file) => read_body(file)?,
            None => self.body.clone().unwrap_or_default().into(),
        };
        // The client manages its connections, and HTTP/2 has no such header.
        let (connection, mut headers): (Vec<_>, Vec<_>) =
            self.headers.iter().cloned().partition(|header| header.name == CONNECTION);
        let says_close = |header: &Header| header.value.as_bytes().eq_ignore_ascii_case(b"close");
        if !body.is_empty() && headers.iter().all(|header| header.name != CONTENT_TYPE) {
            // As curl does.
            let value = HeaderValue::from_static("application/x-www-form-urlencoded");
            headers.push(Header { name: CONTENT_TYPE, value });
        }
        let expected = self.expect_body.clone().map(|body| Expected::Exactly(body.into()));
        Ok(Request {
            method: self.method.clone(),
            headers,
            body: body.into(),
            closes: self.no_keep_alive || connection.iter().any(says_close),
            status: self.expect_status,
            expected: expected.unwrap_or_default(),
        })
    }
}

fn read_body(file: &Path) -> Result<Vec<u8>, Error> {
    vestibule_manifest::file::read(file, MAX_BODY).cannot(format_args!("read {}", file.display()))
}

fn method(text: &str) -> Result<Method, &'static str> {
    (text.to_ascii_uppercase().parse().ok())
        .filter(|method| method != Method::CONNECT)
        .ok_or("expected a method such as GET or POST, and not CONNECT")
}
