//! Booting a guest and reading its console.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Lab;

/// What a guest prints once its script has succeeded.
pub(super) const PASSED: &str = "vestibule-lab-passed";

/// The mark without which no test or lab mode opens `AF_VSOCK`: `vestibule_transport::lab::MARK`.
pub(super) const MARK: &str = "vestibule.lab";

const TIME_LIMIT: &str = "15m";

/// A QEMU command that boots the lab's kernel with `initramfs`.
pub(super) fn qemu(lab: &Lab, initramfs: &Path) -> Result<Command> {
    let mut qemu = x86_emulator("qemu-system-x86_64");
    qemu.arg("-kernel").arg(lab.kernel.image()?).arg("-initrd").arg(initramfs);
    qemu.args(["-append", &cmdline()]);
    Ok(qemu)
}

/// Runs a QEMU with no network card, under software emulation and a time limit.
pub(super) fn emulator(program: impl AsRef<OsStr>, processor: &str) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT]).arg(program);
    qemu.args(["-accel", "tcg", "-cpu", processor, "-nic", "none", "-no-reboot"]);
    qemu.args(["-display", "none", "-monitor", "none"]);
    qemu
}

pub(super) fn x86_emulator(program: impl AsRef<OsStr>) -> Command {
    // With `max` as the CPU, copies run several times more slowly.
    let mut qemu = emulator(program, "qemu64");
    qemu.args(["-serial", "stdio"]);
    qemu
}

pub(super) fn cmdline() -> String {
    format!("console=ttyS0 quiet panic=-1 {MARK}")
}

/// Shows the guest's console until it powers off, and fails unless its script succeeded.
pub(super) fn run(qemu: &mut Command) -> Result<()> {
    let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut passed = false;
    for line in BufReader::new(guest.stdout.take().context("no console")?).split(b'\n') {
        let line = line?;
        match String::from_utf8_lossy(&line).trim_end() {
            PASSED => passed = true,
            line => println!("{line}"),
        }
    }
    let status = guest.wait()?;
    ensure!(passed, "the guest's script did not pass (QEMU: {status})");
    Ok(())
}
