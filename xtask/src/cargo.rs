//! Building the workspace's programs, and finding what was built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use xtask::process::output;

/// The executables of one release build, by target name.
#[derive(Debug)]
pub(crate) struct Built(BTreeMap<String, PathBuf>);

impl Built {
    /// Builds every program and the transport's socket tests. All tasks share this one command,
    /// because each other choice of packages would compile the dependencies again.
    pub(crate) fn release() -> Result<Self> {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.args([
            "build",
            "--release",
            "--locked",
            "--workspace",
            "--bins",
            "--test",
            "sockets",
        ]);
        cargo.args(["--exclude", "xtask", "--exclude", "vestibule-tests"]);
        cargo.arg("--message-format=json-render-diagnostics");
        let messages = output(cargo.current_dir(workspace()).stderr(Stdio::inherit()))?;
        let executables = messages.lines().filter_map(|line| {
            let message: serde_json::Value = serde_json::from_str(line).ok()?;
            Some((
                message["target"]["name"].as_str()?.to_owned(),
                message["executable"].as_str()?.into(),
            ))
        });
        Ok(Self(executables.collect()))
    }

    pub(crate) fn path(&self, name: &str) -> Result<&Path> {
        Ok(self.0.get(name).with_context(|| format!("cargo built no {name}"))?)
    }
}

pub(crate) fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}
