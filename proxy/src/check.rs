//! `vestibule-proxy check`.

use std::io::Write;
use std::process::ExitCode;

use vestibule_manifest::Manifest;

use crate::cli::Check;
use crate::error::Error;

pub(crate) fn run(check: &Check) -> Result<ExitCode, Error> {
    let manifest = Manifest::load(&check.file)?;
    let mut out = std::io::stdout().lock();
    if check.egress.is_empty() {
        let ports: Vec<_> = manifest.ingress().iter().map(|ingress| ingress.listen_port).collect();
        writeln!(out, "valid: {:?}, with ingress on {ports:?}", manifest.name())?;
    }
    let mut status = ExitCode::SUCCESS;
    for destination in &check.egress {
        let decision = manifest.egress().decide(destination);
        writeln!(out, "{destination}: {decision}")?;
        if !decision.is_allowed() {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
