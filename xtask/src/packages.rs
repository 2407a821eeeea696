//! Finding the outside programs that a task needs.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

/// Checks for each `(program, Debian package)`, and names all the packages that are missing.
pub(crate) fn require(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| find(program).is_err());
    let missing: Vec<&str> = missing.map(|&(_, package)| package).collect();
    ensure!(missing.is_empty(), "packages are missing; run: apt-get install {}", missing.join(" "));
    Ok(())
}

/// Looks on `PATH`, and where Debian keeps servers.
pub(crate) fn find(program: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    let found = folders.map(|folder| folder.join(program)).find(|file| file.is_file());
    found.with_context(|| format!("{program} is not installed"))
}
