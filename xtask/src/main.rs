//! `cargo xtask`: the QEMU lab and the long runs.

mod cargo;
mod lab;
mod packages;
mod peers;

use std::process::ExitCode;

use clap::Parser;

/// The project's own chores.
#[derive(Debug, Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Runs the tests and the three paths on real VSOCK, in a QEMU guest
    Lab,
    /// Measures the proxy against direct TCP, a bare server and HAProxy, with wrk
    Peers(peers::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Lab => lab::run(),
        Task::Peers(options) => peers::run(&options),
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}
