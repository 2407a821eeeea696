//! The parent's handle on one child process.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{self, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use vestibule_transport::Address;

use super::roles::{CHILD_COMMAND, Role};
use crate::error::{Context, Error};

/// Long enough for a debug build under emulation.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A child that has said `ready`. Dropping it ends the child and waits for that.
#[derive(Debug)]
pub(super) struct Child {
    role: Role,
    process: process::Child,
    /// The `KEY VALUE` lines that it printed before `ready`.
    announcements: HashMap<String, String>,
}

impl Child {
    pub(super) fn start(role: Role, args: &[String]) -> Result<Self, Error> {
        let step = format!("start {role}");
        let mut process = Command::new(std::env::current_exe().cannot(&step)?)
            .args([CHILD_COMMAND, &role.to_string(), "--"])
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C must not reach the children, or none would be left to remove the folder.
            .process_group(0)
            .spawn()
            .cannot(&step)?;
        let output = process.stdout.take().expect("standard output is piped");
        let mut child = Self { role, process, announcements: HashMap::new() };

        let (announce, announced) = mpsc::sync_channel(1);
        thread::Builder::new().spawn(move || listen(output, announce)).cannot(&step)?;
        child.announcements = announced
            .recv_timeout(START_TIMEOUT)
            .map_err(|cause| match cause {
                RecvTimeoutError::Timeout => format!("it was not ready after {START_TIMEOUT:?}"),
                RecvTimeoutError::Disconnected => "it stopped before it was ready".to_owned(),
            })
            .cannot(&step)?;
        Ok(child)
    }

    pub(super) fn announced(&self, key: &str) -> Result<&str, Error> {
        let missing = || Error::Unusable(format!("{} did not announce `{key}`", self.role));
        self.announcements.get(key).map(String::as_str).ok_or_else(missing)
    }

    pub(super) fn address(&self, listener: &str) -> Result<Address, Error> {
        self.announced(listener)?.parse().cannot(format_args!("read the address of {listener}"))
    }

    /// How it ended, if it has.
    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().ok().flatten()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A server may be stuck, and has nothing to save. A keeper has work to do.
        if matches!(self.role, Role::HelloWorld | Role::Proxy) {
            let _ = self.process.kill();
        }
        // This closes the child's standard input first.
        let _ = self.process.wait();
    }
}

/// Sends the announcements at `ready`, then drains the pipe so that the child never blocks on it.
fn listen(output: ChildStdout, announce: mpsc::SyncSender<HashMap<String, String>>) {
    let mut output = BufReader::new(output);
    let mut announcements = HashMap::new();
    for line in (&mut output).lines().map_while(Result::ok) {
        if let Some((key, value)) = line.split_once(' ') {
            announcements.insert(key.to_owned(), value.to_owned());
        } else if line == "ready" {
            let _ = announce.send(announcements);
            break;
        }
    }
    let _ = io::copy(&mut output, &mut io::sink());
}
