//! The guests' kernel: Debian's, unpacked into a cache and never installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use test_support::process::output;

use crate::cache::cache;

/// Debian 12's own 6.1 lacks the NSM driver.
const META_PACKAGE: &str = "linux-image-6.12-cloud-amd64";

#[derive(Debug)]
pub(super) struct Kernel {
    root: PathBuf,
}

impl Kernel {
    /// `package` is a kernel's own, such as `linux-image-6.12.100+deb12-cloud-amd64`.
    pub(super) fn fetch(package: Option<&str>) -> Result<Self> {
        let name = package.unwrap_or(META_PACKAGE);
        let root = cache()?.join(name);
        if !root.exists() {
            let package = package.map_or_else(newest, |given| Ok(given.to_owned()));
            let fetched = package.and_then(|package| download(&package, &root));
            fetched.with_context(|| format!("cannot fetch {name} (has `apt-get update` run?)"))?;
        }
        Ok(Self { root })
    }

    pub(super) fn image(&self) -> Result<PathBuf> {
        self.file("vmlinuz-*")
    }

    /// A module, uncompressed.
    pub(super) fn module(&self, name: &str) -> Result<Vec<u8>> {
        let unpacked =
            Command::new("xz").arg("-dc").arg(self.file(&format!("{name}.ko.xz"))?).output()?;
        anyhow::ensure!(unpacked.status.success(), "cannot unpack the module {name}");
        Ok(unpacked.stdout)
    }

    fn file(&self, pattern: &str) -> Result<PathBuf> {
        let found = output(Command::new("find").arg(&self.root).args(["-name", pattern]))?;
        let first = found.lines().next().map(PathBuf::from);
        first.with_context(|| format!("the kernel package has no {pattern}"))
    }
}

fn newest() -> Result<String> {
    let depends =
        output(Command::new("apt-cache").args(["depends", META_PACKAGE]).env("LC_ALL", "C"))?;
    let package = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
    Ok(package.context("apt does not know it")?.to_owned())
}

fn download(package: &str, into: &Path) -> Result<()> {
    eprintln!("downloading {package}");
    let scratch = tempfile::tempdir_in(cache()?)?;
    output(Command::new("apt-get").args(["download", package]).current_dir(&scratch))?;
    let archive = std::fs::read_dir(&scratch)?.next().context("apt downloaded nothing")??.path();
    let unpacked = scratch.path().join("unpacked");
    output(Command::new("dpkg-deb").arg("-x").arg(archive).arg(&unpacked))?;
    Ok(std::fs::rename(unpacked, into)?)
}
