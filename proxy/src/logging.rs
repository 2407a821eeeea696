//! The proxy's log.

use vestibule_transport::QueuedStderr;

use crate::options::{LogFormat, Options};

/// Starts logging to standard error, through a queue: a stalled reader must not stall a worker.
pub(crate) fn start(args: &Options) {
    let log = tracing_subscriber::fmt()
        .with_max_level(args.log_level)
        .with_target(false)
        .with_writer(|| QueuedStderr);
    // A program that embeds us may have a subscriber of its own.
    let _ = match args.log_format {
        LogFormat::Text => log.try_init(),
        LogFormat::Json => log.json().flatten_event(true).try_init(),
    };
}

/// Bytes from an enclave as one line of text that no terminal acts on.
pub(crate) fn printable(record: &[u8]) -> String {
    let text = String::from_utf8_lossy(record.trim_ascii_end());
    text.chars().fold(String::new(), |mut line, c| {
        match c {
            '"' | '\'' | '\\' => line.push(c),
            _ => line.extend(c.escape_debug()),
        }
        line
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_cannot_forge_a_line_or_reach_the_terminal() {
        let record = "é \"a\"\nINFO \x1b[2J\u{9b}\u{202e}\u{2028}\r\n";
        assert_eq!(printable(record.as_bytes()), r#"é "a"\nINFO \u{1b}[2J\u{9b}\u{202e}\u{2028}"#);
    }
}
