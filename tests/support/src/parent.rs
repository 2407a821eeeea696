//! What `vestibule-proxy run --simulated-parent` needs of a parent: an allocator, nitro-cli, an image.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::process::{Process, output};

/// Writes the files of `DIR/sys` that the allocator's work shows in.
pub fn allocate(dir: &Path, memory_mib: u64, cpus: &str) -> Result<()> {
    for (file, text) in [
        ("module/nitro_enclaves/parameters/ne_cpus", cpus),
        ("kernel/mm/hugepages/hugepages-2048kB/free_hugepages", &(memory_mib / 2).to_string()),
        ("kernel/mm/hugepages/hugepages-1048576kB/free_hugepages", "0"),
        ("devices/system/cpu/smt/active", "1"),
    ] {
        let path = dir.join("sys").join(file);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, format!("{text}\n"))?;
    }
    Ok(())
}

/// Has `builder` make `enclave.eif` in `dir`, with its `enclaver.yaml`. Nothing will boot it.
pub fn build_image(builder: &mut Command, dir: &Path) -> Result<()> {
    fs::create_dir_all(dir.join("rootfs"))?;
    fs::copy("/bin/busybox", dir.join("rootfs/busybox"))?;
    let line = "build --json --kernel enclaver.yaml --init rootfs/busybox --rootfs rootfs \
                --manifest enclaver.yaml --output enclave.eif -- /busybox";
    let measurements = output(builder.args(line.split(' ')).current_dir(dir))?;
    Ok(fs::write(dir.join("measurements.json"), measurements)?)
}

/// The proxy that `run` has started last, by its log.
pub fn proxy_of(run: &Process) -> Result<Pid> {
    let log = run.log();
    let (_, after) = log.rsplit_once("started the proxy").context("no proxy has started")?;
    let mut numbers = after.split(|c: char| !c.is_ascii_digit());
    numbers.find_map(|digits| Pid::from_raw(digits.parse().ok()?)).context("no id is logged")
}

/// A stand-in for nitro-cli. Dropping it kills its enclave.
#[derive(Debug)]
pub struct NitroCli(PathBuf);

impl NitroCli {
    /// It keeps its state in `dir`, beside the image. Each enclave is `enclave`, with `--cid=N` first.
    pub fn new(dir: &Path, enclave: &Command) -> Result<Self> {
        symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/src/nitro-cli.sh"), dir.join("nitro-cli"))?;
        let args = Vec::from_iter(enclave.get_args().map(|arg| format!("{arg:?}"))).join(" ");
        let script = format!("cd {dir:?}\nexec {:?} --cid=\"$1\" {args}\n", enclave.get_program());
        fs::write(dir.join("enclave"), script)?;
        Ok(Self(dir.to_owned()))
    }

    /// For `--nitro-cli`.
    pub fn path(&self) -> PathBuf {
        self.0.join("nitro-cli")
    }

    /// The arguments of each call of `command` so far.
    pub fn calls(&self, command: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.0.join("calls")).unwrap_or_default();
        calls.lines().filter_map(|line| Some(line.strip_prefix(command)?.trim().into())).collect()
    }

    /// The enclave's process, if it runs.
    pub fn enclave(&self) -> Option<Pid> {
        let id = fs::read_to_string(self.0.join("pid")).ok()?.trim().parse().ok()?;
        // A zombie has no folder.
        let folder = fs::read_link(format!("/proc/{id}/cwd")).ok()?;
        Pid::from_raw(id).filter(|_| folder == self.0)
    }
}

impl Drop for NitroCli {
    fn drop(&mut self) {
        let _ = self.enclave().map(|enclave| kill_process(enclave, Signal::KILL));
    }
}
