//! Standard output and standard error. Text from a document cannot act on a terminal through them.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::failure::Failure;
use crate::json::evidence;

/// Writes to standard output, and fails rather than panics if that is closed.
pub(super) fn bytes(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
    written.map_err(|error| Failure::FailedAfterOutput(format!("cannot write the result: {error}")))
}

/// Writes JSON in ASCII. serde_json alone would let C1 controls and direction overrides through.
pub(super) fn json(value: &Value) -> Result<(), Failure> {
    let mut text = String::new();
    for unit in format!("{value:#}\n").encode_utf16() {
        match u8::try_from(unit) {
            Ok(ascii @ ..0x7f) => text.push(ascii.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    bytes(text.as_bytes())
}

/// Prints why the command failed, and returns its exit status.
pub(super) fn failure(failure: &Failure, json: bool) -> ExitCode {
    let status = if let Failure::Unusable(_) = failure { 2 } else { 1 };
    let rule = failure.rule();
    let message = failure.to_string();
    match rule {
        Some(rule) => note(&format!("refused ({rule}): {message}")),
        None => note(&format!("error: {message}")),
    }
    if let Some(hint) = failure.hint() {
        note(&format!("hint: {hint}"));
    }
    if json && !matches!(failure, Failure::FailedAfterOutput(_)) {
        // The status already says "no", even if this cannot be written.
        let mut report = json!({ "verified": false, "rule": rule, "error": message });
        if let Failure::Refused(refusal) = failure {
            report["evidence"] = evidence(refusal);
        }
        drop(self::json(&report));
    }
    ExitCode::from(status)
}

/// Writes one line to standard error.
pub(super) fn note(line: &str) {
    drop(writeln!(io::stderr(), "{}", printable(line)));
}

/// Escapes line breaks, and whatever else is not visible text.
pub(super) fn printable(text: &str) -> String {
    let mut printable = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => printable.push(character),
            _ => printable.extend(character.escape_debug()),
        }
    }
    printable
}
