//! The two programs that Debian lacks. Each is built once, into the cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache::cache;

const VSOCK_DAEMON_VERSION: &str = "0.3.0";
const QEMU_PACKAGES: &str = "build-essential pkg-config ninja-build python3-venv libcbor-dev \
                             libfdt-dev libglib2.0-dev libgnutls28-dev zlib1g-dev";

/// Carries VSOCK between guests, with no help from the host's kernel.
pub(super) fn vsock_daemon() -> Result<PathBuf> {
    let root = cache()?.join(format!("vhost-device-vsock-{VSOCK_DAEMON_VERSION}"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--locked", "vhost-device-vsock", "--version", VSOCK_DAEMON_VERSION]);
    build_once(root.join("bin/vhost-device-vsock"), cargo.arg("--root").arg(root))
}

/// A QEMU with the `nitro-enclave` machine.
pub(super) fn nitro_qemu() -> Result<PathBuf> {
    let qemu = cache()?.join("qemu-nitro-enclave");
    let mut script = Command::new("sh");
    script.args(["-c", include_str!("build-qemu.sh"), "build-qemu.sh"]).arg(&qemu);
    build_once(qemu, &mut script)
        .with_context(|| format!("QEMU needs: apt-get install {QEMU_PACKAGES}"))
}

fn build_once(program: PathBuf, build: &mut Command) -> Result<PathBuf> {
    if !program.exists() {
        eprintln!("building {}, which takes some minutes", program.display());
        let status = build.stdout(std::io::stderr()).status()?;
        ensure!(status.success(), "cannot build {}: {status}", program.display());
    }
    Ok(program)
}
