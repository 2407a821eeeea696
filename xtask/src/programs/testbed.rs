//! A folder, and the processes that run in it.
//!
//! The measured program has one core, which it shares with the supervisor when it is inside.
//! Whatever it talks to has the other, and shares that with the proxy.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use tempfile::TempDir;
use test_support::client::get;
use test_support::namespace::command_beside;
use test_support::process::{Process, Signal, output, wait_for};
use vestibule_measure::rounds::Rounds;

use crate::cargo::Built;

pub(super) const OUTER_CORE: &str = "0";
pub(super) const PROGRAM_CORE: &str = "1";

/// The manifest of a program that only calls out.
pub(super) const EGRESS: &str = "egress: {allow: ['*.test', 'udp:speed.test']}";

pub(super) struct Testbed<'a> {
    built: &'a Built,
    dir: TempDir,
}

/// A process that is asked to stop when it is dropped, so that it takes its children along.
pub(super) struct Server(pub(super) Process);

/// A supervised program and its proxy.
pub(super) struct Stack {
    // The enclave stops first, while there is a proxy to tell.
    pub(super) enclave: Server,
    _proxy: Process,
}

impl<'a> Testbed<'a> {
    pub(super) fn new(built: &'a Built) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        // nginx's workers are not root.
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
        Ok(Self { built, dir })
    }

    /// One with a folder of its own.
    pub(super) fn another(&self) -> Result<Self> {
        Self::new(self.built)
    }

    pub(super) fn built(&self) -> &Built {
        self.built
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.file(name), contents)?)
    }

    pub(super) fn set_manifest(&self, blocks: &str) -> Result<()> {
        self.write("enclaver.yaml", format!("version: v1\nname: programs\n{blocks}\n"))
    }

    /// A program on `core`, with no variable but `PATH`.
    pub(super) fn command(&self, core: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command.args(["-c", core]).arg(program).current_dir(&self.dir);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    /// One of the project's programs, on the outer core.
    pub(super) fn ours(&self, name: &str) -> Result<Command> {
        Ok(self.command(OUTER_CORE, self.built.path(name)?))
    }

    /// The supervisor, which still needs `--` and a program.
    pub(super) fn supervisor(&self) -> Result<Command> {
        let mut command = self.command(PROGRAM_CORE, self.built.path("vestibule-init")?);
        command.args(["--simulate", ".", "--manifest", "enclaver.yaml", "--log-level", "warn"]);
        Ok(command)
    }

    /// Runs `words` under the supervisor, with none of the variables that it sets.
    pub(super) fn supervised(&self, words: &[&str]) -> Result<Command> {
        let mut command = self.supervisor()?;
        command.args(["--", "env", "-i", "PATH=/usr/sbin:/usr/bin"]).args(words);
        Ok(command)
    }

    pub(super) fn proxy(&self, options: &[&str]) -> Result<Process> {
        let mut command = self.ours("vestibule-proxy")?;
        command.args(["--simulate", ".", "--manifest", "enclaver.yaml", "--admin", "127.0.0.1:0"]);
        Process::start(command.args(options))
    }

    /// Starts `words` under the supervisor, and waits until the proxy finds it ready.
    pub(super) fn stack(&self, manifest: &str, words: &[&str]) -> Result<Stack> {
        self.set_manifest(manifest)?;
        let proxy = self.proxy(&[])?;
        let admin = proxy.tcp("admin")?;
        let is_ready = || get(admin, "/readyz").is_ok_and(|reply| reply.status == 200);
        let enclave = Server::start(&mut self.supervised(words)?, is_ready)?;
        Ok(Stack { enclave, _proxy: proxy })
    }

    /// An enclave in which clients are started by [`Stack::sides`], so that its start is not timed.
    pub(super) fn idle_stack(&self) -> Result<Stack> {
        self.stack(EGRESS, &["sleep", "600"])
    }
}

impl Stack {
    /// A client on the program's core, started in the same way natively and inside.
    pub(super) fn sides(&self, words: &[&str]) -> [Command; 2] {
        [std::process::id(), self.enclave.0.id()].map(|id| {
            let mut command = command_beside(id, "taskset");
            command.args(["-c", PROGRAM_CORE]).args(words).stdin(Stdio::null());
            command
        })
    }
}

/// Compares the seconds that were measured on the two [`Stack::sides`].
pub(super) fn compare_times(rounds: &Rounds<f64>) -> String {
    let [native, inside] = [0, 1].map(|side| rounds.median(side, |seconds| seconds * 1e3));
    let change = (rounds.ratio(1, 0, f64::clone) - 1.0) * 100.0;
    format!("{native:.2} → {inside:.2} ms ({change:+.0}%)")
}

impl Server {
    /// Waits until it is up. Fails with its log if it stops first.
    pub(super) fn start(command: &mut Command, mut is_up: impl FnMut() -> bool) -> Result<Self> {
        let mut server = Self(Process::spawn(command)?);
        let stopped = wait_for("a server to start", || match server.0.status() {
            None => is_up().then_some(None),
            status => Some(status),
        })?;
        let Some(status) = stopped else { return Ok(server) };
        anyhow::bail!("a server has {status}: {}", server.0.log())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.0.status().is_none() {
            let _ = self.0.signal(Signal::TERM).and_then(|()| self.0.wait());
        }
    }
}

/// Runs a line of words, none of which has a space in it.
pub(super) fn run_line(testbed: &Testbed<'_>, line: &str) -> Result<String> {
    output(testbed.command(OUTER_CORE, "env").args(line.split_whitespace()))
}
