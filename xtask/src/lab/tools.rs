//! The programs that Debian lacks, or would not install here. Each is put into the cache once.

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

/// A QEMU for `x86_64` or `aarch64` that has an NSM.
pub(super) fn nsm_qemu(arch: &str) -> Result<PathBuf> {
    let qemu = cache()?.join(format!("qemu-nsm-{arch}"));
    let mut script = script(include_str!("build-qemu.sh"));
    build_once(qemu.clone(), script.arg(qemu).arg(arch))
        .with_context(|| format!("QEMU needs: apt-get install {QEMU_PACKAGES}"))
}

pub(super) fn arm_busybox() -> Result<PathBuf> {
    let busybox = cache()?.join("busybox-aarch64");
    build_once(busybox.clone(), script(include_str!("fetch-busybox.sh")).arg(busybox))
}

/// Runs `body` in a scratch folder beside its first argument, and with `private_apt`.
fn script(body: &str) -> Command {
    let mut script = Command::new("sh");
    script.arg("-c").arg([include_str!("private-apt.sh"), body].concat()).arg("lab");
    script
}

fn build_once(program: PathBuf, build: &mut Command) -> Result<PathBuf> {
    if !program.exists() {
        eprintln!("building {}, which takes some minutes", program.display());
        let status = build.stdout(std::io::stderr()).status()?;
        ensure!(status.success(), "cannot build {}: {status}", program.display());
    }
    Ok(program)
}
