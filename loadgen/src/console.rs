//! Results go to standard output, and everything else to standard error.
//!
//! `println!` would panic on a closed pipe, so nothing here uses it.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use crate::error::{Context, Error};

pub(crate) fn result(text: impl Display) -> Result<(), Error> {
    match writeln!(io::stdout(), "{text}") {
        // A reader that has seen enough, such as `head`, must not cost the run its files.
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.cannot("write to standard output"),
    }
}

pub(crate) fn note(text: impl Display) {
    status("");
    let _ = writeln!(io::stderr(), "{text}");
}

/// Shows a line on a terminal until the next one replaces it. A log gets nothing.
pub(crate) fn status(text: impl Display) {
    const CLEAR_LINE: &str = "\r\x1b[2K";
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "{CLEAR_LINE}{text}");
    }
}
