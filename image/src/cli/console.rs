//! Progress and warnings, on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use crate::Event;

/// A stage that takes longer than this says how far it has come.
const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Console {
    quiet: bool,
    done: u64,
    total: u64,
    last_line: Instant,
}

impl Console {
    pub(crate) fn new(quiet: bool) -> Self {
        Self { quiet, done: 0, total: 0, last_line: Instant::now() }
    }

    pub(crate) fn show(&mut self, event: Event<'_>) {
        match event {
            Event::Warning(text) => note(format_args!("warning: {text}")),
            Event::Stage { name, bytes } => {
                self.done = 0;
                self.total = bytes;
                self.progress(format_args!("{name} ({:.1} MiB)", bytes as f64 / 1_048_576.0));
            }
            Event::Advanced(bytes) => {
                self.done += bytes;
                if self.last_line.elapsed() >= INTERVAL {
                    let percent = (self.done * 100 / self.total.max(1)).min(100);
                    self.progress(format_args!("  {percent}%"));
                }
            }
        }
    }

    pub(crate) fn progress(&mut self, line: impl Display) {
        self.last_line = Instant::now();
        if !self.quiet {
            note(line);
        }
    }
}

/// Writes a line to standard error, which may be closed.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
