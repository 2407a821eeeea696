//! Building the workspace's programs, and finding what was built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use test_support::process::output;

const PROGRAMS: [&str; 5] =
    ["--workspace", "--bins", "--exclude=signer", "--exclude=xtask", "--exclude=vestibule-tests"];

/// The executables of one build, by target name.
#[derive(Debug)]
pub(crate) struct Built(BTreeMap<String, PathBuf>);

impl Built {
    /// Builds every program. The tasks share this one command, because each other choice of packages
    /// would compile the dependencies again.
    pub(crate) fn release() -> Result<Self> {
        Self::run(build_command(workspace()).args(PROGRAMS).arg("--release"))
    }

    /// Builds every program and the transport's socket tests, lightly optimized. It takes half as long
    /// as a release build, and is for checks that measure nothing.
    pub(crate) fn quick() -> Result<Self> {
        Self::run(
            build_command(workspace()).args(PROGRAMS).args(["--profile=lab", "--test=sockets"]),
        )
    }

    /// Builds what runs in an aarch64 enclave, and the socket tests, all static.
    pub(crate) fn aarch64() -> Result<Self> {
        let mut cargo = build_command(workspace());
        cargo.args([
            "--profile=lab",
            "--target=aarch64-unknown-linux-gnu",
            "--bins",
            "--test=sockets",
        ]);
        let packages = ["init", "hello-world", "loadgen", "transport"];
        cargo.args(packages.map(|name| format!("--package=vestibule-{name}")));
        for (setting, value) in
            [("LINKER", "aarch64-linux-gnu-gcc"), ("RUSTFLAGS", "-C target-feature=+crt-static")]
        {
            cargo.env(format!("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_{setting}"), value);
        }
        Self::run(&mut cargo).context("it needs: rustup target add aarch64-unknown-linux-gnu")
    }

    /// Builds every program of the workspace in `source`, without optimization.
    pub(crate) fn debug(source: &Path, target_dir: Option<&Path>) -> Result<Self> {
        let mut cargo = build_command(source);
        Self::run(cargo.args(PROGRAMS).envs(target_dir.map(|dir| ("CARGO_TARGET_DIR", dir))))
    }

    fn run(cargo: &mut Command) -> Result<Self> {
        let messages = output(cargo)?;
        let executables = messages.lines().filter_map(|line| {
            let message: serde_json::Value = serde_json::from_str(line).ok()?;
            let name = message["target"]["name"].as_str()?;
            Some((name.to_owned(), message["executable"].as_str()?.into()))
        });
        Ok(Self(executables.collect()))
    }

    pub(crate) fn path(&self, name: &str) -> Result<&Path> {
        Ok(self.0.get(name).with_context(|| format!("cargo built no {name}"))?)
    }
}

fn build_command(source: &Path) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--locked", "--message-format=json-render-diagnostics"]);
    cargo.current_dir(source).stderr(Stdio::inherit());
    cargo
}

pub(crate) fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}
