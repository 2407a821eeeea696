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

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    attest, bulk, combine, compare, cost, gate, http, self_test, startup, turns,
};

/// Measures how fast a service in an AWS Nitro Enclave is to reach.
/// Without a command, it runs `compare`, or `http` if it is given Baton's -u URL.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    compare: compare::Compare,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Start hello-world and the proxy, and compare the full, no-proxy and direct paths
    Compare(compare::Compare),
    /// Send requests to one URL: flat out, at a fixed rate, or at a sweep of rates
    Http(http::Http),
    /// Measure throughput each way, and the time of downloads, on each path
    Bulk(bulk::Bulk),
    /// Measure the time from launch to the first attested reply, by phase
    Startup(startup::Startup),
    /// Fail if a candidate is slower than a base, or the full path too far behind direct
    Gate(gate::Gate),
    /// Measure attestation documents a second: from the NSM, and over HTTPS plain and batched
    Attest(attest::Attest),
    /// Count what an enclave adds to the cost of TLS, with keyless TLS and with TLS in the enclave
    Cost(cost::Cost),
    /// Run a test image on this parent, check it, and write a file to attach to a report
    SelfTest(self_test::SelfTest),
    /// Put the JSON results of other commands on one HTML page
    Report(combine::Combine),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true, name = stack::CHILD_COMMAND)]
    Child(stack::ChildCommand),
    #[command(hide = true)]
    Turns(turns::Turns),
}

fn main() -> ExitCode {
    let cli = Cli::parse_from(with_implied_command(std::env::args_os().collect()));
    vestibule_transport::raise_descriptor_limit();
    let outcome = match cli.command.unwrap_or(Command::Compare(cli.compare)) {
        Command::Compare(command) => command.run(),
        Command::Http(command) => command.run(),
        Command::Bulk(command) => command.run(),
        Command::Startup(command) => command.run(),
        Command::Gate(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Attest(command) => command.run(),
        Command::Cost(command) => command.run(),
        Command::SelfTest(command) => command.run(),
        Command::Turns(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vestibule-loadgen", &mut script);
            console::result(String::from_utf8_lossy(&script))
        }
        Command::Child(command) => return command.run(),
    };
    outcome.map_or_else(console::exit_with, |()| ExitCode::SUCCESS)
}

/// Baton has no commands, so its command lines are given ours.
fn with_implied_command(mut args: Vec<OsString>) -> Vec<OsString> {
    let mut words = args.iter().skip(1).map(|arg| arg.as_encoded_bytes()).peekable();
    if words.peek().is_some_and(|first| first.starts_with(b"-"))
        && words.any(|word| word.starts_with(b"-u"))
    {
        args.insert(1, "http".into());
    }
    args
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_of_every_command_are_consistent() {
        Cli::command().debug_assert();
    }
}
