//! The supervised program: finding it, starting it, its signals, its output and its end.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use enclave_runtime::{Readiness, SIMULATE_VARIABLE};
use rustix::fs::{Access, access, fstat};
use rustix::process::{self, Pid, Signal};
use rustix::termios::tcgetpgrp;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use vestibule_manifest::Manifest;
use vestibule_manifest::supervisor::Options;
use vestibule_transport::isolation::deny_vsock;
use vestibule_transport::protocol::control::{Exit, MAX_RECORD};

use crate::error::{BoxError, cannot};
use crate::reaper::reap_until;
use crate::sys;

/// Where AWS's init looks for programs. It sets no `PATH`.
const DEFAULT_PATH: &str = "/sbin:/usr/sbin:/bin:/usr/bin";

/// A simulation reads the program into memory to measure it.
const MAX_MEASURED: u64 = 4 << 30;

const FORWARDED: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
];

/// A terminal sends these to its whole foreground group.
const FROM_TERMINAL: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::WINCH];

/// A process that has left the program's group may keep its output open.
const LAST_OUTPUT_TIME: Duration = Duration::from_secs(1);

/// A program that exists.
pub(super) struct Launch<'a> {
    path: PathBuf,
    cli: &'a Options,
    folder: PathBuf,
}

pub(super) struct Program {
    id: Pid,
    exit: oneshot::Receiver<io::Result<Exit>>,
    signals: mpsc::Receiver<Signal>,
    /// It is in our process group, since outside it, it could not read from the terminal.
    shares_terminal: bool,
    /// Closed once its output has been read to the end.
    output: mpsc::Receiver<()>,
}

impl<'a> Launch<'a> {
    pub(super) fn find(cli: &'a Options) -> Result<Self, BoxError> {
        let folder = cli.chdir.as_deref().unwrap_or(Path::new("."));
        let folder = folder.canonicalize().map_err(cannot(format_args!("start in {folder:?}")))?;
        let name = Path::new(&cli.command[0]);
        let can_run = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
        let path = match name.components().count() {
            1 => env::split_paths(&env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()))
                .map(|dir| folder.join(dir).join(name))
                .find(can_run)
                .ok_or("it is not on the PATH"),
            _ => Some(folder.join(name)).filter(can_run).ok_or("it is not an executable file"),
        };
        let path = path.map_err(cannot(format_args!("start {name:?}")))?;
        Ok(Self { path, cli, folder })
    }

    pub(super) fn user(&self) -> u32 {
        self.cli.user.as_ref().map_or_else(|| process::geteuid().as_raw(), |user| user.id)
    }

    /// Its file and each of its arguments.
    pub(super) fn measured(&self) -> Result<Vec<Vec<u8>>, BoxError> {
        let file = vestibule_manifest::file::read(&self.path, MAX_MEASURED)
            .map_err(cannot(format_args!("measure {:?}", self.path)))?;
        let words = self.cli.command.iter().cloned().map(OsString::into_vec);
        Ok([file].into_iter().chain(words).collect())
    }

    pub(super) fn start(
        self,
        manifest: &Manifest,
        variables: Vec<(String, OsString)>,
    ) -> Result<Program, BoxError> {
        let mut command = Command::new(&self.path);
        command.arg0(&self.cli.command[0]).args(&self.cli.command[1..]);
        // These were for the supervisor, and a real enclave has none of them.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(SIMULATE_VARIABLE.as_bytes()) {
                command.env_remove(name);
            }
        }
        command.envs(variables);
        command.current_dir(&self.folder);
        if let Some(user) = &self.cli.user {
            sys::run_as(&mut command, user);
        }
        if self.cli.confines_program() {
            deny_vsock(&mut command);
        }
        let shares_terminal = tcgetpgrp(io::stdin()) == Ok(process::getpgrp());
        if !shares_terminal {
            command.process_group(0);
        }
        sys::tie_to_this_thread(&mut command);

        let (output_open, output) = mpsc::channel(1);
        let pipe = |forward| self.output_pipe(forward, output_open.clone());
        if manifest.forwards_logs() {
            let writer = pipe(forward_lines)?;
            command.stdout(writer.try_clone()?).stderr(writer);
        } else if self.cli.confines_program() && has_one_console()? {
            // With a pipe each, lines of the two outputs could overtake one another.
            let writer = pipe(|reader| copy_or_discard(reader, io::stderr()))?;
            command.stdout(writer.try_clone()?).stderr(writer);
        } else if self.cli.confines_program() {
            command.stdout(pipe(|reader| copy_or_discard(reader, io::stdout()))?);
            command.stderr(pipe(|reader| copy_or_discard(reader, io::stderr()))?);
        }

        let signals = catch_signals()?;
        process::set_child_subreaper(Some(process::getpid()))?;
        let child = command.spawn().map_err(cannot(format_args!("start {:?}", self.path)))?;
        let id = Pid::from_child(&child);
        let (report, exit) = oneshot::channel();
        thread::Builder::new()
            .name("reaper".into())
            .spawn(move || report.send(reap_until(&child)))?;
        Ok(Program { id, exit, signals, shares_terminal, output })
    }

    /// A pipe that a thread reads with `forward`, which holds `open` until the end.
    fn output_pipe(
        &self,
        forward: fn(PipeReader),
        open: mpsc::Sender<()>,
    ) -> Result<PipeWriter, BoxError> {
        let (reader, writer) = io::pipe()?;
        if let Some(user) = &self.cli.user {
            // Or it could not open /dev/stdout, where container images send their logs.
            fchown(&writer, Some(user.id), Some(user.group)).map_err(cannot("change to --user"))?;
        }
        thread::Builder::new().name("output".into()).spawn(move || {
            forward(reader);
            drop(open);
        })?;
        Ok(writer)
    }
}

