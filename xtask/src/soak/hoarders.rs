//! HTTP/2 clients that ask for much and take none of it.

use std::process::Command;

use anyhow::{Result, ensure};
use test_support::process::output;

use super::{Programs, Stack, mebibytes};

pub(super) fn run(programs: &Programs<'_>) -> Result<()> {
    // A thousand fit in 512 MiB.
    for (memory, clients) in [(128, 1000), (256, 1000), (512, 1000), (512, 3000)] {
        let stack = Stack::start(programs, &[&format!("--memory={memory}")])?;
        let mut hoarders = Command::new(programs.built.path("hoarders")?);
        let report = output(hoarders.args([stack.address.to_string(), clients.to_string()]))?;
        let peak = stack.enclave.peak_memory()?;
        let shed = stack.metric(r#"enclave_connections_shed_total{cid="16"}"#)?;
        println!(
            "{clients} HTTP/2 clients in {memory} MiB: the enclave peaked at {:.0} MiB, and cut {shed}; {}",
            mebibytes(peak),
            report.trim_end()
        );
        ensure!(peak < memory << 20, "the enclave would have run out of memory");
    }
    Ok(())
}
