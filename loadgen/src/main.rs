//! Measures how fast a service in an AWS Nitro Enclave is to reach.
//!
//! A command sets up a [`client`], has [`load`] drive many of it, and hands the tally to
//! [`report`]. [`stack`] starts the proxy and hello-world for commands that bring their own server.

mod client;
mod commands;
mod console;
mod error;
mod load;
mod report;
mod stack;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{attest::Attest, compare::Compare, http::Http};

/// Measures how fast a service in an AWS Nitro Enclave is to reach.
/// Without a command, it runs `compare`.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    compare: Compare,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Start hello-world and the proxy, and compare the full, no-proxy and direct paths
    Compare(Compare),
    /// Send GET requests to one URL
    Http(Http),
    /// Measure attestation documents a second: from the NSM, and over HTTPS plain and batched
    Attest(Attest),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true, name = stack::CHILD_COMMAND)]
    Child(stack::ChildCommand),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    vestibule_transport::raise_descriptor_limit();
    let outcome = match cli.command.unwrap_or(Command::Compare(cli.compare)) {
        Command::Compare(command) => command.run(),
        Command::Http(command) => command.run(),
        Command::Attest(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vestibule-loadgen", &mut script);
            console::result(String::from_utf8_lossy(&script))
        }
        Command::Child(command) => return command.run(),
    };
    outcome.map_or_else(error::Error::report, |()| ExitCode::SUCCESS)
}
