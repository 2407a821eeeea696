//! Debian's own programs under the supervisor: first that they work, and then at what cost.
//!
//! The task has a network namespace of its own, where it also runs the outside servers.

mod checks;
mod downloads;
mod gateway;
mod images;
mod iperf;
mod nginx;
mod postgres;
mod telnet;
mod testbed;
mod web;

use anyhow::Result;
use clap::ValueEnum;
use test_support::namespace;
use test_support::process::raise_descriptor_limit;

use self::testbed::Testbed;
use crate::cargo::Built;
use crate::packages;

/// Only the parent's side knows these names.
const HOSTS: &str = "192.0.2.10 files.test\n192.0.2.11 db.test\n192.0.2.12 shell.test speed.test";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Which parts to run [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// nginx, curl, telnet and psql work from inside
    Checks,
    /// One gateway gives three enclaves different access
    Gateway,
    /// nginx, gunicorn, Node, Go, Java and redis answer from images as they do natively (as root)
    Images,
    /// iperf3's loss over UDP
    Udp,
    /// iperf3's rate, at stepped offered rates and flat out
    Iperf,
    /// nginx's requests a second
    NginxRate,
    /// nginx's latency at stepped rates
    NginxLatency,
    /// curl's time, by size
    Downloads,
    /// The time of a scripted telnet session
    Telnet,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    packages::require(&[
        ("nginx", "nginx-light"),
        ("curl", "curl"),
        ("inetutils-telnet", "inetutils-telnet"),
        ("psql", "postgresql-client"),
        ("pg_ctlcluster", "postgresql"),
        ("iperf3", "iperf3"),
        ("wrk", "wrk"),
        ("openssl", "openssl"),
        ("tc", "iproute2"),
    ])?;
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    if parts.contains(&Part::Images) {
        images::prepare()?;
    }
    let built = Built::release()?;
    raise_descriptor_limit()?;
    namespace::enter(HOSTS)?;
    println!("Simulated VSOCK, release builds");
    for part in parts {
        println!();
        let run = match part {
            Part::Checks => checks::run,
            Part::Gateway => gateway::run,
            Part::Images => images::run,
            Part::Udp => iperf::measure_udp,
            Part::Iperf => iperf::measure,
            Part::NginxRate => web::measure_rate,
            Part::NginxLatency => web::measure_latency,
            Part::Downloads => downloads::measure,
            Part::Telnet => telnet::measure,
        };
        run(&Testbed::new(&built)?)?;
    }
    Ok(())
}
