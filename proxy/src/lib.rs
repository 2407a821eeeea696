//! The parent instance's proxy for AWS Nitro Enclaves.
//!
//! It carries TCP connections into an enclave as streams on a few long-lived links, or, with
//! `--forward`, as one raw connection each. It makes the enclave's connections out, as far as its
//! rules permit. It looks inside none of them, unless the manifest has it end a port's TLS.
//!
//! This is the `vestibule-proxy` program as a library, so that other programs can start it.

mod admin;
mod admission;
mod check;
mod cli;
mod clients;
mod control;
mod counts;
mod decisions;
mod discovery;
mod egress;
mod errands;
mod error;
mod gateway;
mod handover;
mod keeper;
mod links;
mod listeners;
mod logging;
mod metrics;
mod outside;
mod program;
mod server;
mod vsock_proxy;
mod worker;
mod yaml;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

/// Runs the proxy's command line. The first argument is the program's name.
///
/// ```no_run
/// let status = vestibule_proxy::main(["vestibule-proxy", "--cid", "16"].map(Into::into));
/// ```
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let mut args: Vec<_> = args.into_iter().collect();
    // A link of this name stands in for AWS's program, in units and scripts that stay as they are.
    if args.first().is_some_and(|name| Path::new(name).ends_with(vsock_proxy::NAME)) {
        args.splice(..1, ["vestibule-proxy", vsock_proxy::NAME].map(Into::into));
    }
    let cli = Cli::parse_from(args);
    let outcome = match cli.command {
        Some(Command::Check(check)) => check::run(&check),
        Some(Command::Drain(drain)) => errands::drain(&drain).map(|()| ExitCode::SUCCESS),
        Some(Command::CreateKeys(create)) => {
            errands::create_keys(&create).map(|()| ExitCode::SUCCESS)
        }
        Some(Command::VsockProxy(args)) => args.translate().and_then(|serve| server::run(&serve)),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vestibule-proxy", &mut script);
            std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        None => server::run(&cli.serve),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("vestibule-proxy: {error}");
        error.exit_code()
    })
}
