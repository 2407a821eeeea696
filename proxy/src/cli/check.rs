//! `vestibule-proxy check`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use vestibule_manifest::{Destination, Manifest};

use crate::error::Error;

#[derive(Debug, Args)]
pub(super) struct Check {
    /// The manifest, or - for standard input
    file: PathBuf,
    /// Exit with 1 unless the rules permit this destination
    #[arg(long, value_name = "[udp:]HOST:PORT", value_parser = Destination::of_any_protocol)]
    egress: Vec<Destination>,
}

pub(super) fn run(check: &Check) -> Result<ExitCode, Error> {
    let manifest = Manifest::load(&check.file)?;
    let mut out = std::io::stdout().lock();
    if check.egress.is_empty() {
        let ports: Vec<_> = manifest.ingress().iter().map(|ingress| ingress.listen_port).collect();
        writeln!(out, "valid: {:?}, with ingress on {ports:?}", manifest.name())
            .map_err(Error::Output)?;
    }
    let mut status = ExitCode::SUCCESS;
    for destination in &check.egress {
        let decision = manifest.egress().decide(destination);
        writeln!(out, "{destination}: {decision}").map_err(Error::Output)?;
        if !decision.is_allowed() {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
