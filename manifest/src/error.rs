//! Why a manifest was refused, and where.

use std::fmt::{self, Write};

/// Why a manifest was refused. It displays as one line: `FILE:LINE: KEY: what is wrong`.
///
/// ```
/// # use vestibule_manifest::Manifest;
/// let text = "version: v1\nname: app\ningress:\n  - listen_port: 0\n";
/// assert_eq!(
///     Manifest::parse(text, "app.yaml").unwrap_err().to_string(),
///     "app.yaml:4: ingress[0].listen_port: expected a port from 1 to 65535",
/// );
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    origin: String,
    problem: Problem,
}

impl Error {
    pub(crate) fn new(origin: &str, problem: Problem) -> Self {
        Self { origin: origin.to_owned(), problem }
    }

    /// The line at fault, counted from 1, unless the fault is the whole file's.
    pub fn line(&self) -> Option<u64> {
        self.problem.line
    }

    /// The path of the key at fault, such as `ingress[1].tls`, if there is one.
    pub fn key(&self) -> Option<&str> {
        Some(self.problem.key.as_str()).filter(|key| !key.is_empty())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(&self.origin))?;
        if let Some(line) = self.line() {
            write!(f, ":{line}")?;
        }
        if let Some(key) = self.key() {
            write!(f, ": {}", Printable(key))?;
        }
        write!(f, ": {}", Printable(&self.problem.message))
    }
}

impl std::error::Error for Error {}

/// An [`Error`] that does not know its file yet.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    line: Option<u64>,
    key: String,
    message: String,
}

impl Problem {
    pub(crate) fn in_file(message: impl ToString) -> Self {
        Self { line: None, key: String::new(), message: message.to_string() }
    }

    pub(crate) fn on_line(line: u64, key: &str, message: impl ToString) -> Self {
        Self { line: Some(line), key: key.to_owned(), message: message.to_string() }
    }
}

/// Escapes control characters, so that quoted input cannot forge a log line or drive a terminal.
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}
