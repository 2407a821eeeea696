//! `cargo xtask`: the QEMU lab and the long runs.

mod cache;
mod cargo;
mod eif;
mod fleet;
mod imports;
mod instructions;
mod kubernetes;
mod lab;
mod packages;
mod peers;
mod programs;
mod released;
mod soak;
mod stored;

use std::process::ExitCode;

use clap::Parser;

/// The project's development tasks.
#[derive(Debug, Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Runs the programs on real VSOCK, in QEMU guests
    Lab(lab::Options),
    /// Checks our images and PCRs against AWS's library
    Eif,
    /// Checks deploy/kubernetes against a real control plane, and its launch script in simulation
    Kubernetes(kubernetes::Options),
    /// Measures the proxy beside direct TCP, socat, HAProxy and nginx
    Peers(peers::Options),
    /// Runs nginx, curl, telnet, psql and iperf3 under the supervisor, and beside native runs
    Programs(programs::Options),
    /// Counts the instructions of the link, the relay and verification, and fails if they have grown
    Instructions(instructions::Options),
    /// Holds idle connections, kills either side under traffic, and sends thousands of bad clients
    Soak(soak::Options),
    /// Restarts three enclaves in turn under load, with key sync, ACME and peers that must get nothing
    Fleet,
    /// Checks that no two modules of a crate import each other
    Imports,
    /// Opens the files that users stored with earlier releases
    Stored(stored::Options),
    /// Runs the released commit's proxy and enclave with this checkout's, and upgrades its fleet
    Released,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Lab(options) => lab::run(&options),
        Task::Eif => eif::run(),
        Task::Fleet => fleet::run(),
        Task::Released => released::run(),
        Task::Programs(options) => programs::run(&options),
        Task::Kubernetes(options) => kubernetes::run(&options),
        Task::Instructions(options) => instructions::run(&options),
        Task::Imports => imports::run(),
        Task::Soak(options) => soak::run(&options),
        Task::Stored(options) => stored::run(&options),
        Task::Peers(options) => peers::run(&options),
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}
