//! How a benchmark drives a client that is another process, and keeps its connections open.
//!
//! The client prints [`READY`] once it is connected. Each line of its input is then the length of a
//! turn in milliseconds, which it answers with a [`Turn`] on one line. It exits when its input ends.

use std::fmt;
use std::io::{self, BufRead, Write};
use std::str::FromStr;
use std::time::Duration;

/// The client's first line.
pub const READY: &str = "ready";

/// What a client did in one turn.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Turn {
    /// Requests, or megabytes of bulk.
    pub units: f64,
    /// Until the last reply, which is later than the turn was asked to end.
    pub seconds: f64,
    /// The median latency in microseconds, or zero for bulk.
    pub p50: f64,
    /// The 99th percentile, likewise.
    pub p99: f64,
}

impl Turn {
    /// Units a second.
    pub fn rate(&self) -> f64 {
        self.units / self.seconds
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.units, self.seconds, self.p50, self.p99)
    }
}

impl FromStr for Turn {
    type Err = io::Error;

    fn from_str(line: &str) -> io::Result<Self> {
        let numbers: Result<Vec<f64>, _> = line.split(' ').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[units, seconds, p50, p99]) => Ok(Self { units, seconds, p50, p99 }),
            _ => Err(io::Error::other(format!("expected a turn's four numbers, not {line:?}"))),
        }
    }
}

/// The client's side: calls `take_turn` for each line of `input`, and stops at the first failure.
pub fn serve(
    input: impl BufRead,
    mut output: impl Write,
    mut take_turn: impl FnMut(Duration) -> io::Result<Turn>,
) -> io::Result<()> {
    writeln!(output, "{READY}")?;
    for line in input.lines() {
        let line = line?;
        let Ok(milliseconds) = line.parse() else {
            return Err(io::Error::other(format!("expected milliseconds, not {line:?}")));
        };
        writeln!(output, "{}", take_turn(Duration::from_millis(milliseconds))?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_turn_is_reported_until_one_fails() {
        let turn = |seconds| Turn { units: 7.0, seconds, p50: 1.5, p99: 9.25 };
        let mut output = Vec::new();
        let served = serve(&b"50\n250\n0\n50\n"[..], &mut output, |time| match time.is_zero() {
            true => Err(io::Error::other("status 502")),
            false => Ok(turn(time.as_secs_f64())),
        });
        assert_eq!(served.unwrap_err().to_string(), "status 502");

        let output = String::from_utf8(output).unwrap();
        let mut lines = output.lines();
        assert_eq!(lines.next(), Some(READY));
        let turns: Vec<Turn> = lines.map(|line| line.parse().unwrap()).collect();
        assert_eq!(turns, [turn(0.05), turn(0.25)]);
    }

    #[test]
    fn a_line_that_is_cut_short_is_no_turn() {
        assert!("7 0.05 1.5".parse::<Turn>().is_err());
    }
}
