//! An image from our builder, and a QEMU with an NSM to boot it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use test_support::process::output;

use super::initramfs::Initramfs;
use super::pair::{Pair, Side, VSOCK_MODULES};
use super::{Lab, aws, guest, tools};
use crate::eif::make_signer;

/// The enclave's own clock starts here, so only the NSM can tell it the time.
const WRONG_TIME: &str = "base=2020-01-01";

/// Where an image has its manifest.
pub(super) const MANIFEST: &str = "/etc/enclaver/enclaver.yaml";

pub(super) struct Image {
    dir: TempDir,
    /// As `vestibule-image measure` prints them.
    pub(super) measurements: Value,
}

impl Image {
    /// Builds and signs an image of `files`. `arguments` end in `--` and the command.
    pub(super) fn build(
        lab: &Lab,
        files: &Initramfs,
        manifest: &str,
        arguments: &[&str],
    ) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let builder = lab.built.path("vestibule-image")?;
        let mut build = Command::new(builder);
        build.current_dir(&dir).args(["build", "--output", "image.eif"]);
        if let Some(aws) = &lab.aws {
            build.arg("--nitro-cli").arg(&aws.blobs);
        } else {
            build.args(["--cmdline", &cmdline()?]).arg("--kernel").arg(lab.kernel.image()?);
            build.arg("--init").arg(lab.built.path("vestibule-init")?);
            for module in ["virtio_mmio", "nsm", "tun"].iter().chain(&VSOCK_MODULES) {
                let file = format!("{module}.ko");
                std::fs::write(dir.path().join(&file), lab.kernel.module(module)?)?;
                build.args(["--module", &file]);
            }
        }
        let [key, certificate] = make_signer(dir.path(), "secp384r1")?;
        build.args(["--private-key", &key, "--signing-certificate", &certificate]);
        std::fs::write(dir.path().join("enclaver.yaml"), manifest)?;
        build.args(["--manifest", "enclaver.yaml"]);
        output(build.arg("--rootfs").arg(files.root()).args(arguments))?;

        let measure = ["measure", "--json", "image.eif"];
        let measured = output(Command::new(builder).current_dir(&dir).args(measure))?;
        let measurements = serde_json::from_str::<Value>(&measured)?["Measurements"].take();
        Ok(Self { dir, measurements })
    }

    pub(super) fn file(&self) -> PathBuf {
        self.dir.path().join("image.eif")
    }

    pub(super) fn policy(&self) -> PathBuf {
        self.dir.path().join("image.policy.yaml")
    }

    /// What `vestibule-image policy` pins for these settings.
    pub(super) fn pcr16(&self, lab: &Lab, settings: &str) -> Result<String> {
        std::fs::write(self.dir.path().join("lab.env"), settings)?;
        let mut policy = Command::new(lab.built.path("vestibule-image")?);
        policy.args(["policy", "--json", "image.eif", "--settings", "lab.env"]);
        let printed: Value = serde_json::from_str(&output(policy.current_dir(&self.dir))?)?;
        Ok(printed["Measurements"]["PCR16"].as_str().context("no PCR16")?.to_owned())
    }

    /// Boots it beside a parent that answers the heartbeat, as nitro-cli would, and runs `script`.
    pub(super) fn boot(&self, lab: &Lab, parent: Initramfs, script: &str) -> Result<Pair> {
        parent.add_installed(&["socat"])?;
        let script = format!("{}\n{script}", include_str!("heartbeat.sh"));
        let mut pair = Pair::new()?;
        pair.boot_script(Side::Parent, lab, parent, &script)?;
        let mut qemu = match lab.aws {
            Some(_) => aws::qemu(self.dir.path(), &self.measurements)?,
            None => self.qemu()?,
        };
        // The NSM driver queues a request and the room for its reply in two steps, and QEMU breaks
        // the device if it looks in between. This way it looks only while the guest waits for it.
        qemu.args(["-global", "virtio-mmio.ioeventfd=off", "-rtc", WRONG_TIME]);
        pair.boot(Side::Enclave, &mut qemu)?;
        pair.wait_for(Side::Parent, "the heartbeat came")?;
        Ok(pair)
    }

    fn qemu(&self) -> Result<Command> {
        let mut qemu = guest::x86_emulator(tools::nsm_qemu("x86_64")?);
        // Without ACPI, Debian's kernel finds no virtio device.
        qemu.args(["-M", "nitro-enclave,vsock=vsock,id=lab,acpi=on", "-m", "1G"]);
        qemu.args(["-L", "/usr/share/qemu", "-L", "/usr/share/seabios"]);
        qemu.arg("-kernel").arg(self.file());
        Ok(qemu)
    }
}

/// Unless it is told the clock's rate, the kernel hangs at random while it measures it. Unless
/// it is told to trust that clock, it counts time in ticks of 4 ms.
fn cmdline() -> Result<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo")?;
    let rate = info.lines().find_map(|line| line.strip_prefix("cpu MHz")?.split_once(':'));
    let megahertz: f64 = rate.context("/proc/cpuinfo has no clock rate")?.1.trim().parse()?;
    let kilohertz = megahertz * 1000.0;
    Ok(format!("{} reboot=t tsc=reliable tsc_early_khz={kilohertz:.0}", guest::cmdline()))
}
