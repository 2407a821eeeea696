//! The arguments of `run`, and the roles of the processes that it starts.

use std::env;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::{ArgGroup, Args};
use tokio::process::Command;
use vestibule_transport::SIMULATED_CID;

use crate::error::Error;
use crate::options::Options;

const ROLE_VARIABLE: &str = "VESTIBULE_RUN_ROLE";
const SANDBOX_VARIABLES: [&str; 2] = ["PATH", "TMPDIR"];

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").args(["image", "command"]).required(true))]
#[command(mut_arg("forward", |arg| arg.hide(true).conflicts_with("subject")))]
#[command(mut_arg("manifest", |arg| arg.help("The manifest [default: the image's]")))]
#[command(mut_arg("cid", |arg| arg.help("The enclave's CID [default: 16]")))]
#[command(mut_arg("enclave_name", |arg| arg.help("The enclave's name in nitro-cli")))]
#[command(mut_arg("simulate", |arg| arg.help("Run in namespaces, with sockets and a simulated NSM in DIR")))]
#[command(mut_arg("exit_with_program", |arg| arg.help("When the enclave ends, exit with its status, and do not restart it; a simulation always does")))]
pub(in crate::cli) struct Run {
    /// The enclave image (EIF)
    image: Option<PathBuf>,
    /// With --simulate: a program of this machine and its arguments, in place of an image
    #[arg(last = true, value_name = "COMMAND", requires = "simulate")]
    command: Vec<OsString>,
    /// The enclave's memory [default: all that the allocator has free]
    #[arg(long, value_name = "MIB", conflicts_with = "simulate")]
    pub(super) memory: Option<u64>,
    /// The enclave's CPUs [default: all that the allocator has free]
    #[arg(long, value_name = "N", conflicts_with = "simulate")]
    pub(super) cpu_count: Option<usize>,
    /// Run COMMAND under vestibule-init [default: the one beside this program]
    #[arg(long, value_name = "FILE", requires = "manifest", conflicts_with = "image")]
    pub(super) supervise: Option<Option<PathBuf>>,
    /// Set a variable for COMMAND, which gets no other of yours but PATH; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", conflicts_with = "image", value_parser = variable)]
    pub(super) env: Vec<(String, String)>,
    /// For tests: launch with nitro-cli, but take the sockets and `sys/` from DIR
    #[arg(long, value_name = "DIR", conflicts_with = "simulate", hide = true)]
    pub(super) simulated_parent: Option<PathBuf>,
    #[command(flatten)]
    pub(super) options: Options,
}

pub(super) enum Subject<'a> {
    Image(&'a Path),
    Command(&'a [OsString]),
}

impl Run {
    /// Refuses what the flags' own rules cannot.
    pub(super) fn check(&self) -> Result<(), Error> {
        let Options { cid, enclave_name, .. } = &self.options;
        let problem = match self.simulation() {
            _ if cid.len() > 1 || enclave_name.len() > 1 => "give one --cid and one --enclave-name",
            Some(_) if self.cid() != SIMULATED_CID => {
                "a simulated enclave has CID 16; give a second one another --simulate folder"
            }
            _ => return Ok(()),
        };
        Err(Error::Launch(problem.to_owned()))
    }

    pub(super) fn subject(&self) -> Subject<'_> {
        self.image.as_deref().map_or(Subject::Command(&self.command), Subject::Image)
    }

    pub(super) fn simulation(&self) -> Option<&Path> {
        self.options.simulate.as_deref()
    }

    /// The folder that stands in for VSOCK, if any does.
    pub(super) fn sockets(&self) -> Option<PathBuf> {
        self.options.simulate.clone().or(self.simulated_parent.clone())
    }

    /// It is fixed, so that the proxy can start first and outlive an enclave.
    pub(super) fn cid(&self) -> u32 {
        self.options.cid.first().copied().unwrap_or(SIMULATED_CID)
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

/// What a child of `run` is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Proxy,
    Sandbox,
}

impl Role {
    /// This process's role, if it has one. It then leaves the terminal's session, so that Ctrl-C
    /// reaches only `run`, and no write to the terminal can stop it.
    pub(super) fn take() -> Option<Self> {
        let name = env::var(ROLE_VARIABLE).ok()?;
        let _ = rustix::process::setsid();
        [Self::Proxy, Self::Sandbox].into_iter().find(|role| format!("{role:?}") == name)
    }

    pub(super) fn command(self) -> io::Result<Command> {
        // Asked for once: after an upgrade has replaced the file, the kernel no longer names it.
        static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::current_exe().ok());
        let mut command = Command::new(PROGRAM.as_ref().ok_or(io::ErrorKind::NotFound)?);
        if let Self::Sandbox = self {
            // It is the simulation's process 1, whose variables the program can read.
            command
                .env_clear()
                .envs(SANDBOX_VARIABLES.iter().filter_map(|it| Some((it, env::var_os(it)?))));
        }
        command.args(env::args_os().skip(1)).env(ROLE_VARIABLE, format!("{self:?}"));
        command.env_remove("NOTIFY_SOCKET");
        Ok(command)
    }
}
