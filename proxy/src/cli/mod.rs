//! The command line, with a file for each subcommand. Without one, the proxy serves.

mod check;
mod create_keys;
mod drain;
mod request;
mod run;
mod vsock_proxy;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::check::Check;
use self::request::Target;
use self::run::Run;
use self::vsock_proxy::VsockProxy;
use crate::error::Error;
use crate::options::Options;
use crate::server;

/// Carries TCP connections into and out of an AWS Nitro Enclave.
#[derive(Debug, Parser)]
#[command(name = "vestibule-proxy", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Runs an image behind a proxy, on Nitro or in simulation, or simulates a command
    Run(Box<Run>),
    /// Says whether a manifest is valid, and what its egress rules permit. Uses no network
    Check(Check),
    /// Asks an enclave to finish its open connections and stop, and waits until it has
    Drain(Target),
    /// Lets an enclave create its fleet's keys if no peer has them, and waits until it has keys
    CreateKeys(Target),
    /// Takes the arguments and the allowlist of AWS's vsock-proxy
    VsockProxy(VsockProxy),
    /// Prints completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// The options of a proxy that serves, from its flags alone.
pub(crate) fn options(flags: Vec<OsString>) -> Result<Options, clap::Error> {
    Ok(Cli::try_parse_from(["vestibule-proxy".into()].into_iter().chain(flags))?.options)
}

pub(crate) fn run(mut args: Vec<OsString>) -> Result<ExitCode, Error> {
    // A symlink of this name stands in for AWS's program in existing units and scripts.
    if args.first().is_some_and(|name| Path::new(name).ends_with(vsock_proxy::NAME)) {
        args.splice(..1, ["vestibule-proxy", vsock_proxy::NAME].map(Into::into));
    }
    let cli = Cli::parse_from(args);
    match cli.command {
        None => return server::run(&cli.options),
        Some(Command::VsockProxy(args)) => return server::run(&args.translate()?),
        Some(Command::Run(args)) => return run::run(&args),
        Some(Command::Check(args)) => return check::run(&args),
        Some(Command::Drain(target)) => drain::run(&target)?,
        Some(Command::CreateKeys(target)) => create_keys::run(&target)?,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vestibule-proxy", &mut script);
            io::stdout().write_all(&script).map_err(Error::Output)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
