//! A client process that keeps its connections open, and sends only in the turns that it is given.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use vestibule_measure::turns::{READY, Turn};

/// Its standard error is ours, so it says itself why it failed. Dropping it kills the process.
pub(super) struct Client {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Client {
    /// Returns once it is connected.
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let input = child.stdin.take().context("no standard input")?;
        let output = BufReader::new(child.stdout.take().context("no standard output")?).lines();
        let mut client = Self { child, input, output };
        let line = client.read_line()?;
        ensure!(line == READY, "the client began with {line:?}");
        Ok(client)
    }

    pub(super) fn begin_turn(&mut self, time: Duration) -> Result<()> {
        let line = format!("{}\n", time.as_millis());
        self.input.write_all(line.as_bytes()).context("the client has stopped")
    }

    pub(super) fn finish_turn(&mut self) -> Result<Turn> {
        Ok(self.read_line()?.parse()?)
    }

    pub(super) fn take_turn(&mut self, time: Duration) -> Result<Turn> {
        self.begin_turn(time)?;
        self.finish_turn()
    }

    fn read_line(&mut self) -> Result<String> {
        match self.output.next() {
            Some(line) => Ok(line?),
            None => bail!("the client stopped: {}", self.child.wait()?),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