impl Program {
    /// Forwards signals until it has ended. After SIGTERM it is sent no new clients.
    pub(super) async fn wait(&mut self, readiness: &Readiness) -> Result<Exit, BoxError> {
        loop {
            tokio::select! {
                biased;
                exit = &mut self.exit => return exit?.map_err(cannot("wait for the program")),
                Some(signal) = self.signals.recv() => {
                    if signal == Signal::TERM {
                        readiness.set(false);
                    }
                    if !(self.shares_terminal && FROM_TERMINAL.contains(&signal)) {
                        self.signal(signal);
                    }
                }
            }
        }
    }

    pub(super) fn signal(&self, signal: Signal) {
        let _ = process::kill_process(self.id, signal);
    }

    /// Ends what it left running, as the end of an enclave would, and takes its last output.
    pub(super) async fn clean_up(&mut self) {
        let _ = process::kill_process_group(self.id, Signal::KILL);
        let _ = timeout(LAST_OUTPUT_TIME, self.output.recv()).await;
        // These were meant for the program.
        while self.signals.try_recv().is_ok() {}
    }

    /// Once it has ended, waits for a signal that tells us to stop as well.
    pub(super) async fn interruption(&mut self) {
        while !matches!(self.signals.recv().await, Some(Signal::INT | Signal::TERM) | None) {}
    }
}

fn catch_signals() -> io::Result<mpsc::Receiver<Signal>> {
    let (caught, signals) = mpsc::channel(FORWARDED.len());
    for kind in FORWARDED {
        let mut arrivals = signal(SignalKind::from_raw(kind.as_raw()))?;
        let caught = caught.clone();
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() && caught.send(kind).await.is_ok() {}
        });
    }
    Ok(signals)
}

/// Whether our standard output and standard error are the same file.
fn has_one_console() -> io::Result<bool> {
    let (output, errors) = (fstat(io::stdout())?, fstat(io::stderr())?);
    Ok((output.st_dev, output.st_ino) == (errors.st_dev, errors.st_ino))
}

/// A console that fails must not end the program.
fn copy_or_discard(mut output: PipeReader, mut console: impl Write) {
    let _ = io::copy(&mut output, &mut console).and_then(|_| console.flush());
    let _ = io::copy(&mut output, &mut io::sink());
}

/// A line that is longer than a record becomes several.
fn forward_lines(output: PipeReader) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while let Ok(1..) = output.by_ref().take(MAX_RECORD as u64).read_until(b'\n', &mut line) {
        let _ = enclave_runtime::log_writer().write_all(&line);
        line.clear();
    }
}
