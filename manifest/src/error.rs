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
#[derive(Clone, Debug, thiserror::Error)]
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
        f.write_str(": ")?;
        self.problem.fmt_without_line(f)
    }
}

/// A mistake in a YAML text whose file is not known. It displays as `line N: KEY: what is wrong`.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Problem {
    line: Option<u64>,
    key: String,
    message: String,
    is_unsupported: bool,
}

impl Problem {
    /// Whether the reader in WebAssembly refuses the text, though it may be valid YAML.
    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported
    }

    pub(crate) fn unsupported(line: u64, message: &str) -> Self {
        Self { is_unsupported: true, ..Self::on_line(line, "", message) }
    }

    pub(crate) fn in_file(message: impl ToString) -> Self {
        Self { line: None, ..Self::on_line(0, "", message) }
    }

    pub(crate) fn on_line(line: u64, key: &str, message: impl ToString) -> Self {
        Self {
            line: Some(line),
            key: key.to_owned(),
            message: message.to_string(),
            is_unsupported: false,
        }
    }

    /// Names a character in `text` that looks like a space, since nobody can see that it is the
    /// cause. YAML may fail on a later or an earlier line, so it looks beyond the line at fault.
    pub(crate) fn noting_odd_space(mut self, text: &str) -> Self {
        let found = (1_u64..).zip(text.trim_start_matches('\u{feff}').lines()).filter_map(
            |(number, line)| {
                let before_comment = line.split(" #").next().filter(|_| !line.starts_with('#'))?;
                let mut characters = (1..).zip(before_comment.chars());
                characters.find_map(|(column, c)| Some((number, column, c, odd_space_name(c)?)))
            },
        );
        let nearest = found.min_by_key(|(number, ..)| number.abs_diff(self.line.unwrap_or(0)));
        if let Some((line, column, character, name)) = nearest {
            self.message += &format!(
                "; line {line}, column {column} has {name} (U+{:04X}), which YAML reads as text: \
                 retype it as a plain space, or delete it",
                u32::from(character)
            );
        }
        self
    }

    fn fmt_without_line(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.is_empty() {
            write!(f, "{}: ", Printable(&self.key))?;
        }
        write!(f, "{}", Printable(&self.message))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        self.fmt_without_line(f)
    }
}

/// Web pages and word processors put these where a plain space was typed.
fn odd_space_name(character: char) -> Option<&'static str> {
    match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("a no-break space"),
        '\u{200b}' | '\u{2060}' => Some("a zero-width space"),
        _ => (character.is_whitespace() && !character.is_ascii()).then_some("a Unicode space"),
    }
}

/// Escapes control characters, so that quoted input cannot forge a log line or drive a terminal,
/// and spaces that are not plain, so that they can be seen.
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() || odd_space_name(c).is_some() {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}
