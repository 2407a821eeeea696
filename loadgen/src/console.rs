//! Results go to standard output, and everything else to standard error.
//!
//! `println!` would panic on a closed pipe, so nothing here uses it.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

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

/// Prints `error`, and returns the status to exit with.
pub(crate) fn exit_with(error: Error) -> ExitCode {
    let (word, status) = match error {
        Error::Failed(_) => ("error", 1),
        Error::Unusable(_) => ("error", 2),
        Error::Inconclusive(_) => ("inconclusive", 3),
    };
    note(format_args!("{word}: {error}"));
    ExitCode::from(status)
}

/// Shows a line on a terminal until the next one replaces it. A log gets nothing.
pub(crate) fn status(text: impl Display) {
    const CLEAR_LINE: &str = "\r\x1b[2K";
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "{CLEAR_LINE}{text}");
    }
}
