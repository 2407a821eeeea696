//! A guest's whole file system: busybox, some modules, some programs and one script.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use test_support::process::output;

use super::Lab;
use super::guest::PASSED;
use crate::packages;

#[derive(Debug)]
pub(super) struct Initramfs {
    dir: TempDir,
    modules: Vec<String>,
}

impl Initramfs {
    pub(super) fn new() -> Result<Self> {
        let initramfs = Self::empty()?;
        initramfs.add_installed(&["busybox"])?;
        Ok(initramfs)
    }

    /// The files of an enclave image: these programs, for its processor.
    pub(super) fn of_enclave(lab: &Lab, names: &[&str]) -> Result<Self> {
        let files = Self::empty()?;
        names.iter().try_for_each(|name| files.add_program(name, &lab.enclave_program(name)?))?;
        files.add_libraries_of(&lab.enclave_program("vestibule-init")?)?;
        Ok(files)
    }

    fn empty() -> Result<Self> {
        Ok(Self { dir: tempfile::tempdir()?, modules: Vec::new() })
    }

    /// Modules are loaded in the order in which they are added.
    pub(super) fn add_module(&mut self, lab: &Lab, name: &str) -> Result<()> {
        self.modules.push(name.to_owned());
        self.add_file(&format!("/modules/{name}.ko"), &lab.kernel.module(name)?)
    }

    /// Adds programs of this workspace.
    pub(super) fn add_built(&self, lab: &Lab, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| self.add_program(name, lab.built.path(name)?))
    }

    /// Adds programs of this machine.
    pub(super) fn add_installed(&self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| self.add_program(name, &packages::find(name)?))
    }

    /// Adds `/bin/NAME`, and the libraries that it loads.
    pub(super) fn add_program(&self, name: &str, program: &Path) -> Result<()> {
        self.add_libraries_of(program)?;
        self.add_file(&format!("/bin/{name}"), &fs::read(program)?)
    }

    fn add_libraries_of(&self, program: &Path) -> Result<()> {
        // ldd fails on a static program, which needs nothing.
        let libraries = output(Command::new("ldd").arg(program)).unwrap_or_default();
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            self.add_file(library, &fs::read(library)?)?;
        }
        Ok(())
    }

    pub(super) fn add_file(&self, path: &str, contents: &[u8]) -> Result<()> {
        let file = self.root().join(path.trim_start_matches('/'));
        fs::create_dir_all(file.parent().unwrap_or(&file))?;
        fs::write(&file, contents)?;
        Ok(fs::set_permissions(file, fs::Permissions::from_mode(0o755))?)
    }

    /// Writes the archive. The guest runs `script` with `sh -e`, and then powers off.
    pub(super) fn pack(&self, script: &str) -> Result<PathBuf> {
        let init = format!(
            "#!/bin/busybox sh
            /bin/busybox --install -s /bin
            mkdir -p /dev /proc /sys /tmp
            mount -t devtmpfs dev /dev && mount -t proc proc /proc && mount -t sysfs sys /sys
            ip link set lo up
            for module in {modules}; do insmod /modules/$module.ko; done
            cd /tmp && sh -e /script && echo {PASSED}
            poweroff -f\n",
            modules = self.modules.join(" "),
        );
        self.add_file("/init", init.as_bytes())?;
        self.add_file("/script", script.as_bytes())?;
        let pack = "find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs";
        output(Command::new("sh").args(["-ec", pack]).current_dir(self.root()))?;
        Ok(self.dir.path().join("initramfs"))
    }

    pub(super) fn root(&self) -> PathBuf {
        self.dir.path().join("root")
    }
}
