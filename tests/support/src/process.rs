//! A server process that never outlives its handle.

use std::fs::{DirEntry, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, setrlimit};
use tempfile::NamedTempFile;

use crate::TIMEOUT;

/// A running program. Dropping it kills the program.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: NamedTempFile,
    /// The `ROLE ADDRESS` lines that it printed before `ready`.
    listeners: Vec<(String, String)>,
}

impl Process {
    /// Starts any program, and keeps its standard error.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::spawn_logging_to(command, None)
    }

    fn spawn_logging_to(command: &mut Command, stderr: Option<Stdio>) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let stderr = stderr.unwrap_or(File::options().append(true).open(log.path())?.into());
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(stderr).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { child, log, listeners: Vec::new() })
    }

    /// Starts one of our programs, and waits until it says `ready`.
    pub fn start(command: &mut Command) -> Result<Self> {
        Self::spawn(command)?.when_ready()
    }

    /// As [`start`](Self::start), with its standard error sent elsewhere.
    pub fn start_logging_to(command: &mut Command, stderr: Stdio) -> Result<Self> {
        Self::spawn_logging_to(command, Some(stderr))?.when_ready()
    }

    fn when_ready(mut self) -> Result<Self> {
        let stdout = self.child.stdout.take().context("no standard output")?;
        for line in BufReader::new(stdout).lines() {
            let line = line?;
            if line == "ready" {
                return Ok(self);
            }
            self.listeners
                .extend(line.split_once(' ').map(|(role, address)| (role.into(), address.into())));
        }
        bail!("the program stopped before it was ready: {}", self.log())
    }

    /// The TCP address that the program announced for `role`.
    pub fn tcp(&self, role: &str) -> Result<SocketAddr> {
        let found = self.listeners.iter().find(|(announced, _)| announced == role);
        let address = found.and_then(|(_, address)| address.strip_prefix("tcp:"));
        Ok(address.with_context(|| format!("no TCP {role} among {:?}", self.listeners))?.parse()?)
    }

    /// The rest of the line that it printed before `ready`, and that begins with `word`.
    pub fn announced(&self, word: &str) -> Option<&str> {
        Some(&self.listeners.iter().find(|(first, _)| first == word)?.1)
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The process id, as rustix takes it.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// What it has written to standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Waits until its log holds `text`, and returns the log.
    pub fn wait_for_log(&self, text: &str) -> Result<String> {
        wait_for(&format!("{text:?} in the log"), || {
            Some(self.log()).filter(|log| log.contains(text))
        })
    }

    /// Waits until all its threads are blocked. A thread that spins or waits for a CPU is not.
    pub fn wait_until_blocked(&self) -> Result<()> {
        wait_until("the process to block", || self.all_threads_are("S (sleeping)"))
    }

    /// Sends `SIGSTOP`, and waits until it has reached every thread.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)?;
        wait_until("the process to stop", || self.all_threads_are("T (stopped)"))
    }

    fn all_threads_are(&self, state: &str) -> bool {
        let status = |task: DirEntry| std::fs::read_to_string(task.path().join("status"));
        std::fs::read_dir(format!("/proc/{}/task", self.id())).is_ok_and(|mut tasks| {
            tasks.all(|task| task.and_then(status).is_ok_and(|status| status.contains(state)))
        })
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid(), signal)?)
    }

    /// Its exit status, if it has exited.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Waits for it to exit by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_for("the process to exit", || self.status())
    }

    /// How many descriptors it has open.
    pub fn descriptors(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.id()))?.count())
    }

    /// Its resident memory in bytes, without the pages of its executable and libraries.
    pub fn memory(&self) -> Result<u64> {
        self.bytes_in("smaps_rollup", "Anonymous:")
    }

    /// The most memory that it has had resident, in bytes, with those pages.
    pub fn peak_memory(&self) -> Result<u64> {
        self.bytes_in("status", "VmHWM:")
    }

    fn bytes_in(&self, file: &str, key: &str) -> Result<u64> {
        let text = std::fs::read_to_string(format!("/proc/{}/{file}", self.id()))?;
        let line = text
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .with_context(|| format!("no {key}"))?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    /// The CPU time that its running threads have used.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for task in std::fs::read_dir(format!("/proc/{}/task", self.id()))? {
            let line = std::fs::read_to_string(task?.path().join("schedstat"))?;
            nanoseconds += line.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanoseconds))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("process {} logged:\n{}", self.id(), self.log());
        }
    }
}

/// Asks `probe` again and again until it has an answer. `what` names the wait if it never ends.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        if let Some(answer) = probe() {
            return Ok(answer);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    bail!("waited {TIMEOUT:?} for {what}")
}

/// As [`wait_for`], for a condition.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    wait_for(what, || condition().then_some(()))
}

/// Lets this process open as many descriptors as it may.
pub fn raise_descriptor_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// A script that stops at its first failure.
pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]);
    shell
}

/// Runs a program to its end, and returns its standard output if it succeeded.
pub fn output(command: &mut Command) -> Result<String> {
    let output =
        command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        bail!(
            "{command:?}: {}\n{stdout}{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
    }
    Ok(stdout)
}
