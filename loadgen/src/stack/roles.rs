//! What this program does when it is started as its own child.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fmt, io, iter, thread};

use clap::{Args, ValueEnum};
use rustix::process::{self as unix, Pid, Signal, WaitOptions};
use tempfile::TempDir;

use super::{HardwareCounters, Usage, bare};
use crate::console;
use crate::error::{Context, Error};

pub(crate) const CHILD_COMMAND: &str = "child";

/// A Unix socket's path has at most 107 bytes. This leaves room for our folder and its sockets.
const MAX_TEMP_DIR_LEN: usize = 64;

/// How long a user's command has between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
pub(crate) struct ChildCommand {
    role: Role,
    #[arg(long)]
    hardware_counters: bool,
    #[arg(last = true)]
    args: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Role {
    HelloWorld,
    #[value(name = "vestibule-proxy")]
    Proxy,
    /// hello-world's app without the runtime.
    #[value(name = "bare-server")]
    Bare,
    /// Makes the temporary folder, and removes it when the parent is gone.
    TempFolder,
    /// Runs a user's shell command, and ends all that it started when the parent is gone.
    Shell,
    /// Becomes another program, which gets `SIGTERM` when the parent is gone.
    Exec,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl ChildCommand {
    pub(crate) fn run(self) -> ExitCode {
        let program = match self.role {
            Role::HelloWorld => vestibule_hello_world::main,
            Role::Proxy => vestibule_proxy::main,
            Role::Bare => bare::main,
            Role::TempFolder => {
                return own_folder().map_or_else(console::exit_with, |()| ExitCode::SUCCESS);
            }
            Role::Exec => return exec(&self.args).unwrap_or_else(console::exit_with),
            Role::Shell => return run_shell(&self.args).unwrap_or_else(console::exit_with),
        };
        let counters = self.hardware_counters.then(HardwareCounters::start).and_then(Result::ok);
        thread::spawn(|| {
            report_until_orphaned(counters);
            process::exit(0)
        });
        program(iter::once(OsString::from(self.role.to_string())).chain(self.args))
    }
}

/// `program` gets `SIGTERM` when the thread that spawns it ends, however that does.
pub(crate) fn terminated_with_us(program: &Path) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args([CHILD_COMMAND, &Role::Exec.to_string(), "--"]).arg(program);
    Ok(command)
}

fn exec(line: &[OsString]) -> Result<ExitCode, Error> {
    let (program, args) = line.split_first().ok_or("none is named").cannot("start a program")?;
    unix::set_parent_process_death_signal(Some(Signal::TERM)).cannot("follow the parent")?;
    Err(Command::new(program).args(args).exec()).cannot(format_args!("start {}", program.display()))
}

fn own_folder() -> Result<(), Error> {
    let folder = temporary_folder()?;
    console::result(format_args!("folder {}\nready", folder.path().display()))?;
    wait_until_orphaned();
    folder.close().cannot("remove the temporary folder")
}

/// Ends when the command's whole process group has, and fails if its shell did.
fn run_shell(script: &[OsString]) -> Result<ExitCode, Error> {
    let folder = temporary_folder()?;
    // What the shell leaves running becomes our child, so that it can be waited for.
    unix::set_child_subreaper(Some(unix::getpid())).cannot("adopt the command's processes")?;
    let mut shell = Command::new("sh")
        .arg("-c")
        .args(script)
        .env("SCRATCH", folder.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .cannot("start sh")?;
    let group = Pid::from_child(&shell);
    thread::spawn(move || {
        wait_until_orphaned();
        let _ = unix::kill_process_group(group, Signal::TERM);
        thread::sleep(GRACE);
        let _ = unix::kill_process_group(group, Signal::KILL);
    });
    console::result("ready")?;
    let status = shell.wait().cannot("wait for the command")?;
    while unix::waitpgid(group, WaitOptions::empty()).is_ok() {}
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Makes a folder in `TMPDIR`, if sockets fit under that and its name fits on a line.
fn temporary_folder() -> Result<TempDir, Error> {
    let fits = |name: &str| name.len() <= MAX_TEMP_DIR_LEN && !name.contains('\n');
    let parent = (std::path::absolute(env::temp_dir()).ok())
        .filter(|path| path.to_str().is_some_and(fits))
        .unwrap_or_else(|| "/tmp".into());
    (tempfile::Builder::new().prefix("vestibule-").tempdir_in(&parent))
        .cannot(format_args!("make a folder in {}", parent.display()))
}

/// Answers each line of standard input with this process's usage.
fn report_until_orphaned(mut counters: Option<HardwareCounters>) {
    for _ in io::stdin().lines().map_while(Result::ok) {
        let usage = Usage::of_this_process(counters.as_mut()).ok();
        let _ = console::result(format_args!("usage {}", serde_json::json!(usage)));
    }
}

fn wait_until_orphaned() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
}
