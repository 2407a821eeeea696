//! The released commit's programs beside this checkout's, as during an upgrade. It runs in
//! simulation, on a network of its own.

mod fleet;
mod link;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use test_support::namespace;
use test_support::process::output;

use crate::cargo::{self, Built};
use crate::packages;

/// Vestibule 0.1.0.
const COMMIT: &str = "01382d6";
/// Every simulated image has this PCR8, and every parent this PCR3.
const SIGNER: [u8; 48] = [0xab; 48];
const ROLE: [u8; 48] = [0xcd; 48];

/// One version's programs.
struct Version {
    name: &'static str,
    /// Its images' `sync.upgrades.version`.
    number: u32,
    built: Built,
}

pub(crate) fn run() -> Result<()> {
    packages::require(&[
        ("git", "git"),
        ("pebble", "pebble"),
        ("nginx", "nginx-light"),
        ("openssl", "openssl"),
        ("ip", "iproute2"),
    ])?;
    let source = check_out()?;
    // Cargo would take one version's crates for the other's in a shared folder.
    let built = Built::debug(&source, Some(&source.join("target")))?;
    let released = Version { name: "released", number: 1, built };
    let new = Version { name: "new", number: 2, built: Built::debug(cargo::workspace(), None)? };

    namespace::enter(&fleet::hosts())?;
    println!("Simulated: the released commit {COMMIT} beside this checkout");
    link::check(&released, &new)?;
    link::check(&new, &released)?;
    fleet::check(&released, &new)
}

/// Unpacks the commit under `target`, once, so that later runs build nothing.
fn check_out() -> Result<PathBuf> {
    let parent = cargo::workspace().join("target/released");
    let source = parent.join(COMMIT);
    if !source.exists() {
        fs::create_dir_all(&parent)?;
        let unpacked = tempfile::tempdir_in(&parent)?;
        let archive = tempfile::NamedTempFile::new()?;
        let mut git = Command::new("git");
        git.current_dir(cargo::workspace()).args(["archive", COMMIT, "--output"]);
        output(git.arg(archive.path())).with_context(|| {
            format!("cannot read commit {COMMIT}; in a shallow clone, run: git fetch --unshallow")
        })?;
        output(Command::new("tar").arg("-xmf").arg(archive.path()).arg("-C").arg(unpacked.path()))?;
        fs::rename(unpacked.keep(), &source)?;
    }
    Ok(source)
}

impl Version {
    /// One of its programs, in the simulation `dir`.
    fn command(&self, program: &str, subcommand: Option<&str>, dir: &Path) -> Result<Command> {
        let mut command = Command::new(self.built.path(program)?);
        command.args(subcommand).arg("--simulate").arg(dir);
        let pcrs = format!("3={},8={}", hex::encode(ROLE), hex::encode(SIGNER));
        command.env("VESTIBULE_SIMULATED_PCRS", pcrs);
        Ok(command)
    }

    /// An attested request by its client, to an enclave of the simulation `dir`.
    fn request(&self, dir: &Path, url: &str) -> Result<Command> {
        let mut command = Command::new(self.built.path("vestibule-attest")?);
        command.args(["request", url, "--fail", "--pcr", &format!("8={}", hex::encode(SIGNER))]);
        command.arg("--root").arg(dir.join("root.pem"));
        Ok(command)
    }
}
