//! The parent's handle on one child process.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use vestibule_transport::Address;

use super::roles::{CHILD_COMMAND, Role};
use super::{Callgrind, Usage};
use crate::error::{Context, Error};

/// Long enough for a debug build under emulation, or an unlucky RSA key under valgrind.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);

/// A child that has said `ready`. Dropping it ends the child and waits for that.
#[derive(Debug)]
pub(super) struct Child {
    role: Role,
    process: process::Child,
    /// The `KEY VALUE` lines that the child printed before `ready`.
    announcements: HashMap<String, String>,
    /// The child's answers about its usage.
    answers: mpsc::Receiver<String>,
    meter: Meter,
}

/// What counts a child's work.
#[derive(Debug)]
pub(super) enum Meter {
    /// Nothing. There are only the kernel's accounts of time and context switches.
    Kernel,
    Hardware,
    Valgrind(Callgrind),
}

impl Child {
    pub(super) fn start(role: Role, args: &[String]) -> Result<Self, Error> {
        Self::start_metered(role, args, Meter::Kernel)
    }

    pub(super) fn start_metered(role: Role, args: &[String], meter: Meter) -> Result<Self, Error> {
        let step = format!("start {role}");
        let program = std::env::current_exe().cannot(&step)?;
        let mut command = match &meter {
            Meter::Valgrind(callgrind) => callgrind.command(&program),
            Meter::Kernel | Meter::Hardware => Command::new(program),
        };
        let mut process = command
            .args([CHILD_COMMAND, &role.to_string()])
            .args(matches!(meter, Meter::Hardware).then_some("--hardware-counters"))
            .arg("--")
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C must not reach the children, or none would be left to remove the folder.
            .process_group(0)
            .spawn()
            .cannot(&step)?;
        let output = process.stdout.take().expect("standard output is piped");
        let (answer, answers) = mpsc::sync_channel(1);
        let mut child = Self { role, process, announcements: HashMap::new(), answers, meter };

        let (announce, announced) = mpsc::sync_channel(1);
        let read = move || read_output(output, announce, answer);
        thread::Builder::new().spawn(read).cannot(&step)?;
        child.announcements = announced
            .recv_timeout(REPLY_TIMEOUT)
            .map_err(|cause| match cause {
                RecvTimeoutError::Timeout => format!("it was not ready after {REPLY_TIMEOUT:?}"),
                RecvTimeoutError::Disconnected => "it stopped before it was ready".to_owned(),
            })
            .cannot(&step)
            .map_err(|error| child.meter.explain(error))?;
        Ok(child)
    }

    pub(super) fn announced(&self, key: &str) -> Result<&str, Error> {
        let missing = || Error::Unusable(format!("{} did not announce `{key}`", self.role));
        self.announcements.get(key).map(String::as_str).ok_or_else(missing)
    }

    pub(super) fn address(&self, listener: &str) -> Result<Address, Error> {
        self.announced(listener)?.parse().cannot(format_args!("read the address of {listener}"))
    }

    /// Asks a server what it has used so far.
    pub(super) fn usage(&mut self) -> Result<Usage, Error> {
        let step = format!("ask {} what it has used", self.role);
        writeln!(self.process.stdin.as_ref().expect("standard input is piped")).cannot(&step)?;
        let answer = self.answers.recv_timeout(REPLY_TIMEOUT).cannot(&step);
        let answer = answer.map_err(|error| self.meter.explain(error))?;
        let mut usage: Usage = serde_json::from_str(&answer).cannot(&step)?;
        if let Meter::Valgrind(callgrind) = &mut self.meter {
            usage.work = Some(callgrind.total()?);
        }
        Ok(usage)
    }

    /// Whether it has ended, and not with success.
    pub(super) fn has_failed(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(Some(status)) if !status.success())
    }
}

impl Meter {
    fn explain(&self, error: Error) -> Error {
        match self {
            Self::Valgrind(callgrind) => callgrind.explain(error),
            Self::Kernel | Self::Hardware => error,
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A server may be stuck, and has nothing to save. The other roles have to clean up.
        if matches!(self.role, Role::HelloWorld | Role::Proxy | Role::Bare) {
            let _ = self.process.kill();
        }
        // This closes the child's standard input first.
        let _ = self.process.wait();
    }
}

/// Sends the announcements at `ready`, then drains the pipe so that the child never blocks on it.
pub(crate) fn read_output(
    output: ChildStdout,
    announce: mpsc::SyncSender<HashMap<String, String>>,
    answer: mpsc::SyncSender<String>,
) {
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
    for line in (&mut output).lines().map_while(Result::ok) {
        let _ = line.strip_prefix("usage ").map(|usage| answer.try_send(usage.to_owned()));
    }
    let _ = io::copy(&mut output, &mut io::sink());
}
