//! The parent instance's proxy for AWS Nitro Enclaves.
//!
//! It carries TCP connections into an enclave as streams on a few long-lived links, or, with
//! `--forward`, as one raw connection each. It never looks inside them.
//!
//! This is the `vestibule-proxy` program as a library, so that other programs can start it.

mod admin;
mod check;
mod cli;
mod clients;
mod control;
mod counts;
mod discovery;
mod drain;
mod error;
mod handover;
mod keeper;
mod links;
mod listeners;
mod logging;
mod metrics;
mod server;
mod worker;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

/// Runs the proxy's command line. The first argument is the program's name.
///
/// ```no_run
/// let status = vestibule_proxy::main(["vestibule-proxy", "--cid", "16"].map(Into::into));
/// ```
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let cli = Cli::parse_from(args);
    let outcome = match cli.command {
        Some(Command::Check(check)) => check::run(&check),
        Some(Command::Drain(drain)) => drain::run(&drain).map(|()| ExitCode::SUCCESS),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vestibule-proxy", &mut script);
            std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        None => server::run(&cli.serve).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("vestibule-proxy: {error}");
        error.exit_code()
    })
}
