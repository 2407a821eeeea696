//! Verifies and inspects attestation documents, and makes requests and tunnels over attested
//! connections.

mod args;
mod document;
mod failure;
mod input;
mod output;
mod report;
mod request;
mod tunnel;
mod verify;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use args::{Args, Command};
use failure::Failure;

use crate::json::Report;

/// Runs the program. The first argument is its name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Args { command, json } = Args::parse_from(args);
    let outcome = match command {
        Command::Verify(args) => verify::run(args, json),
        Command::Inspect { file } => inspect(&file, json),
        Command::Request(args) => request::run(args, json),
        Command::Tunnel(args) => tunnel::run(&args, json),
        Command::Completions { shell } => {
            // clap_complete panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "vestibule-attest", &mut script);
            output::bytes(&script)
        }
    };
    outcome.map_or_else(|failure| output::failure(&failure, json), |()| ExitCode::SUCCESS)
}

fn inspect(file: &Path, json: bool) -> Result<(), Failure> {
    let (_, document) = document::read(file)?;
    Report::Unverified(&document).print(json)
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::unusable)?;
    let outcome = runtime.block_on(work);
    // A name look-up that timed out may still be running.
    runtime.shutdown_background();
    outcome
}
